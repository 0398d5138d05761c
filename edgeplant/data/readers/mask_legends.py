"""Work out which class each pixel value of a mask image means."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgeplant.data.dataset import BACKGROUND
from edgeplant.data.names import normalize_name
from edgeplant.data.readers.class_names import find_name_files, read_names
from edgeplant.data.readers.folder import Folder
from edgeplant.data.readers.reading import blaming, class_name, log, mentions, number
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.photos import open_image
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.text import read_json, read_lines, read_table

Value = int | tuple[int, int, int]
_BACKGROUNDS = frozenset({BACKGROUND, "_background_", "__background__", "bg", "unlabeled", "unlabelled"})
_UNNAMED = "lesion"
_VOID = 255  # VOC's value for the uncertain rim around an object
_MAX_UNNAMED = 32  # with more grey values than this, an image is not a map of classes
_MAX_COLOURS = 1 << 16  # with more, an image is a photo
_MAX_LISTED = 6  # values in one message
_BLACK = (0, 0, 0)
_REMEDY = "Name every value with data.mask_values, as in {background: 0, lesion: 255} or {leaf: [0, 176, 0]}."


@dataclass(frozen=True)
class MaskValues:
    """What one mask holds."""

    size_wh: tuple[int, int]
    numbers: frozenset[int] | None  # grey values or palette indices; None if it has only colours
    colours: frozenset[tuple[int, int, int]]
    lossy: bool


@dataclass(frozen=True)
class Legend:
    """The classes of some masks, background first, and the class of each pixel value."""

    classes: tuple[str, ...]
    names: Mapping[Value, str]


def read_values(path: Path) -> MaskValues:
    """Read which values a mask holds. Raises PhotoError if the image cannot be a mask."""
    with open_image(path) as image:
        if image.mode.startswith("I"):
            levels = frozenset(np.unique(np.asarray(image)).tolist())
            return MaskValues(image.size, numbers=levels, colours=frozenset(), lossy=False)
        counted: Any = image.convert("RGB").getcolors(_MAX_COLOURS)
        if counted is None:
            raise ValueError("it has as many colours as a photo")
        colours = frozenset(colour for _, colour in counted)
        if len(colours) == 1 and image.mode in ("RGBA", "LA") and len(image.getchannel("A").getcolors() or ()) > 1:
            raise ValueError("it is drawn in transparency alone; save it as white on black")
        numbers = None
        if image.mode == "P":
            numbers = frozenset(np.flatnonzero(image.histogram()).tolist())
        elif all(red == green == blue for red, green, blue in colours):
            numbers = frozenset(red for red, _, _ in colours)
        return MaskValues(image.size, numbers, colours, lossy=image.format == "JPEG")


def find_legends(folder: Folder, masks: Mapping[Path, MaskValues], settings: DataSettings) -> dict[Path, Legend]:
    """Find the legend for each folder of masks: from the recipe, the nearest file of names, or the values alone."""
    folders = {mask.parent: mask for mask in masks}
    if settings.mask_values:
        if len(set(settings.mask_values.values())) < len(settings.mask_values):
            raise EdgeplantError("data.mask_values gives two classes one value. Give each its own.")
        return dict.fromkeys(folders, _legend((value, name) for name, value in settings.mask_values.items()))
    if settings.classes:
        return dict.fromkeys(folders, _numbered(settings.classes, masks.values()))
    named = {}
    for file in folder.files:
        if legend := _legend_in(file):
            named[file] = legend
    if not named:
        named = {file: _numbered(read_names(file), masks.values()) for file in find_name_files(folder)}
    if not named:
        return dict.fromkeys(folders, _unnamed(folder, masks))
    legends = {}
    for parent, mask in folders.items():
        nearest = folder.nearest(named, mask)
        assert nearest is not None
        legends[parent] = named[nearest]
    return legends


def legend_for(path: Path, values: MaskValues, legend: Legend) -> dict[Value, str]:
    """Return one mask's own values, each with its class. A value that has none is an error."""
    names = legend.names
    by_colour = any(isinstance(value, tuple) and any(value) for value in names)
    # Pillow saves indices that were given no palette as all black.
    blank_palette = len(values.colours) < len(values.numbers or ()) and not by_colour
    if values.colours and values.colours <= names.keys() and not blank_palette:
        return {colour: names[colour] for colour in sorted(values.colours)}
    if values.numbers is not None and not by_colour:
        if values.numbers <= names.keys():
            return {value: names[value] for value in sorted(values.numbers)}
        # JPEG, and resizing, blur the edges of a black and white mask.
        if len(legend.classes) == 2 and _VOID in names and (values.lossy or _is_blurred(values.numbers)):
            return {value: names[_VOID if value > 127 else 0] for value in sorted(values.numbers)}
    found: frozenset[Value] = values.colours
    if values.numbers is not None and not (by_colour and values.colours):
        found = values.numbers
    unknown = next(value for value in sorted(found) if value not in names)
    advice = "JPEG blurs a mask's colours: save the masks as PNG." if values.lossy else _REMEDY
    raise EdgeplantError(f"{path} has pixels of the value {unknown}, which names no class. {advice}")


def _is_blurred(numbers: frozenset[int]) -> bool:
    return len(numbers) > _MAX_UNNAMED and max(numbers) <= 255


