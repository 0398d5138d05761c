"""A dataset's page: counts, a contact sheet with the labels drawn, and plots of its boxes."""

from __future__ import annotations

import colorsys
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Polygon, Rectangle

from edgeplant.data.dataset import Dataset, Sample
from edgeplant.data.masks import class_mask, shape_mask
from edgeplant.data.outlines import clipped_box
from edgeplant.data.summary import Summary
from edgeplant.report.pages import data_uri, new_figure, plain_text, png_of, write_page
from edgeplant.runtime.files import write_atomic
from edgeplant.runtime.photos import read_photo

_COLUMNS, _FEWEST_TILES, _MOST_TILES, _TILE_PIXELS = 6, 24, 48, 320
Colour = tuple[float, float, float]
_SPLIT_COLOURS = {"train": "#2f7d4f", "val": "#e0a030", "test": "#4a6fb5"}


def write_report(dataset: Dataset, summary: Summary, folder: Path) -> None:
    """Write index.html, and each of its pictures as a PNG."""
    shown = sheet_samples(dataset)
    families, names = legible(dataset.classes)
    with matplotlib.rc_context({"font.family": families}):
        figures = {"contact-sheet": contact_sheet(dataset, shown, names), "classes": class_histogram(summary, names)}
        if len(boxes := relative_boxes(dataset)):
            figures |= {"box-sizes": size_scatter(boxes), "box-positions": position_map(boxes)}
        pictures = {name: png_of(figure) for name, figure in figures.items()}
    for name, picture in pictures.items():
        write_atomic(folder / f"{name}.png", picture)
    uris = {name: data_uri(picture) for name, picture in pictures.items()}
    write_page(folder / "index.html", "dataset.html", title=dataset.root.name, data=summary, shown=shown, pictures=uris)


