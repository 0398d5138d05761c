"""Writing results: folders that appear whole, and tables that are safe to open in a spreadsheet."""

from __future__ import annotations

import csv
import io
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from edgeplant.runtime.files import write_atomic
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


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for row in (header, *rows):
        writer.writerow(f"'{cell}" if isinstance(cell, str) and cell[:1] in tuple("=+-@\t\r") else cell for cell in row)
    write_atomic(path, buffer.getvalue())
