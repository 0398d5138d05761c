"""Find the tables about photos in text files and workbooks, and the photo that each row means."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edgeplant.data.names import split_named
from edgeplant.data.readers import columns
from edgeplant.data.readers.columns import find_column, key
from edgeplant.data.readers.folder import Folder
from edgeplant.data.readers.forms import is_about_dataset, is_called_labels, known_form, names_photos
from edgeplant.data.readers.headless import headless_table, is_photo_name, spaced_rows
from edgeplant.data.readers.reading import Reading, Unread, blaming, head_of, log, mentions
from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.runtime.photos import PHOTO_SUFFIXES
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.text import Table, read_rows, read_table, table_in
from edgeplant.store.workbooks import WORKBOOK_SUFFIXES, read_workbook

NAME_THE_PHOTOS = "Give it a column called filename, with the photos' names"
_ROWS_TRIED = 50  # to see whether a column names photos
_ADD_HEADER = "Add a first row that names the columns, such as `filename,label` or `filename,label,xmin,ymin,xmax,ymax`"


@dataclass(frozen=True)
class Sheet:
    """One table, and where it is."""

    file: Path
    table: Table
    name: str | None = None  # of a workbook's sheet
    photos: Mapping[int, Path] = field(default_factory=dict)  # by line, for a file that holds the photos themselves

    def __str__(self) -> str:
        return f"{self.file}, sheet {self.name}" if self.name else str(self.file)

    def column(self, names: Sequence[str]) -> int | None:
        return find_column(self, self.table.header, names)

    def label_column(self, settings: DataSettings) -> int | None:
        return self.column([key(settings.label_column)] if settings.label_column else columns.LABEL)

    def lacks_labels(self, settings: DataSettings) -> Unread:
        """Say why none of the columns was taken for the labels."""
        header = self.table.header
        if wanted := settings.label_column:
            remedy = f"Correct data.label_column. {suggest(wanted, header)}".strip(". ")
            return Unread(self.file, f"a table with no column {wanted!r}", remedy)
        known = {*columns.PHOTO, *columns.SPLIT, *columns.ROW_NUMBERS}
        return Unread(
            self.file,
            f"a table in which none of {', '.join(header):.200} is called label",
            "Name the label's column, as in --set data.label_column=NAME",
            is_labels=not all(name in known or columns.FACTS.fullmatch(name) for name in map(key, header)),
        )

    def marks_regions(self, settings: DataSettings) -> bool:
        geometry = columns.FIRST_GEOMETRY if settings.has_first_rules else columns.GEOMETRY
        return any(geometry.fullmatch(key(name)) for name in self.table.header)


@dataclass(frozen=True)
class Row:
    """A row whose photo was found."""

    photo: Path
    line: int
    split: str | None
    cells: tuple[str, ...]


def delimited_sheets(folder: Folder, settings: DataSettings, reading: Reading) -> Iterator[Sheet]:
    """Yield the tables of CSV files. Those that name photos and cannot be read go to `reading`."""
    return _text_sheets(folder, folder.annotations(".csv", ".tsv"), settings, reading)


def plain_text_sheets(folder: Folder, settings: DataSettings, reading: Reading) -> Iterator[Sheet]:
    """Yield the tables of files such as `labels.txt`."""
    files = folder.annotations(".txt", ".tab") if folder.only or not settings.has_first_rules else []
    return _text_sheets(folder, files, settings, reading)


def _text_sheets(folder: Folder, files: Sequence[Path], settings: DataSettings, reading: Reading) -> Iterator[Sheet]:
    for file in files:
        if not (folder.only or _may_be_table(folder, file)) or known_form(file):
            continue
        table = read_table(file, _header_test(settings))
        if table is None:
            rows = read_rows(file, lambda cells: len(cells) > 1 and any(is_photo_name(folder, each) for each in cells))
            table = _table_of(
                folder, file, rows or spaced_rows(folder, file, _header_test(settings)), settings, reading
            )
        if table is not None and _is_about_photos(folder, sheet := Sheet(file, table)):
            yield sheet


def workbook_sheets(folder: Folder, settings: DataSettings, reading: Reading) -> Iterator[Sheet]:
    """Yield each sheet of the Excel and OpenDocument workbooks that has rows about photos."""
    for file in folder.annotations(*WORKBOOK_SUFFIXES):
        if file.name.startswith("~$") or known_form(file):  # the first is Excel's lock on a workbook that is open
            continue
        try:
            workbook = read_workbook(file)
        except EdgeplantError as error:  # it may have nothing to do with the labels, so the user gets the choice
            reason = str(error).removeprefix(f"{file} ")
            reading.unread.append(Unread(file, f"a workbook that {reason}", "Save it again, or as CSV"))
            continue
        tables = {name: _table_of(folder, file, rows, settings, reading) for name, rows in workbook.items()}
        found = [Sheet(file, table, name) for name, table in tables.items() if table is not None]
        sheets = [sheet for sheet in found if _is_about_photos(folder, sheet)]
        yield from sheets
        if not sheets:
            tops = (cell for rows in workbook.values() for _, cells in rows[:_ROWS_TRIED] for cell in cells)
            what = "a workbook in which no table of these photos was found"
            is_labels = is_called_labels(file) or columns.heads_labels(tops)
            reading.unread.append(Unread(file, what, NAME_THE_PHOTOS, is_labels))


def photo_column(folder: Folder, sheet: Sheet) -> int:
    """Return the column that names the photos: the likeliest by its name, unless only another one finds any."""
    table = sheet.table
    named = sheet.column(columns.PHOTO)
    likeliest = 0 if named is None else named
    first_rows = [cells for _, cells in table.rows[:_ROWS_TRIED]]
    if any(folder.has_photo(cells[likeliest]) for cells in first_rows):
        return likeliest
    found = (index for cells in first_rows for index, cell in enumerate(cells) if is_photo_name(folder, cell))
    return next(found, likeliest)


def photo_rows(folder: Folder, sheet: Sheet, reading: Reading) -> Iterator[Row]:
    """Yield each row whose photo is found, and note the others in `reading`."""
    file = sheet.file
    name_at = photo_column(folder, sheet)
    split_at = _split_column(sheet)
    sheet_split = split_named(sheet.name or "")
    reading.used.add(file)
    seen = set()
    for line, cells in sheet.table.rows:
        where = f"{sheet}, line {line}"
        name = cells[name_at]
        if cells in seen:
            log.warning("%s repeats an earlier row, and is read once.", where)
            continue
        seen.add(cells)
        with blaming(where):
            if not name:
                raise ValueError("the row names no photo")
            written = "" if split_at is None else cells[split_at]
            split = split_named(written) or sheet_split
            photo = sheet.photos.get(line) or folder.photo_named(name, file, where, split)
            if photo and written and not split_named(written):
                raise ValueError(f"the split is {written!r:.40}, not train, val or test")
        if photo:
            yield Row(photo, line, split or folder.split_of(photo, file), cells)
        elif not name.startswith("#") or is_photo_name(folder, name):
            reading.lacks_photo(name, file)


def _may_be_table(folder: Folder, file: Path) -> bool:
    if file.suffix.lower() in (".csv", ".tsv"):
        return mentions(file, *PHOTO_SUFFIXES, "label", "image") or names_photos(folder, head_of(file))
    if is_about_dataset(file) or folder.is_sidecar(file):
        return False
    return names_photos(folder, head_of(file))


def _header_test(settings: DataSettings) -> Callable[[Sequence[str]], bool]:
    names = {*columns.PHOTO, key(settings.label_column)} if settings.label_column else set(columns.PHOTO)
    photo_name = re.compile(rf".+({'|'.join(map(re.escape, PHOTO_SUFFIXES))})", re.IGNORECASE)

    def is_header(cells: Sequence[str]) -> bool:
        return len(cells) > 1 and not names.isdisjoint(map(key, cells)) and not any(map(photo_name.fullmatch, cells))

    return is_header


def _table_of(
    folder: Folder, file: Path, rows: Sequence[tuple[int, list[str]]], settings: DataSettings, reading: Reading
) -> Table | None:
    table = table_in(rows, _header_test(settings))
    if table is not None:
        return table
    try:
        return headless_table(folder, rows)
    except ValueError as error:
        reading.unread.append(Unread(file, f"a table of photos with no header, {error}", _ADD_HEADER))
        return None


def _is_about_photos(folder: Folder, sheet: Sheet) -> bool:
    """Tell a table of photos from one of plots or classes, which has a column such as `id` too."""
    if folder.only and sheet.name is None:
        return True
    index = photo_column(folder, sheet)
    names = [cells[index] for _, cells in sheet.table.rows]
    return any(is_photo_name(folder, name) or folder.has_photo(name) for name in names)


def _split_column(sheet: Sheet) -> int | None:
    index = sheet.column(columns.SPLIT)
    if index is None or key(sheet.table.header[index]) == "split":
        return index
    # `dataset` or `set` may mean a source.
    return index if any(split_named(cells[index]) for _, cells in sheet.table.rows) else None
