"""File locks, by which a device takes one measurement at a time, whoever asks for it."""

from __future__ import annotations

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from edgeplant.runtime.child import OnNews
from edgeplant.runtime.errors import DeviceError

_POLL_S = 0.05
_NEWS_S = 2.0  # between signs of life while waiting


def device_lock(on_news: OnNews, wait_s: float, name: str = "timing") -> AbstractContextManager[None]:
    """Hold a lock that all users of this machine share. It avoids TMPDIR, in which two logins can differ."""
    folder = "/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    return file_lock(Path(folder, f"edgeplant-{name}.lock"), on_news, wait_s)


@contextmanager
def file_lock(path: Path, on_news: OnNews, wait_s: float) -> Iterator[None]:
    """Hold a lock on a file, or raise DeviceError after `wait_s`. The system frees it if we die. Windows has none."""
    if sys.platform == "win32":
        yield
        return
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    if not path.exists():  # Linux refuses O_CREAT on another user's file in /tmp
        flags |= os.O_CREAT
    descriptor = os.open(path, flags)
    try:
        if os.fstat(descriptor).st_uid == os.getuid():
            os.fchmod(descriptor, 0o444)
        _acquire(descriptor, on_news, wait_s)
        yield
    finally:
        os.close(descriptor)


def _acquire(descriptor: int, on_news: OnNews, wait_s: float) -> None:
    start = time.monotonic()
    news_sent = 0
    while not _try_lock(descriptor):
        waited_s = time.monotonic() - start
        if waited_s > wait_s:
            raise DeviceError(f"Another measurement has held the device for {wait_s:.0f} s. Try later.")
        if waited_s > (news_sent + 1) * _NEWS_S:
            if news_sent:
                on_news({})
            else:
                on_news({"note": "Waiting for another measurement or build on the device to end."})
            news_sent += 1
        time.sleep(_POLL_S)


def _try_lock(descriptor: int) -> bool:
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
