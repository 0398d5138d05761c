"""Telling a full disk, which stops a search, from a candidate's own failure, which costs one trial."""

from __future__ import annotations

import errno
import os
import shutil
from pathlib import Path

from edgeplant.runtime.errors import DeviceError

_LEAST_FREE_BYTES = 20_000_000
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class DiskFullError(DeviceError):
    def __init__(self, message: str = "The disk is full. Free some space.") -> None:
        super().__init__(message)


def is_disk_full(error: BaseException | None) -> bool:
    """Whether a full disk is behind an error, or behind any error that caused it."""
    while error is not None:
        if isinstance(error, DiskFullError) or (isinstance(error, OSError) and error.errno in _FULL):
            return True
        # Libraries with a C++ core, such as the engines, keep no errno and only quote the system's words.
        if any(os.strerror(code) in str(error) for code in _FULL):
            return True
        error = error.__cause__ or error.__context__
    return False


def is_nearly_full(folder: Path) -> bool:
    """Whether a failure is better put down to the disk, since not every library says that it is full."""
    return shutil.disk_usage(folder).free < _LEAST_FREE_BYTES
