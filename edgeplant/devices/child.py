"""A Python child process that answers each JSON line with another, within a time limit."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import psutil

from edgeplant.runtime.errors import EdgeplantError


class ChildTimeoutError(EdgeplantError):
    """The child did not answer in time, and was stopped."""


class Child:
    """Runs `python -m module`. After a crash or a time-out it is closed, and `alive` is false."""

    def __init__(self, module: str, role: str) -> None:
        self.role = role
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115  (closed by close)
        # The child must run this very edgeplant, installed or not, and no module of the working folder.
        start = (
            "import runpy, sys; sys.path[:] = sys.argv[2:]; module = sys.argv[1]; del sys.argv[1:]; "
            "runpy.run_module(module, run_name='__main__')"
        )
        paths = [*filter(None, sys.path), os.fspath(Path(__file__).resolve().parents[2])]
        self._process = subprocess.Popen(
            [sys.executable, "-c", start, module, *paths],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            text=True,
        )
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: dict[str, Any], timeout_s: float) -> dict[str, Any]:
        """Send a request and wait for its answer. An answer with the key `error` is raised."""
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):  # a child that has died is reported below
            print(json.dumps(request), file=self._process.stdin, flush=True)
        try:
            line = self._lines.get(timeout=max(timeout_s, 0))
        except queue.Empty:
            self.close()
            raise ChildTimeoutError(f"The {self.role} was stopped after {timeout_s:.0f} s without an answer.") from None
        if not line:
            code = self._process.wait()
            self._stderr.seek(max(0, self._stderr.seek(0, os.SEEK_END) - 400))
            last_words = self._stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
            self.close()
            how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            raise EdgeplantError(f"The {self.role} {how}. {last_words}".strip())
        if "error" in (answer := json.loads(line)):
            raise EdgeplantError(answer["error"])
        return answer

    def close(self) -> None:
        if self.alive:
            with contextlib.suppress(psutil.NoSuchProcess):
                for descendant in psutil.Process(self._process.pid).children(recursive=True):
                    descendant.kill()
            self._process.kill()
        self._process.wait()
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        self._stderr.close()

    def _read(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as stdout:
            for line in stdout:
                self._lines.put(line)
        self._lines.put("")
