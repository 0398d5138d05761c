"""Read CSV labels: Roboflow's `_classes.csv`, with a 0/1 column per class, or a table of file name and label."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from edgeplant.data.names import normalize_name, split_named, tidy
from edgeplant.data.readers.folder import Folder
from edgeplant.data.readers.reading import Entry, Reading, blaming, class_name, log, mentions
from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.runtime.photos import PHOTO_SUFFIXES, is_photo
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.text import Table, read_table

# Column names without spaces or punctuation, the likeliest first.
_PHOTO = (
    "filepath",
    "imagepath",
    "path",
    "filename",
    "filenames",
    "imagefilename",
    "imagefile",
    "file",
    "imagename",
    "image",
    "images",
    "img",
    "imgpath",
    "imgname",
    "photo",
    "picture",
    "fname",
    "imageid",
    "id",
    "name",
)
_SURE_LABEL = ("label", "labels", "class", "classes", "classname")  # no class is called one of these
_LABEL = (*_SURE_LABEL, "category", "disease", "diagnosis", "target")
_BOX = frozenset({"xmin", "bbox", "bboxx", "regionshapeattributes"})
_SPLIT = ("split", "set", "subset", "dataset", "partition")
_ROW_NUMBERS = frozenset({"", "unnamed0", "index", "id", "no", "row"})
_NO_LABEL = frozenset({"", "-", "?", "n/a", "#n/a", "na", "nan", "null"})
_MIN_FLAG_SHARE = 0.8  # of the cells, for a table to count as having a column per class
_FLAGS = {**dict.fromkeys(("1", "true", "yes", "x"), True), **dict.fromkeys(("0", "false", "no", ""), False)}


def read_roboflow(folder: Folder, settings: DataSettings) -> Reading:
    """Read the `_classes.csv` files of a Roboflow multi-label export."""
    reading = Reading("labels")
    for file in folder.annotations(".csv"):
        if not normalize_name(file.stem).endswith("_classes"):
            continue
        table = read_table(file, _is_header)
        if table is None:
            if normalize_name(file.stem) == "_classes":
                raise EdgeplantError(f"{file} has no header such as `filename, rust, healthy`. Add one.")
        elif _column(file, table.header, _SURE_LABEL) is None:
            _read_flags(folder, file, table, reading)
    return reading


def read_plain(folder: Folder, settings: DataSettings) -> Reading:
    """Read tables that have a label column, or a column per class."""
    reading = Reading("labels", multi_label=False)
    suffixes = [".csv", ".tsv"]
    if folder.only:
        suffixes.append(".txt")
    for file in folder.annotations(*suffixes):
        if not folder.only and not mentions(file, *PHOTO_SUFFIXES, "label", "image"):
            continue
        table = read_table(file, _is_header)
        if table is None:
            table = _read_headless(file)
        if table is None:
            if not folder.only and mentions(file, *PHOTO_SUFFIXES):
                log.warning("%s is not read: it has no header with a column such as filename.", file)
            continue
        wanted = [_key(settings.label_column)] if settings.label_column else _LABEL
        label = _column(file, table.header, wanted)
        if _BOX.intersection(map(_key, table.header)):
            problem = "it lists boxes, which edgeplant reads from COCO, Pascal VOC or YOLO files. Export one of those."
        elif not settings.label_column and _holds_flags(file, table, label):
            reading.multi_label = True
            _read_flags(folder, file, table, reading)
            continue
        elif label is not None:
            _read_labels(folder, file, table, label, reading)
            continue
        elif settings.label_column:
            problem = f"it has no column {settings.label_column!r}. {suggest(settings.label_column, table.header)}"
        else:
            problem = f"none of {', '.join(table.header):.200} is called label. Name one with data.label_column."
        if folder.only:
            raise EdgeplantError(f"{file}: {problem}")
        log.warning("%s is not read: %s", file, problem)
    return reading


def _read_labels(folder: Folder, file: Path, table: Table, label: int, reading: Reading) -> None:
    alone = {normalize_name(cells[label]) for _, cells in table.rows}
    for photo, line, split, cells in _photo_rows(folder, file, table, reading):
        with blaming(f"{file}, line {line}"):
            names = [
                class_name(name) for name in _split_labels(cells[label], alone) if normalize_name(name) not in _NO_LABEL
            ]
        if len(names) > 1:
            reading.multi_label = True
        if names:
            reading.entries.append(Entry(photo, file, line=line, split=split, labels=tuple(names)))
        else:
            reading.listed[photo] = split


def _split_labels(cell: str, alone: set[str]) -> list[str]:
    """Split a cell into class names.

    A comma can be part of a name, as in `Pepper, bell`. So it parts only a bracketed list, or names that stand
    `alone` in other rows.
    """
    if bracketed := re.fullmatch(r"\[([^][]*)\]", cell):  # MakeSense's, or Python's
        return [name.strip(" '\"") for name in bracketed[1].split(",")]
    if "," in cell and alone.issuperset(map(normalize_name, cell.split(","))):
        return cell.split(",")
    return re.split("[;|]", cell)


def _read_flags(folder: Folder, file: Path, table: Table, reading: Reading) -> None:
    classes = _class_columns(file, table)
    if len(set(map(normalize_name, classes.values()))) < len(classes):
        raise EdgeplantError(f"{file}: two columns have the same class name. Correct the header.")
    known = {*classes, _column(file, table.header, _PHOTO), _column(file, table.header, _SPLIT)}
    if unread := [name for index, name in enumerate(table.header) if index not in known]:
        log.warning("%s: these columns are not read as classes, which hold 0 or 1: %s.", file, unread)
    # Roboflow adds the column Unlabeled for photos that nobody has labelled yet.
    reading.classes += [name for name in classes.values() if normalize_name(name) != "unlabeled"]
    for photo, line, split, cells in _photo_rows(folder, file, table, reading):
        flags = {name: _flag(cells[index]) for index, name in classes.items()}
        for index, name in classes.items():
            if flags[name] is None:
                raise EdgeplantError(f"{file}, line {line}: {name} is {cells[index]!r:.40}. Write 0 or 1.")
        marks = [cells[index] for index in classes]
        if "" in marks and "0" in marks:
            raise EdgeplantError(f"{file}, line {line}: a cell is empty or missing. Write 0 or 1 for each class.")
        labels = tuple(name for name, flag in flags.items() if flag)
        if not any(marks) or list(map(normalize_name, labels)) == ["unlabeled"]:
            reading.listed[photo] = split
        else:
            reading.entries.append(Entry(photo, file, line=line, split=split, labels=labels))


def _photo_rows(
    folder: Folder, file: Path, table: Table, reading: Reading
) -> Iterator[tuple[Path, int, str | None, tuple[str, ...]]]:
    """Yield the photo, the line, the split and the cells of each row whose photo is found."""
    name_at = _column(file, table.header, _PHOTO)
    if name_at is None:
        name_at = 0
    split_at = _split_column(file, table)
    seen = set()
    for line, cells in table.rows:
        where = f"{file}, line {line}"
        name = cells[name_at]
        if cells in seen:
            log.warning("%s repeats an earlier row, and is read once.", where)
            continue
        seen.add(cells)
        with blaming(where):
            if not name:
                raise ValueError("the row names no photo")
            written = "" if split_at is None else cells[split_at]
            split = split_named(written)
            photo = folder.photo_named(name, file, where, split)
            if photo and written and not split:
                raise ValueError(f"the split is {written!r:.40}, not train, val or test")
        if photo:
            if not split:
                split = folder.split_of(photo, file)
            yield photo, line, split, cells
        elif not name.startswith("#") or is_photo(Path(name)):
            reading.lacks_photo(name, file)


def _split_column(file: Path, table: Table) -> int | None:
    index = _column(file, table.header, _SPLIT)
    if index is None or _key(table.header[index]) == "split":
        return index
    # `dataset` or `set` may mean a source.
    return index if any(split_named(cells[index]) for _, cells in table.rows) else None


def _is_header(cells: list[str]) -> bool:
    return len(cells) > 1 and any(_key(cell) in _PHOTO for cell in cells) and not is_photo(Path(cells[0]))


def _read_headless(file: Path) -> Table | None:
    """Read rows of photo and label, or of photo, label and split, that have no header above them."""

    def is_row(cells: list[str]) -> bool:
        return (len(cells) == 2 or (len(cells) == 3 and bool(split_named(cells[2])))) and is_photo(Path(cells[0]))

    table = read_table(file, is_row)
    if table is None:
        return None
    header = ("filename", "label", "split")[: len(table.header)]
    first_row = (table.line, table.header)
    return Table(header, rows=(first_row, *table.rows), line=0)


def _column(file: Path, header: Sequence[str], names: Sequence[str]) -> int | None:
    """Return the index of the column with the first of `names` that the header has."""
    keys = list(map(_key, header))
    name = next((name for name in names if name in keys), None)
    if name and keys.count(name) > 1:
        raise EdgeplantError(f"{file} has two columns called {name}. Remove or rename one.")
    return keys.index(name) if name else None


def _class_columns(file: Path, table: Table) -> dict[int, str]:
    """Find the columns with a 0 or 1 in them, which leaves out remarks; and if ticks are used, the empty ones."""
    others = {_column(file, table.header, names) for names in (_PHOTO, _SPLIT)}
    ticks = not any("0" in cells[1:] for _, cells in table.rows)
    classes = {}
    for index, name in enumerate(table.header):
        if index in others or _key(name) in _ROW_NUMBERS:
            continue
        marks = {cells[index] for _, cells in table.rows} - {""}
        if any(_flag(mark) is not None for mark in marks) or (ticks and not marks):
            classes[index] = tidy(name)
    return classes


def _holds_flags(file: Path, table: Table, label: int | None) -> bool:
    """Tell whether a table has a column per class, of which one may be `disease`. A few bad cells do not decide."""
    columns = _class_columns(file, table)
    if len(columns) < 2:
        return False
    if label is not None and (label not in columns or _key(table.header[label]) in _SURE_LABEL):
        return False
    flags = [_flag(cells[index]) is not None for _, cells in table.rows for index in columns]
    return sum(flags) >= _MIN_FLAG_SHARE * len(flags)


def _flag(cell: str) -> bool | None:
    return _FLAGS.get(re.sub(r"(?<=\d)[.,]0+$", "", cell.lower()))


def _key(column: str) -> str:
    return re.sub(r"[\W_]", "", normalize_name(column))
