"""A contact sheet shows a few photos of each class, with their labels drawn."""

from __future__ import annotations

import colorsys
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Polygon, Rectangle

from edgeplant.data.dataset import Dataset, Sample
from edgeplant.data.masks import class_mask, shape_mask
from edgeplant.data.outlines import clipped_box
from edgeplant.report.pages import new_figure, plain_text
from edgeplant.runtime.photos import read_photo

Colour = tuple[float, float, float]
_COLUMNS = 6
_FEWEST_TILES = 24
_MOST_TILES = 48
_TILE_PIXELS = 320
_MOST_LABELS_IN_A_CAPTION = 5
_TAG_HEIGHT = 0.06  # as a share of the photo's longer side


def sheet_samples(dataset: Dataset) -> list[Sample]:
    """Choose photos of each class in turn, rarest first, so that the sheet shows every class."""
    by_class: dict[str | None, list[Sample]] = defaultdict(list)
    for sample in sorted(dataset.samples, key=lambda sample: sample.digest):
        if not sample.labels:
            by_class[None].append(sample)
        for label in sample.labels:
            by_class[label].append(sample)
    whole_rows = math.ceil(len(by_class) / _COLUMNS) * _COLUMNS
    tiles = min(max(whole_rows, _FEWEST_TILES), _MOST_TILES)
    turns = itertools.zip_longest(*(samples[:tiles] for samples in sorted(by_class.values(), key=len)))
    return list(dict.fromkeys(sample for turn in turns for sample in turn if sample))[:tiles]


@plain_text
def contact_sheet(dataset: Dataset, samples: Sequence[Sample], names: dict[str, str]) -> Figure:
    """Draw the samples in a numbered grid. `names` gives the text to show for each class."""
    columns = min(_COLUMNS, len(samples))
    rows = math.ceil(len(samples) / columns)
    aspect = float(np.clip(np.median([sample.size_wh[1] / sample.size_wh[0] for sample in samples]), 0.4, 1.4))
    tile_inches = max(2.1, 5 / columns)
    figure = new_figure(tile_inches * columns, (tile_inches * aspect + 0.2) * rows + 0.3)
    colours = _class_colours(names)
    for number, sample in enumerate(samples, 1):
        axes = figure.add_subplot(rows, columns, number)
        _draw_tile(axes, sample, dataset.classes, names, colours)
        axes.set_title(f"{number} ({sample.split}) {_caption(dataset, sample, names)}", size=7, pad=2)
    if dataset.kind == "masks":
        keys = [Patch(color=colours[name]) for name in dataset.classes[1:]]
        figure.legend(keys, list(names.values())[1:], loc="outside lower center", ncols=columns, frameon=False)
    return figure


def _class_colours(classes: Iterable[str]) -> dict[str, Colour]:
    # Golden-ratio steps keep neighbours apart. The hues run from cyan round to yellow, since green is lost on a leaf.
    hues = {name: 0.47 + 0.68 * ((0.39 + 0.618 * index) % 1) for index, name in enumerate(classes)}
    return {name: colorsys.hsv_to_rgb(hue % 1, 0.6, 1) for name, hue in hues.items()}


def _caption(dataset: Dataset, sample: Sample, names: Mapping[str, str]) -> str:
    if not sample.labels:
        return "background"
    if dataset.kind != "labels":
        return ""  # shapes have their tags, and masks a legend
    lines = [names[label] for label in sample.labels[:_MOST_LABELS_IN_A_CAPTION]]
    if len(sample.labels) > _MOST_LABELS_IN_A_CAPTION:
        lines.append("…")
    return ",\n".join(lines)


def _draw_tile(
    axes: Axes, sample: Sample, classes: Sequence[str], names: Mapping[str, str], colours: Mapping[str, Colour]
) -> None:
    width, height = sample.size_wh
    scale = _TILE_PIXELS / max(width, height)
    size_wh = max(1, round(width * scale)), max(1, round(height * scale))
    pixels = cv2.resize(read_photo(sample.path, _TILE_PIXELS), size_wh, interpolation=cv2.INTER_AREA)[..., ::-1] / 255
    if sample.mask:
        indices = class_mask(sample, classes)
        for label in sample.labels:
            _tint(pixels, indices == classes.index(label), colours[label])
    tag_tops: dict[str, float] = {}
    for shape in sample.shapes:
        left, top, right, bottom = clipped_box(shape.xyxy, sample.size_wh)
        colour = colours[shape.label]
        style: dict[str, Any] = {"fill": False, "edgecolor": colour, "linewidth": 1}
        if shape.rle is not None:
            _tint(pixels, shape_mask(shape, sample.size_wh), colour)
        elif shape.polygons:
            for polygon in shape.polygons:
                axes.add_patch(Polygon(polygon, **style))
        else:
            axes.add_patch(Rectangle((left, top), right - left, bottom - top, **style))
        if shape.label not in tag_tops:  # once a photo: its colour tells the rest
            y = _free_tag_top(top, sample.size_wh, taken=list(tag_tops.values()))
            tag_tops[shape.label] = y
            x, side = (left, "left") if left < width / 2 else (right, "right")
            background = {"facecolor": colour, "linewidth": 0, "pad": 1}
            axes.text(x, y, names[shape.label], size=6, ha=side, va="top", bbox=background, clip_on=True)
    axes.imshow(pixels, extent=(0, width, height, 0))
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()


def _tint(pixels: np.ndarray, mask: np.ndarray, colour: Colour) -> None:
    """Shade and outline a mask of any size on an RGB picture of values from 0 to 1, in place."""
    small = cv2.resize(mask.astype(np.uint8), pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    pixels[small > 0] = 0.7 * pixels[small > 0] + 0.3 * np.array(colour)
    neighbours = np.ones((3, 3), np.uint8)
    pixels[cv2.dilate(small, neighbours) > small] *= 0.3  # or the outline would be lost on a pale leaf
    pixels[small > cv2.erode(small, neighbours)] = colour


def _free_tag_top(wanted: float, size_wh: tuple[int, int], taken: Sequence[float]) -> float:
    """Return the height nearest to `wanted` at which a tag covers no other, or `wanted` if there is none."""
    line = _TAG_HEIGHT * max(size_wh)
    places = np.arange(wanted % line, size_wh[1] - line, line)
    for y in sorted(places, key=lambda y: abs(y - wanted)):
        if all(abs(y - other) > 0.9 * line for other in taken):
            return y
    return wanted
