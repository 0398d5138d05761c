"""Read tables that label whole photos: with a column of labels, or with a 0/1 column per class."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from edgeplant.data.names import normalize_name, tidy
from edgeplant.data.readers import columns
from edgeplant.data.readers.columns import key
from edgeplant.data.readers.folder import Folder
from edgeplant.data.readers.label_cells import split_cells
from edgeplant.data.readers.reading import Entry, Reading, Unread, blaming, class_name, log
from edgeplant.data.readers.sheets import (
    Sheet,
    delimited_sheets,
    photo_column,
    photo_rows,
    plain_text_sheets,
    workbook_sheets,
)
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import unescaped
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.text import read_table

_NO_LABEL = frozenset({"", "-", "?", "n/a", "#n/a", "na", "nan", "null"})
_MIN_FLAG_SHARE = 0.8  # of the cells, for a table to count as having a column per class
_FLAGS = {**dict.fromkeys(("1", "true", "yes", "x"), True), **dict.fromkeys(("0", "false", "no", ""), False)}


def read_roboflow(folder: Folder, settings: DataSettings) -> Reading:
    """Read the `_classes.csv` files of a Roboflow multi-label export."""
    reading = Reading("labels")
    for file in folder.annotations(".csv"):
        if not normalize_name(file.stem).endswith("_classes"):
            continue
        table = read_table(file, lambda cells: len(cells) > 1 and any(key(cell) in columns.PHOTO for cell in cells))
        if table is None:
            if normalize_name(file.stem) == "_classes":
                raise EdgeplantError(f"{file} has no header such as `filename, rust, healthy`. Add one.")
        elif (sheet := Sheet(file, table)).column(columns.SURE_LABEL) is None:
            _read_flags(folder, sheet, reading)
    reading.multi_label = not _is_one_hot(reading, settings)
    return reading


def read_plain(folder: Folder, settings: DataSettings) -> Reading:
    """Read CSV files, or if they hold no labels, other text with a row for each photo."""
    reading = Reading("labels", multi_label=False)
    for find_sheets in (delimited_sheets, plain_text_sheets):
        if not reading.used:
            read_label_sheets(folder, find_sheets(folder, settings, reading), settings, reading)
    return reading


def read_workbooks(folder: Folder, settings: DataSettings) -> Reading:
    reading = Reading("labels", multi_label=False)
    return read_label_sheets(folder, workbook_sheets(folder, settings, reading), settings, reading)


def read_label_sheets(folder: Folder, sheets: Iterable[Sheet], settings: DataSettings, reading: Reading) -> Reading:
    """Add the labels of some tables to `reading`, and return it."""
    with_labels = []
    has_flags = False
    for sheet in sheets:
        label = sheet.label_column(settings)
        if sheet.marks_regions(settings):
            remedy = "Give its boxes the columns xmin, ymin, xmax and ymax, or export it as COCO"
            reading.unread.append(Unread(sheet.file, "a table of boxes or other regions", remedy))
        elif not settings.label_column and _holds_flags(folder, sheet, label):
            has_flags = True
            _read_flags(folder, sheet, reading)
        elif label is not None:
            with_labels.append((sheet, label))
        else:
            reading.unread.append(sheet.lacks_labels(settings))
    if with_labels:
        cells = {row[label] for sheet, label in with_labels for _, row in sheet.table.rows}
        first, label = with_labels[0]
        names_in = split_cells(cells, first, first.table.header[label], settings)
        for sheet, label in with_labels:
            _read_labels(folder, sheet, label, names_in, reading)
    if has_flags and not _is_one_hot(reading, settings):
        reading.multi_label = True
    return reading


def _is_one_hot(reading: Reading, settings: DataSettings) -> bool:
    """Tell whether a table with a column per class gives every photo exactly one, and nothing says that others may."""
    if settings.has_first_rules or settings.multi_label or settings.unlabelled == "background":
        return False
    if len(set(reading.classes)) < 2 or not reading.entries or any(len(each.labels) != 1 for each in reading.entries):
        return False
    if settings.multi_label is None:
        log.info(
            "Every row of %s has exactly one 1, so a photo has one class. If it may have more, set data.multi_label.",
            reading.entries[0].file,
        )
    return True


def _read_labels(folder: Folder, sheet: Sheet, label: int, names_in: dict[str, list[str]], reading: Reading) -> None:
    entries = []
    for row in photo_rows(folder, sheet, reading):
        with blaming(f"{sheet}, line {row.line}"):
            listed = map(unescaped, names_in[row.cells[label]])
            names = [class_name(name) for name in listed if normalize_name(name) not in _NO_LABEL]
        if len(names) > 1:
            reading.multi_label = True
        if names:
            entries.append(Entry(row.photo, sheet.file, line=row.line, split=row.split, labels=tuple(names)))
        else:
            reading.listed[row.photo] = row.split
    if sheet.file.suffix.lower() == ".txt" and not folder.only and _numbers_the_folders(entries):
        entries = [replace(entry, labels=(tidy(entry.photo.parent.name),)) for entry in entries]
    reading.entries += entries


def _numbers_the_folders(entries: list[Entry]) -> bool:
    """Tell whether a list such as `rust/1.jpg 0` gives each class folder a number of its own, as Caffe's do."""
    pairs = {(entry.labels, entry.photo.parent.name) for entry in entries}
    if not all(len(labels) == 1 and labels[0].isdecimal() for labels, _ in pairs):
        return False
    return 1 < len(pairs) == len({labels for labels, _ in pairs}) == len({name for _, name in pairs})