def legible(classes: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Installed fonts that cover the names, and each class's text: its name, or its number if no font has it."""
    families, missing = [], set("".join(classes))
    fonts = sorted(font_manager.fontManager.ttflist, key=lambda font: (font.name != "DejaVu Sans", font.name))
    for font in fonts:
        # Last Resort has every character, as a box.
        if not missing or font.style != "normal" or font.weight != 400 or font.name.startswith("Last"):
            continue
        try:
            face = font_manager.get_font(font.fname)
        except (OSError, RuntimeError):
            continue
        if covered := {character for character in missing if face.get_char_index(ord(character))}:
            families.append(font.name)
            missing -= covered
    texts = {
        name: f"class {number}" if missing.intersection(name) else name if len(name) <= 40 else f"{name[:39]}…"
        for number, name in enumerate(classes, 1)
    }
    return list(dict.fromkeys(["DejaVu Sans", *families])), texts


def sheet_samples(dataset: Dataset) -> list[Sample]:
    """Photos of each class in turn, rarest first, so that the sheet shows them all."""
    by_class: dict[str | None, list[Sample]] = defaultdict(list)
    for sample in sorted(dataset.samples, key=lambda sample: sample.digest):
        for label in sample.labels or (None,):
            by_class[label].append(sample)
    tiles = min(max(math.ceil(len(by_class) / _COLUMNS) * _COLUMNS, _FEWEST_TILES), _MOST_TILES)
    turns = itertools.zip_longest(*(samples[:tiles] for samples in sorted(by_class.values(), key=len)))
    return list(dict.fromkeys(sample for turn in turns for sample in turn if sample))[:tiles]


@plain_text
def contact_sheet(dataset: Dataset, samples: Sequence[Sample], names: dict[str, str]) -> Figure:
    columns = min(_COLUMNS, len(samples))
    rows = math.ceil(len(samples) / columns)
    aspect = float(np.clip(np.median([sample.size_wh[1] / sample.size_wh[0] for sample in samples]), 0.4, 1.4))
    tile_inches = max(2.1, 5 / columns)
    figure = new_figure(tile_inches * columns, (tile_inches * aspect + 0.2) * rows + 0.3)
    # Golden-ratio steps keep neighbours apart. The hues run from cyan round to yellow, since green is lost on a leaf.
    hues = {name: 0.47 + 0.68 * ((0.39 + 0.618 * index) % 1) for index, name in enumerate(names)}
    colours = {name: colorsys.hsv_to_rgb(hue % 1, 0.6, 1) for name, hue in hues.items()}
    for number, sample in enumerate(samples, 1):
        axes = figure.add_subplot(rows, columns, number)
        _draw(axes, sample, dataset.classes, names, colours)
        labels = [names[label] for label in sample.labels[:5]] + ["…"] * (len(sample.labels) > 5)
        caption = ",\n".join(labels) if dataset.kind == "labels" else ""
        axes.set_title(f"{number} ({sample.split}) {caption if labels else 'background'}", size=7, pad=2)
    if dataset.kind == "masks":
        keys = [Patch(color=colours[name]) for name in dataset.classes[1:]]
        figure.legend(keys, list(names.values())[1:], loc="outside lower center", ncols=columns, frameon=False)
    return figure


def _draw(
    axes: Axes, sample: Sample, classes: Sequence[str], names: dict[str, str], colours: dict[str, Colour]
) -> None:
    width, height = sample.size_wh
    scale = _TILE_PIXELS / max(width, height)
    size_wh = max(1, round(width * scale)), max(1, round(height * scale))
    pixels = cv2.resize(read_photo(sample.path, _TILE_PIXELS), size_wh, interpolation=cv2.INTER_AREA)[..., ::-1] / 255

    def tint(mask: np.ndarray, label: str) -> None:
        small = cv2.resize(mask.astype(np.uint8), size_wh, interpolation=cv2.INTER_NEAREST_EXACT)
        pixels[small > 0] = 0.7 * pixels[small > 0] + 0.3 * np.array(colours[label])
        pixels[small > cv2.erode(small, np.ones((3, 3), np.uint8))] = colours[label]

    if sample.mask:
        indices = class_mask(sample, classes)
        for label in sample.labels:
            tint(indices == classes.index(label), label)
    tag_tops: dict[str, float] = {}
    for shape in sample.shapes:
        left, top, right, bottom = clipped_box(shape.xyxy, sample.size_wh)
        style: dict[str, Any] = {"fill": False, "edgecolor": colours[shape.label], "linewidth": 1}
        if shape.rle is not None:
            tint(shape_mask(shape, sample.size_wh), shape.label)
        elif shape.polygons:
            for polygon in shape.polygons:
                axes.add_patch(Polygon(polygon, **style))
        else:
            axes.add_patch(Rectangle((left, top), right - left, bottom - top, **style))
        if shape.label not in tag_tops:  # once a photo: its colour tells the rest
            line = 0.06 * max(width, height)
            places = sorted(np.arange(top % line, height - line, line), key=lambda y: abs(y - top))
            clear = (y for y in places if all(abs(y - other) > 0.9 * line for other in tag_tops.values()))
            y = tag_tops[shape.label] = next(clear, top)
            tag = {"facecolor": colours[shape.label], "linewidth": 0, "pad": 1}
            x, side = (left, "left") if left < width / 2 else (right, "right")
            axes.text(x, y, names[shape.label], size=6, ha=side, va="top", bbox=tag, clip_on=True)
    axes.imshow(pixels, extent=(0, width, height, 0))
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()


@plain_text
def class_histogram(summary: Summary, names: dict[str, str]) -> Figure:
    order = sorted(summary.classes, key=lambda name: -summary.classes[name])[:100]
    figure = new_figure(7, 1.2 + 0.2 * len(order))
    axes = figure.add_subplot()
    ends = np.zeros(len(order))
    for split, counts in summary.classes_by_split.items():
        widths = [counts[name] for name in order]
        bars = axes.barh(range(len(order)), widths, left=ends, color=_SPLIT_COLOURS[split], label=split)
        ends = ends + widths
    axes.bar_label(bars, [f"{summary.classes[name]:,}" for name in order], size=7, padding=2)
    axes.set_yticks(range(len(order)), [names[name] for name in order], size=8)
    rest = f" (the {len(order)} largest classes)" if len(order) < len(names) else ""
    axes.set(xlabel=summary.counted + rest, xlim=(0, 1.1 * ends.max(initial=1)), ylim=(len(order) - 0.4, -0.6))
    figure.legend(loc="outside upper right", ncols=3, frameon=False, fontsize=8)
    return figure


def relative_boxes(dataset: Dataset) -> np.ndarray:
    """(boxes, 4): xyxy as shares of each photo's width and height."""
    rows = [
        np.divide(clipped_box(shape.xyxy, sample.size_wh), sample.size_wh * 2)
        for sample in dataset.samples
        for shape in sample.shapes
    ]
    return np.reshape(rows, (-1, 4))


@plain_text
def size_scatter(boxes: np.ndarray) -> Figure:
    figure = new_figure(4.4, 4.2)
    axes = figure.add_subplot()
    widths, heights = (boxes[:, 2:] - boxes[:, :2]).T
    opacity = float(np.clip(20 / math.sqrt(len(boxes)), 0.05, 0.9))
    axes.scatter(widths, heights, s=8, alpha=opacity, linewidths=0, color=_SPLIT_COLOURS["train"], clip_on=False)
    limits = (0, min(1, max(1.1 * widths.max(), 1.1 * heights.max(), 0.01)))
    axes.set(xlabel="width / photo's width", ylabel="height / photo's height", xlim=limits, ylim=limits, aspect=1)
    axes.set_title("Box sizes")
    return figure


@plain_text
def position_map(boxes: np.ndarray) -> Figure:
    figure = new_figure(5, 4.2)
    axes = figure.add_subplot()
    x, y = ((boxes[:, :2] + boxes[:, 2:]) / 2).T
    counts = np.histogram2d(y, x, bins=25, range=((0, 1), (0, 1)))[0]
    # On a root scale: photos of one centred leaf would otherwise leave the rest of the map black.
    image = axes.imshow(counts, extent=(0, 1, 1, 0), cmap="magma", norm=matplotlib.colors.PowerNorm(0.5, vmin=0))
    figure.colorbar(image, label="boxes", shrink=0.8)
    axes.set(xlabel="x / photo's width", ylabel="y / photo's height", title="Box centres")
    return figure
