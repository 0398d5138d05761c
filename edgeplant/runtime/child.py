"""Both ends of our line protocol, in which a child process answers each JSON request with one JSON line."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from edgeplant.runtime.errors import BuildError, DeviceError, EdgeplantError

Message = dict[str, Any]
# Takes the news of work in progress: a `note` for the user, the share just `done`, or nothing, as a sign of life.
OnNews = Callable[[Message], None]
# The methods that a child serves, by name. Each takes a request's other keys, and returns the answer.
Handlers = Mapping[str, Callable[..., Message]]

MARK = "edgeplant "  # starts each of a child's lines, which tells them from a login shell's greeting
TICK_S = 5.0
_MOST_LINE_BYTES = 1 << 30
_STDERR_TAIL_BYTES = 2000
_END = b""  # in a queue of lines


class ChildTimeoutError(EdgeplantError):
    """The child did not answer in time, and was stopped."""


class ChildDiedError(EdgeplantError):
    """The child ended without an answer. `stderr` is the end of what it printed."""

    def __init__(self, role: str, code: int, stderr: str) -> None:
        self.code = code
        self.stderr = stderr
        self.last_line = stderr.rpartition("\n")[2]
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        super().__init__(f"The {role} {how}. {self.last_line}".strip())


def ignore_news(news: Message) -> None:
    """Stand in for an `OnNews` where nobody listens."""


def module_command(module: str, root: Path | None = None) -> list[str]:
    """Return the command that runs a module of this very edgeplant, or of the copy in `root`.

    It never finds a module in the working folder, as `python -m` would.
    """
    start = (
        "import runpy, sys; sys.path[:] = sys.argv[2:]; module = sys.argv[1]; del sys.argv[1:]; "
        "runpy.run_module(module, run_name='__main__')"
    )
    paths = [root, *sys.path, Path(__file__).resolve().parents[2]]
    return [sys.executable, "-c", start, module, *(str(path) for path in paths if path)]


class Child:
    """A child process that answers requests. After a crash or a time-out it is closed, and `alive` is false.

    `role` names it in errors.
    """

    def __init__(self, command: Sequence[str], role: str) -> None:
        self.role = role
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115  (closed by close)
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._stderr)
        self._requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        for pump in (self._read, self._write):  # in threads, since a pipe to a stalled child blocks either way
            threading.Thread(target=pump, daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: Message, timeout_s: float, on_news: OnNews = ignore_news) -> Message:
        """Send a request and wait for its answer. An answer with the key `error` is raised.

        `on_news` gets each `news` that the child sends meanwhile, which starts the time limit anew, and an empty one
        after every few seconds of silence.
        """
        self._requests.put(json.dumps(request).encode() + b"\n")
        answer = self._next_message(timeout_s, on_news)
        while "news" in answer:
            on_news(answer["news"])
            answer = self._next_message(timeout_s, on_news)
        if "error" in answer:
            if answer.get("device"):
                raise DeviceError(answer["error"])
            if answer.get("build"):
                raise BuildError(answer["error"])
            raise EdgeplantError(answer["error"])
        return answer

    def close(self, grace_s: float = 0.0) -> None:
        """End the child's input, and kill it if it has not gone after `grace_s`."""
        self._requests.put(_END)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(grace_s)
        self._process.kill()
        self._process.wait()
        self._stderr.close()

    def _next_message(self, timeout_s: float, on_news: OnNews) -> Message:
        deadline = time.monotonic() + timeout_s
        while True:
            left_s = max(deadline - time.monotonic(), 0)
            try:
                line = self._lines.get(timeout=min(left_s, TICK_S))
                break
            except queue.Empty:
                if time.monotonic() >= deadline:
                    self.close()
                    message = f"The {self.role} was stopped after {timeout_s:.0f} s without an answer."
                    raise ChildTimeoutError(message) from None
                on_news({})
        if line == _END:
            raise self._close_after_death()
        return json.loads(line)

    def _close_after_death(self) -> ChildDiedError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(TICK_S)
        size = self._stderr.seek(0, os.SEEK_END)
        self._stderr.seek(max(0, size - _STDERR_TAIL_BYTES))
        stderr = self._stderr.read().decode(errors="replace").strip()
        self.close()
        return ChildDiedError(self.role, self._process.returncode, stderr)

    def _read(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as stdout:
            while line := stdout.readline(_MOST_LINE_BYTES):
                if not line.endswith(b"\n"):  # a line cut short is a child that died
                    break
                if message := line.partition(MARK.encode() + b"{")[2]:
                    self._lines.put(b"{" + message)
        self._lines.put(_END)

    def _write(self) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError), self._process.stdin as stdin:  # a child that has died is reported by ask
            for request in iter(self._requests.get, _END):
                stdin.write(request)
                stdin.flush()


def take_stdout() -> Callable[[Message], None]:
    """In a child, return the function that sends a message. Whatever a library prints afterwards goes to stderr."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def send(message: Message) -> None:
        print(MARK + json.dumps(message), file=answers)

    return send


def dispatch(handlers: Handlers, request: Message) -> Message:
    """In a child, call the handler that a request's `method` names, with the request's other keys as arguments."""
    arguments = dict(request)
    method = arguments.pop("method")
    if method not in handlers:
        raise ValueError(f"expected a method among {', '.join(handlers)}, got {method!r}")
    return handlers[method](**arguments)


def error_answer(error: EdgeplantError) -> Message:
    """In a child, return the answer that makes `Child.ask` raise this error."""
    return {"error": str(error), "device": isinstance(error, DeviceError), "build": isinstance(error, BuildError)}
