"""Read tables with a row for each box."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeplant.data.readers import columns
from edgeplant.data.readers.folder import Folder
from edgeplant.data.readers.headless import UNORDERED_BOX
from edgeplant.data.readers.reading import Entry, Reading, blaming, box, class_name, log, number, stated_size
from edgeplant.data.readers.sheets import (
    Row,
    Sheet,
    delimited_sheets,
    photo_column,
    photo_rows,
    plain_text_sheets,
    workbook_sheets,
)
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.runtime.photos import read_header
from edgeplant.store.data_settings import DataSettings

Corners = tuple[float, float, float, float]
_SIZES = (("w", "h"), ("width", "height"))
_CENTRES = (("xcenter", "ycenter"), ("xcentre", "ycentre"), ("centerx", "centery"), ("cx", "cy"), ("xc", "yc"))
_TOP_LEFTS = (("xmin", "ymin"), ("left", "top"), ("x1", "y1"), ("x0", "y0"))
# A box's columns, and the orders that its numbers may be in, the usual one first. The first that a header has counts.
_SPELLINGS: tuple[tuple[tuple[str, ...], tuple[str, ...]], ...] = (
    (("xmin", "ymin", "xmax", "ymax"), ("xyxy",)),
    (("minx", "miny", "maxx", "maxy"), ("xyxy",)),
    (("x1", "y1", "x2", "y2"), ("xyxy",)),
    (("x0", "y0", "x1", "y1"), ("xyxy",)),
    (("xtl", "ytl", "xbr", "ybr"), ("xyxy",)),
    (("left", "top", "right", "bottom"), ("xyxy",)),
    (("bboxx", "bboxy", "bboxwidth", "bboxheight"), ("xywh", "cxcywh")),
    (("bboxx", "bboxy", "bboxw", "bboxh"), ("xywh", "cxcywh")),
    *(((*centre, *size), ("cxcywh",)) for centre in _CENTRES for size in _SIZES),
    *(((*corner, *size), ("xywh",)) for corner in _TOP_LEFTS for size in _SIZES),
    *((("x", "y", *size), ("xywh", "cxcywh")) for size in _SIZES),
    *(((name,), ("xywh", "xyxy", "cxcywh")) for name in ("bbox", "box", "boundingbox")),
    (UNORDERED_BOX, ("xyxy", "xywh", "cxcywh")),
)
_TURNED = ("x3", "angle", "rotation", "theta")  # with one of these, the other columns are not an upright box
_MEANINGS = {"xyxy": "two corners", "xywh": "a corner and a size", "cxcywh": "a centre and a size"}
_PHOTO_SIZES = (("imagewidth", "imageheight"), ("imgwidth", "imgheight"), ("imgw", "imgh"), ("width", "height"))
_MAX_FRACTION = 1.5  # if no number is larger, they are fractions of the photo and not pixels
_SLACK = 0.02  # of the photo's size, by which a box that fits may stick out
_BOXES_TRIED = 500  # to see which order fits the photos


@dataclass(frozen=True)
class _Box:
    row: Row
    numbers: tuple[float, ...]  # empty in a row that says that its photo has no box
    stated_wh: tuple[int, int] | None


def read(folder: Folder, settings: DataSettings) -> Reading:
    """Read the first sort of file that holds boxes, since the others tend to be copies of it."""
    reading = Reading("shapes")
    for find_sheets in (delimited_sheets, plain_text_sheets, workbook_sheets):
        if not reading.used:
            read_box_sheets(folder, find_sheets(folder, settings, reading), settings, reading)
    return reading


def read_box_sheets(folder: Folder, sheets: Iterable[Sheet], settings: DataSettings, reading: Reading) -> Reading:
    """Add the boxes of those tables that have any to `reading`, and return it."""
    by_orders = defaultdict(list)
    for sheet in sheets:
        keys = set(map(columns.key, sheet.table.header))
        spelling = next((each for each in _SPELLINGS if keys.issuperset(each[0])), None)
        if spelling is None or not keys.isdisjoint(_TURNED):
            continue
        names, orders = spelling
        if names == ("box",) and not _holds_lists(sheet, "box"):  # it may be the box that a leaf was kept in
            continue
        label = sheet.label_column(settings)
        if label is None and not settings.label_column and sheet.column(["name"]) != photo_column(folder, sheet):
            label = sheet.column(["name"])
        if label is None and (settings.label_column or len(settings.classes or ()) != 1):
            unread = sheet.lacks_labels(settings)
            reading.unread.append(unread.adding(", or if all its boxes are of one class, --set data.classes=[NAME]"))
            continue
        by_orders[orders].append((sheet, label, _boxes(folder, sheet, names, reading)))
    for orders, tables in by_orders.items():  # train.csv and val.csv are written alike, so they are judged together
        drawn = [each for _, _, boxes in tables for each in boxes if each.numbers]
        fractions = all(abs(value) <= _MAX_FRACTION for each in drawn for value in each.numbers)
        order = settings.box_format or _order_of(tables[0][0], drawn, orders, fractions)
        for sheet, label, boxes in tables:
            reading.entries += _entries(sheet, label, boxes, order, fractions)
    return reading


def _holds_lists(sheet: Sheet, name: str) -> bool:
    index = sheet.column([name])
    return index is not None and any(re.search(r"\d[\s,;]+\d", cells[index]) for _, cells in sheet.table.rows)


def _boxes(folder: Folder, sheet: Sheet, names: Sequence[str], reading: Reading) -> list[_Box]:
    def indices(wanted: Sequence[str]) -> list[int]:
        return [index for name in wanted if (index := sheet.column([name])) is not None]

    box_at = indices(names)
    size_at = next((indices(pair) for pair in _PHOTO_SIZES if len(indices(pair)) == 2 and pair[0] not in names), [])
    boxes = []
    for row in photo_rows(folder, sheet, reading):
        cells = [row.cells[index] for index in box_at]
        if len(cells) == 1:
            cells = re.split(r"[\s,;]+", cells[0].strip("[]() "))
        with blaming(f"{sheet}, line {row.line}"):
            numbers = tuple(map(number, cells)) if any(cells) else ()
            if numbers and len(numbers) != len(UNORDERED_BOX):
                raise ValueError(f"expected a box's 4 numbers, got {len(numbers)}")
            stated_wh = stated_size(*(row.cells[index] for index in size_at)) if size_at else None
        boxes.append(_Box(row, numbers, stated_wh))
    return boxes


def _entries(sheet: Sheet, label: int | None, boxes: Sequence[_Box], order: str, fractions: bool) -> list[Entry]:
    by_photo: dict[Path, list[_Box]] = defaultdict(list)
    for each in boxes:
        by_photo[each.row.photo].append(each)
    entries = []
    for photo, own in by_photo.items():
        first = own[0]
        shapes = []
        for each in own:
            with blaming(f"{sheet}, line {each.row.line}"):
                if each.row.split != first.row.split:
                    raise ValueError(f"line {first.row.line} puts this photo in another split")
                if each.numbers:
                    name = "0" if label is None else class_name(each.row.cells[label])  # data.classes names the 0
                    shapes.append(box(name, *_corners(each.numbers, order)))
        entries.append(
            Entry(
                photo,
                sheet.file,
                line=first.row.line,
                split=first.row.split,
                shapes=tuple(shapes),
                stated_wh=first.stated_wh,
                fractions=fractions,
            )
        )
    return entries


def _corners(numbers: Sequence[float], order: str) -> Corners:
    x, y, third, fourth = numbers
    if order == "xyxy":
        return x, y, third, fourth
    if order == "xywh":
        return x, y, x + third, y + fourth
    return x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2


def _order_of(sheet: Sheet, boxes: Sequence[_Box], orders: Sequence[str], fractions: bool) -> str:
    """Choose among the orders that the columns allow: the one in which the most boxes lie inside their photos."""
    if len(orders) == 1 or not boxes:
        return orders[0]
    fitting = dict.fromkeys(orders, 0)
    for each in itertools.islice(boxes, 0, None, max(1, len(boxes) // _BOXES_TRIED)):
        try:
            size_wh = (1, 1) if fractions else each.stated_wh or read_header(each.row.photo).size_wh
        except PhotoError:
            continue  # it is listed once the photos are opened
        for order in orders:
            fitting[order] += _fits(_corners(each.numbers, order), *size_wh)
    usual, *others = (order for order in orders if fitting[order] == max(fitting.values()))
    choice = f"data.box_format to {' or '.join(others or orders)}"
    if others and fractions and usual != "xyxy":  # YOLO's centres are as common among fractions as corners are
        raise EdgeplantError(
            f"{sheet}: a box's numbers could be {_MEANINGS[usual]} ({usual}) or {_MEANINGS[others[-1]]} "
            f"({others[-1]}). Say which, as in --set data.box_format={others[-1]}."
        )
    report = log.warning if others and "xyxy" in orders else log.info
    report("%s: a box's numbers are read as %s (%s). If that is wrong, set %s.", sheet, _MEANINGS[usual], usual, choice)
    return usual


def _fits(corners: Corners, width: float, height: float) -> bool:
    left, top, right, bottom = corners
    fits_across = -_SLACK * width <= left < right <= (1 + _SLACK) * width
    return fits_across and -_SLACK * height <= top < bottom <= (1 + _SLACK) * height
