"""A camera's own process, whose frames come through a pipe. Unlike a thread stuck in a driver, it can be killed."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import IO

from edgeplant.field.frames import Fault, Frame

Reader = Callable[[IO[bytes]], Iterator[Frame]]
FD = "{fd}"  # in a command: a descriptor for the frames alone, where the program also prints on stdout
_PIPE_BYTES = 1 << 20
_RELEASE_S = 3.0  # for a camera's program to shut down by itself


class Pipe:
    """A running camera process. `frames` holds its newest frame, and in the end the fault that stopped it."""

    def __init__(self, command: Sequence[str], read: Reader, explain: Callable[[str], str], stdin: bytes = b"") -> None:
        """Secrets go in `stdin`, unseen by `ps`. `explain` makes a reason of stderr, which may hold some."""
        self.frames: queue.Queue[Frame | Fault] = queue.Queue(1)
        self._read = read
        self._explain = explain
        self._stderr_lines: deque[bytes] = deque(maxlen=20)
        read_end, write_end = os.pipe()
        has_own_descriptor = any(FD in word for word in command)
        try:
            if sys.platform == "linux":
                import fcntl

                with contextlib.suppress(OSError):
                    fcntl.fcntl(read_end, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            self._process = subprocess.Popen(
                [word.replace(FD, str(write_end)) for word in command],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL if has_own_descriptor else write_end,
                stderr=subprocess.PIPE,
                pass_fds=[write_end] if has_own_descriptor else [],
                start_new_session=True,  # Ctrl-C is for the loop, and must not pass for an outage
            )
        except OSError:
            os.close(read_end)
            raise
        finally:
            os.close(write_end)
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):
            os.write(self._process.stdin.fileno(), stdin)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        threading.Thread(target=self._pump, args=(read_end,), name="field camera", daemon=True).start()

    def close(self) -> None:
        """End the process, gently at first: a client that is killed can leave a Jetson's camera daemon stuck."""
        assert self._process.stdin is not None
        self._process.stdin.close()  # which ends our own grabber
        if sys.platform != "win32":
            self._process.send_signal(signal.SIGINT)  # gst-launch and rpicam-vid release the camera on it, not SIGTERM
            self._wait(_RELEASE_S)
        for end in (self._process.terminate, self._process.kill):
            end()
            self._wait(0.5)

    def _wait(self, seconds: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)

    def _pump(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb", buffering=0) as stream, contextlib.suppress(OSError, ValueError):
            for frame in self._read(stream):
                self._offer(frame)
        self._listener.join(0.5)
        stderr = b"".join(self._stderr_lines.copy()).decode(errors="replace")
        self._offer(Fault(self._explain(stderr)))

    def _offer(self, item: Frame | Fault) -> None:
        with contextlib.suppress(queue.Empty):
            self.frames.get_nowait()
        self.frames.put(item)

    def _listen(self) -> None:
        assert self._process.stderr is not None
        with self._process.stderr as stderr:
            while line := stderr.readline(2000):
                self._stderr_lines.append(line)


def fill(stream: IO[bytes], buffer: memoryview) -> bool:
    """Fill the buffer from the stream, or return False if that ends first."""
    while buffer:
        count = stream.readinto(buffer)  # type: ignore[attr-defined]
        if not count:
            return False
        buffer = buffer[count:]
    return True
