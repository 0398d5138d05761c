"""Reading the cells of Excel and OpenDocument workbooks."""

from __future__ import annotations

import io
import zipfile
from pathlib import Path
from typing import Any

from edgeplant.runtime.errors import EdgeplantError, require
from edgeplant.store.text import cell_text, read_bytes, stripped_cells

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_WORKBOOK_MB = 500  # unpacked
MAX_CELLS = 50_000_000  # of a sheet, from A1 to its last cell


def read_workbook(path: Path) -> dict[str, list[tuple[int, list[str]]]]:
    """Return the rows of each visible sheet as text, each with its number. Blank rows are left out."""
    calamine = require("python_calamine")
    contents = io.BytesIO(read_bytes(path, MAX_WORKBOOK_MB))
    try:
        if zipfile.is_zipfile(contents):
            with zipfile.ZipFile(contents) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_MB * 10**6:
                    raise EdgeplantError(f"{path} unpacks to over {MAX_WORKBOOK_MB} MB, which is the limit")
        contents.seek(0)
        workbook = calamine.CalamineWorkbook.from_filelike(contents)
        visible = [each.name for each in workbook.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible]
        merges = path.suffix.lower() != ".ods"  # whose merged cells the library does not give
        return {name: _rows(path, workbook.get_sheet_by_name(name, load_merged_cells=merges)) for name in visible}
    except calamine.PasswordError as error:
        raise EdgeplantError(f"{path} has a password") from error
    except (calamine.CalamineError, zipfile.BadZipFile) as error:
        raise EdgeplantError(f"{path} cannot be opened ({error})") from error


def _rows(path: Path, sheet: Any) -> list[tuple[int, list[str]]]:
    if (sheet.total_height + 1) * (sheet.total_width + 1) > MAX_CELLS:
        raise EdgeplantError(f"{path} has a sheet of over {MAX_CELLS:,} cells, which is the limit")
    values = sheet.to_python(skip_empty_area=False)
    # A cell that is merged down several rows speaks for each of them.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in values[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = values[top][left]
    margin = sheet.start[1] if sheet.start else 0
    rows = (stripped_cells([cell_text(value) for value in row[margin:]]) for row in values)
    return [(number, cells) for number, cells in enumerate(rows, 1) if cells]