def _legend(pairs: Iterable[tuple[Value, Any]]) -> Legend:
    """Make a legend from (value, name) pairs. Black is background unless it is given a name."""
    names = {value: class_name(name) for value, name in pairs}
    names = {value: BACKGROUND if normalize_name(name) in _BACKGROUNDS else name for value, name in names.items()}
    black = names.get(0, names.get(_BLACK, BACKGROUND))
    return Legend(tuple(dict.fromkeys((BACKGROUND, *names.values()))), {0: black, _BLACK: black, **names})


def _numbered(given: Sequence[str], masks: Iterable[MaskValues]) -> Legend:
    """Make a legend from names in the order of their values, which count from 1 unless the background is named."""
    masks = list(masks)
    names = [name for name in given if name != "__ignore__"]  # LabelMe's value -1
    if _BACKGROUNDS.isdisjoint(map(normalize_name, names)):
        names.insert(0, BACKGROUND)
    pairs: dict[Value, str] = dict(enumerate(names))
    if len(names) == 2:
        colours = {colour for mask in masks if mask.numbers is None for colour in mask.colours} - {_BLACK}
        if len(colours) == 1:
            return _legend([(_BLACK, names[0]), (colours.pop(), names[1])])
        if not any({1, _VOID} <= (mask.numbers or set()) and len(mask.numbers or ()) <= 3 for mask in masks):
            pairs[_VOID] = names[1]
    if _VOID not in pairs and any(_VOID in (mask.numbers or ()) for mask in masks):
        log.warning("Mask pixels of the value 255 have no class, and count as background. %s", _REMEDY)
        pairs[_VOID] = BACKGROUND
    return _legend(pairs.items())


def _unnamed(folder: Folder, masks: Mapping[Path, MaskValues]) -> Legend:
    """Make a legend from the values alone, for masks whose classes nothing names."""
    sharp = [mask for mask in masks.values() if not mask.lossy and not _is_blurred(mask.numbers or frozenset())]
    numbers = {value for mask in sharp for value in mask.numbers or ()} - {0}
    colours = {colour for mask in sharp if mask.numbers is None for colour in mask.colours} - {_BLACK}
    if len(colours) > 1 or (colours and numbers) or len(numbers) > _MAX_UNNAMED:
        seen = ", ".join(map(str, [*sorted(colours), *sorted(numbers)][:_MAX_LISTED]))
        raise EdgeplantError(
            f"The masks in {folder.root} have values such as {seen}, and no names. {_REMEDY} "
            "If they are not masks, name the format with data.format."
        )
    if len(numbers) > 1 and not all(len(mask.numbers or ()) <= 2 and numbers == {1, 255} for mask in sharp):
        log.warning("Nothing in %s names the masks' classes, so they are numbered. %s", folder.root, _REMEDY)
        return _legend((value, f"class_{value}") for value in sorted(numbers))
    log.info("Nothing in %s names the masks' class, so it is %r. Rename it with data.classes.", folder.root, _UNNAMED)
    values: list[Value] = [*colours, *numbers]
    if not colours:
        values.append(_VOID)
    return _legend((value, _UNNAMED) for value in values)


def _legend_in(file: Path) -> Legend | None:
    """Read the legend in a file that pairs names with values, as BRACOL, CVAT, Roboflow and CamVid do."""
    suffix = file.suffix.lower()
    if suffix == ".csv" and "class" in file.stem.lower():
        return _legend_in_table(file)
    if file.name.lower() == "labelmap.txt":  # name:R,G,B::
        pairs = []
        for line, text in read_lines(file):
            with blaming(f"{file}, line {line}"):
                if not text.startswith("#"):
                    name, _, rest = text.partition(":")
                    pairs.append((_rgb(rest.partition(":")[0].split(",")), class_name(name)))
        return _legend(pairs)
    if suffix in (".json", ".txt") and mentions(file, '"class_names"') and mentions(file, '"colors"'):
        document = read_json(file)
        with blaming(file):
            if len(document["colors"]) != len(document["class_names"]):
                raise ValueError("colors and class_names differ in length")
            return _legend(zip(map(_rgb, document["colors"]), document["class_names"], strict=True))
    return None


def _legend_in_table(file: Path) -> Legend | None:
    def key(cell: str) -> str:
        return re.sub(r"[\W_]", "", normalize_name(cell))

    table = read_table(file, lambda cells: len({"pixelvalue", "class", "name", "r"}.intersection(map(key, cells))) > 1)
    if table is None:
        return None
    pairs: list[tuple[Value, str]] = []
    for line, cells in table.rows:
        row = dict(zip(map(key, table.header), cells, strict=True))
        with blaming(f"{file}, line {line}"):
            value = int(number(row["pixelvalue"])) if "pixelvalue" in row else _rgb([row[channel] for channel in "rgb"])
            pairs.append((value, class_name(row["class"] if row.get("class") else row["name"])))
    return _legend(pairs)


def _rgb(channels: Sequence[Any]) -> tuple[int, int, int]:
    if len(channels) != 3 or not all(number(channel) in range(256) for channel in channels):
        raise ValueError(f"expected a colour's red, green and blue from 0 to 255, got {channels!r:.40}")
    red, green, blue = (int(number(channel)) for channel in channels)
    return red, green, blue
