"""Readers share these result types, and these parsers of fields and shapes."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeplant.data.dataset import Kind, MaskFile, Shape, Skipped
from edgeplant.data.masks import patch_shape
from edgeplant.data.names import tidy
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.photos import MAX_PIXELS

log = logging.getLogger("edgeplant")
NO_SUCH_PHOTO = "there is no such photo"
_HEAD_BYTES = 1 << 16
_ELLIPSE_POINTS = 64


@dataclass(frozen=True, eq=False, slots=True)
class Entry:
    """What one annotation says of one photo, before the photo is opened."""

    photo: Path
    file: Path  # the annotation
    line: int | None = None
    split: str | None = None
    labels: tuple[str, ...] = ()
    shapes: tuple[Shape, ...] = ()
    mask: MaskFile | None = None
    stated_wh: tuple[int, int] | None = None  # the size of the picture that was drawn on
    fractions: bool = False  # coordinates are fractions of the upright photo, rather than pixels

    @property
    def where(self) -> str:
        return f"{self.file}, line {self.line}" if self.line else str(self.file)


@dataclass(frozen=True)
class Unread:
    """A file that was not used, what it is, and what to do about it. Neither text ends in a full stop."""

    path: Path
    what: str
    remedy: str
    is_labels: bool = True  # False for one that matters only when nothing else is read, such as an archive

    def adding(self, remedy: str) -> Unread:
        return replace(self, remedy=self.remedy + remedy, is_labels=True)


@dataclass(eq=False)
class Reading:
    """Everything of one format in one folder."""

    kind: Kind
    multi_label: bool = True
    classes: list[str] = field(default_factory=list)  # those that the files declare, in their order
    entries: list[Entry] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)  # a name here may be a whole path
    other_images: set[Path] = field(default_factory=set)  # images that need no label, such as masks
    listed: dict[Path, str | None] = field(default_factory=dict)  # photo -> split, named but perhaps not labelled
    no_area: int = 0  # points and lines, which are left out
    withheld: set[Path] = field(default_factory=set)  # photos whose labels the files hold back
    names: dict[Path, str] = field(default_factory=dict)  # of photos that were unpacked, and so lie outside the root
    used: set[Path] = field(default_factory=set)  # files that were read, besides those of the entries
    unread: list[Unread] = field(default_factory=list)  # files that are nearly of this format

    def add_drawn(self, entry: Entry, drawn: int) -> None:
        """Add a photo on which `drawn` things were drawn. With only points and lines, it is still no background."""
        self.used.add(entry.file)
        self.no_area += drawn - len(entry.shapes)
        if drawn and not entry.shapes:
            self.other_images.add(entry.photo)
            self.skipped.append(Skipped(str(entry.photo), "it is marked only with points or lines, which have no area"))
        else:
            self.entries.append(entry)

    def lacks_photo(self, name: object, file: Path) -> None:
        """Record that `file` annotates a photo that does not exist."""
        self.used.add(file)
        self.skipped.append(Skipped(str(name), f"{file.name} annotates it, but {NO_SUCH_PHOTO}"))


def regions_or_tags(regions: Reading, tagged: Sequence[Entry]) -> Reading:
    """Return what was drawn, or if nothing was, the labels that a drawing tool gave to whole photos."""
    labelled = [entry for entry in tagged if entry.labels]
    if not labelled:
        return regions
    if any(entry.shapes for entry in regions.entries):
        log.warning("%s labels whole photos too. Only the regions are read.", labelled[0].file)
        return regions
    return replace(
        regions,
        kind="labels",
        multi_label=any(len(entry.labels) > 1 for entry in labelled),
        classes=[],
        entries=labelled,
        listed=regions.listed | {entry.photo: entry.split for entry in tagged if not entry.labels},
    )


def head_of(path: Path) -> str:
    """Return a file's start in lower case, to look for words in. Those in ASCII are found in UTF-16 too."""
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES).replace(b"\0", b"").decode("utf-8-sig", errors="ignore").lower()
    except OSError as error:
        raise EdgeplantError(f"{path} cannot be read: {error.strerror}. Mend or remove it.") from error


def mentions(path: Path, *words: str) -> bool:
    """Tell whether a file's start holds one of these words, which sets annotations apart from stray files."""
    head = head_of(path)
    return any(word in head for word in words)