def _read_flags(folder: Folder, sheet: Sheet, reading: Reading) -> None:
    classes = _class_columns(folder, sheet)
    if len(set(map(normalize_name, classes.values()))) < len(classes):
        raise EdgeplantError(f"{sheet}: two columns have the same class name. Correct the header.")
    known = {*classes, photo_column(folder, sheet), sheet.column(columns.SPLIT)}
    if unread := [name for index, name in enumerate(sheet.table.header) if index not in known]:
        log.warning("%s: these columns are not read as classes, which hold 0 or 1: %s.", sheet, unread)
    # Roboflow adds the column Unlabeled for photos that nobody has labelled yet.
    reading.classes += [name for name in classes.values() if normalize_name(name) != "unlabeled"]
    for row in photo_rows(folder, sheet, reading):
        where = f"{sheet}, line {row.line}"
        flags = {name: _flag(row.cells[index]) for index, name in classes.items()}
        for index, name in classes.items():
            if flags[name] is None:
                raise EdgeplantError(f"{where}: {name} is {row.cells[index]!r:.40}. Write 0 or 1.")
        marks = [row.cells[index] for index in classes]
        if "" in marks and "0" in marks:
            raise EdgeplantError(f"{where}: a cell is empty or missing. Write 0 or 1 for each class.")
        labels = tuple(name for name, flag in flags.items() if flag)
        if not any(marks) or list(map(normalize_name, labels)) == ["unlabeled"]:
            reading.listed[row.photo] = row.split
        else:
            reading.entries.append(Entry(row.photo, sheet.file, line=row.line, split=row.split, labels=labels))


def _class_columns(folder: Folder, sheet: Sheet) -> dict[int, str]:
    """Find the columns with a 0 or 1 in them, which leaves out remarks; and if ticks are used, the empty ones."""
    table = sheet.table
    others = {photo_column(folder, sheet), sheet.column(columns.SPLIT)}
    ticks = not any("0" in cells[1:] for _, cells in table.rows)
    classes = {}
    for index, name in enumerate(table.header):
        if index in others or key(name) in columns.ROW_NUMBERS:
            continue
        marks = {cells[index] for _, cells in table.rows} - {""}
        if any(_flag(mark) is not None for mark in marks) or (ticks and not marks):
            classes[index] = tidy(unescaped(name))
    return classes


def _holds_flags(folder: Folder, sheet: Sheet, label: int | None) -> bool:
    """Tell whether a table has a column per class, of which one may be `disease`. A few bad cells do not decide."""
    found = _class_columns(folder, sheet)
    if len(found) < 2:
        return False
    if label is not None and (label not in found or key(sheet.table.header[label]) in columns.SURE_LABEL):
        return False
    flags = [_flag(cells[index]) is not None for _, cells in sheet.table.rows for index in found]
    return sum(flags) >= _MIN_FLAG_SHARE * len(flags)


def _flag(cell: str) -> bool | None:
    return _FLAGS.get(re.sub(r"(?<=\d)[.,]0+$", "", cell.lower()))
