"""Make a table of rows that have no header, or only spaces between their cells."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from edgeplant.data.names import split_named
from edgeplant.data.readers.folder import Folder
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.photos import PHOTO_SUFFIXES, is_photo
from edgeplant.store.text import Table, read_lines

Rows = Sequence[tuple[int, list[str]]]  # each with its line number
UNORDERED_BOX = ("box1", "box2", "box3", "box4")  # four numbers of a box, whose meaning nothing states
# The kinds of a row's cells, which are photo, number and text, and the columns that they stand for.
_LAYOUTS = {
    "pt": ("filename", "label"),
    "pn": ("filename", "label"),
    "tp": ("label", "filename"),
    "pnnnnt": ("filename", *UNORDERED_BOX, "label"),  # RetinaNet's
    "ptnnnn": ("filename", "label", *UNORDERED_BOX),
    "tpnnnn": ("label", "filename", *UNORDERED_BOX),
    "tnnnnp": ("label", *UNORDERED_BOX, "filename"),
    "pnntnnnn": ("filename", "width", "height", "label", "xmin", "ymin", "xmax", "ymax"),  # TensorFlow's
    "tnnnnpnn": ("label", "left", "top", "w", "h", "filename", "image_width", "image_height"),  # MakeSense's
}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_SPACED_ROW = re.compile(
    rf"""["']?(.+?(?:{"|".join(map(re.escape, PHOTO_SUFFIXES))}))["']?(?:\s*[:=]\s*|\s+-\s+|\s+|$)(.*)""",
    re.IGNORECASE,
)
_MIN_DISTINCT = 10  # with this many rows and no value twice, a column holds no classes
_MAX_NAME = 1000  # characters of a photo's path


def is_photo_name(folder: Folder, cell: str) -> bool:
    """Tell whether a cell names a photo. Without an extension it must be one of the folder's, and no bare number."""
    if len(cell) > _MAX_NAME:
        return False
    return is_photo(Path(cell)) or (not _NUMBER.fullmatch(cell) and folder.has_photo(cell))


def headless_table(folder: Folder, rows: Rows) -> Table | None:
    """Name the columns by what they hold. None if no row has a photo and more; ValueError if the rest is unclear."""
    start = next((at for at, (_, cells) in enumerate(rows) if any(is_photo_name(folder, each) for each in cells)), None)
    if start is None:
        return None
    body = [(line, cells) for line, cells in rows[start:] if not cells[0].startswith("#") or is_photo(Path(cells[0]))]
    width = max((len(cells) for _, cells in body), default=0)
    if width < 2:
        return None
    padded = tuple((line, (*cells, *[""] * (width - len(cells)))) for line, cells in body)
    above = rows[start - 1][1] if start else []
    if len(above) == width > 2:  # a header in words that we do not know
        return Table(tuple(above), padded, line=rows[start - 1][0])
    values = [[cell for cell in column if cell] for column in zip(*(cells for _, cells in padded), strict=True)]
    kinds = [_kind(folder, column) for column in values]
    layout = _LAYOUTS.get("".join(kinds).replace("s", "", 1))
    if layout is None:
        raise ValueError(f"whose {width} columns could mean several things")
    header = list(layout)
    if "s" in kinds:
        header.insert(kinds.index("s"), "split")
    labels = values[header.index("label")]
    if len(set(labels)) == len(labels) >= _MIN_DISTINCT or any(re.fullmatch(r"\d*[.,]\d*[1-9]", x) for x in labels):
        raise ValueError("whose values do not look like classes")
    return Table(tuple(header), padded, line=0)


def _kind(folder: Folder, cells: Sequence[str]) -> str:
    if cells and is_photo_name(folder, cells[0]):
        return "p"
    if all(map(_NUMBER.fullmatch, cells)):
        return "n"
    return "s" if all(map(split_named, cells)) else "t"


def spaced_rows(folder: Folder, file: Path, is_header: Callable[[Sequence[str]], bool]) -> Rows:
    """Cut lines such as `leaf 1.jpg late blight` into cells. The names of photos and classes may hold spaces too."""
    header: list[tuple[int, list[str]]] = []
    found = []
    for line, text in read_lines(file):
        first, *rest = text.split()
        if match := _SPACED_ROW.fullmatch(text):
            found.append((line, match[1], match[2].partition("#")[0].split()))
        elif is_photo_name(folder, first) and not first.startswith("#"):
            found.append((line, first, rest))
        elif not found and is_header(words := text.lstrip("#").split()):
            header = [(line, words)]
        elif found and not text.startswith("#"):
            found.append((line, first, rest))
    if not any(words for _, _, words in found):
        return []
    cutters: list[Callable[[list[str]], list[str]]] = [_numbers_apart, _as_label]
    if header:
        cutters = [list, _numbers_apart, _as_label, lambda words: [" ".join(words)]]
    for cut in cutters:
        rows = [(line, [name, *cut(words)] if words else [name]) for line, name, words in found]
        widths = {len(cells) for _, cells in (*header, *rows)} - {1}
        if len(widths) == 1:
            return [*header, *rows]
    if header:
        raise EdgeplantError(f"{file}: its rows do not fit its header. Part the cells by commas or tabs.")
    return [(line, [name, *words]) for line, name, words in found]


def _numbers_apart(words: list[str]) -> list[str]:
    """Give each number and each split a cell, and the words between them one together."""
    cells = []
    for apart, run in itertools.groupby(words, lambda word: bool(_NUMBER.fullmatch(word) or split_named(word))):
        neighbours = list(run)
        cells += neighbours if apart else [" ".join(neighbours)]
    return cells


def _as_label(words: list[str]) -> list[str]:
    """Take the words for one label, but for a split at their end. Enough numbers for a box are no label."""
    if sum(bool(_NUMBER.fullmatch(word)) for word in words) >= len(UNORDERED_BOX):
        return words
    if len(words) > 1 and split_named(words[-1]):
        return [" ".join(words[:-1]), words[-1]]
    return [" ".join(words)]