@contextmanager
def blaming(where: object) -> Iterator[None]:
    """Turn an annotation's missing or ill-typed field into an error that says where it is."""
    try:
        yield
    except KeyError as error:
        raise EdgeplantError(f"{where}: {error} is missing. Correct it, or export it again.") from error
    except (TypeError, AttributeError, IndexError) as error:
        raise EdgeplantError(f"{where}: a field is empty or of the wrong type ({error}). Correct it.") from error
    except (ValueError, OverflowError, RecursionError) as error:
        raise EdgeplantError(f"{where}: {error}. Correct it, or export it again.") from error


def number(value: Any) -> float:
    """Parse a finite number, which some locales write with a decimal comma."""
    try:
        parsed = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        parsed = math.nan
    if not math.isfinite(parsed):
        raise ValueError(f"expected a number, got {value!r:.40}")
    return parsed


def stated_size(width: Any, height: Any) -> tuple[int, int] | None:
    """Parse a photo's size, or return None, since tools write 0 or nothing when they do not know it."""
    size_wh = round(number(width or 0)), round(number(height or 0))
    return size_wh if min(size_wh) > 0 else None


def class_name(value: Any) -> str:
    """Parse a class name, which is text or a whole number, not blank, and free of control characters."""
    name = tidy(str(value)) if isinstance(value, str | int) else ""
    if not name or re.search(r"[\0-\x1f]", name):
        raise ValueError(f"expected a class name, got {value!r:.40}")
    return name


def box(label: str, x0: float, y0: float, x1: float, y1: float) -> Shape:
    """Make a box from two opposite corners."""
    return Shape(label, (min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)))


def turned_box(shape: Shape, degrees: Any) -> Shape:
    """Return the box around a rectangle as it was drawn. CVAT stores a turned one upright, with its angle."""
    if shape.has_outline:
        return shape
    radians = math.radians(number(degrees or 0))
    if not radians:
        return shape
    x0, y0, x1, y1 = shape.xyxy
    cos, sin = abs(math.cos(radians)), abs(math.sin(radians))
    width = (x1 - x0) * cos + (y1 - y0) * sin
    height = (x1 - x0) * sin + (y1 - y0) * cos
    return box(
        shape.label, (x0 + x1 - width) / 2, (y0 + y1 - height) / 2, (x0 + x1 + width) / 2, (y0 + y1 + height) / 2
    )


def points_of(values: Any) -> np.ndarray:
    """Parse (points, 2) from pairs, or from x and y in turn."""
    points = np.asarray(values, dtype=float)
    if points.size % 2 or points.shape[1:] not in ((), (2,)) or not np.isfinite(points).all():
        raise ValueError("an outline needs a finite x and y for each point")
    return points.reshape(-1, 2)


def outline(label: str, polygons: Sequence[np.ndarray]) -> Shape:
    """Make a shape from polygons, with the box around them all."""
    every = np.concatenate(polygons)
    x0, y0 = every.min(axis=0).tolist()
    x1, y1 = every.max(axis=0).tolist()
    return Shape(label, (x0, y0, x1, y1), tuple(polygons))


def ellipse(label: str, x: float, y: float, radius_x: float, radius_y: float, radians: float = 0.0) -> Shape:
    """Make a shape whose polygon follows an ellipse, turned by `radians` about its centre."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINTS, endpoint=False)
    rim = (radius_x * np.cos(angles) + 1j * radius_y * np.sin(angles)) * np.exp(1j * radians)
    return outline(label, [np.column_stack((x + rim.real, y + rim.imag))])


def painted(label: str, patch: np.ndarray, corner_xy: tuple[int, int], size_wh: tuple[int, int] | None) -> Shape | None:
    """Make the shape of a bool patch whose top left corner lies at `corner_xy`. None if no pixel is in the photo."""
    if size_wh is None or math.prod(size_wh) > MAX_PIXELS:
        raise ValueError("a mask needs the photo's true width and height")
    x, y = corner_xy
    patch = patch[max(-y, 0) : max(size_wh[1] - y, 0), max(-x, 0) : max(size_wh[0] - x, 0)]
    rows, columns = np.flatnonzero(patch.any(axis=1)), np.flatnonzero(patch.any(axis=0))
    if not len(rows):
        return None
    tight = patch[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return patch_shape(label, tight, (max(x, 0) + int(columns[0]), max(y, 0) + int(rows[0])), size_wh)
