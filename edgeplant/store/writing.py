"""Output folders that appear whole."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from edgeplant.runtime.outputs import check_out


@contextmanager
def staged_folder(out: Path, inputs: Iterable[Path]) -> Iterator[Path]:
    """Yield an empty folder that becomes `out` when the block ends well, and vanishes when it does not."""
    out = check_out(out, inputs)
    staging = out.with_name(f".{out.name}.{os.getpid()}.partial")
    staging.mkdir(parents=True)
    try:
        yield staging
        if out.exists():  # an empty folder, which may be a mount point or a shell's working directory
            for child in staging.iterdir():
                shutil.move(child, out)
        else:
            staging.rename(out)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
