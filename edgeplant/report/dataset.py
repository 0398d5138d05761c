"""A dataset's page: counts, a contact sheet with the labels drawn, and plots of its boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure

from edgeplant.data.dataset import Dataset
from edgeplant.data.outlines import clipped_box
from edgeplant.data.summary import Summary
from edgeplant.report.contact_sheet import contact_sheet, sheet_samples
from edgeplant.report.pages import data_uri, new_figure, plain_text, png_of, short_name, write_page
from edgeplant.runtime.files import write_atomic

_SPLIT_COLOURS = {"train": "#2f7d4f", "val": "#e0a030", "test": "#4a6fb5"}
_MOST_BARS = 100
_DEFAULT_FONT = "DejaVu Sans"  # which matplotlib brings
_REGULAR_WEIGHT = 400


def write_report(dataset: Dataset, summary: Summary, folder: Path) -> None:
    """Write index.html, and each of its pictures as a PNG."""
    shown = sheet_samples(dataset)
    boxes = relative_boxes(dataset)
    families, names = legible(dataset.classes)
    with matplotlib.rc_context({"font.family": families}):
        figures = {"contact-sheet": contact_sheet(dataset, shown, names), "classes": class_histogram(summary, names)}
        if len(boxes):
            figures["box-sizes"] = size_scatter(boxes)
            figures["box-positions"] = position_map(boxes)
        pictures = {name: png_of(figure) for name, figure in figures.items()}
    for name, picture in pictures.items():
        write_atomic(folder / f"{name}.png", picture)
    uris = {name: data_uri(picture) for name, picture in pictures.items()}
    write_page(folder / "index.html", "dataset.html", title=dataset.name, data=summary, shown=shown, pictures=uris)


def legible(classes: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Return installed fonts that cover the names, and each class's text: its name, or its number if no font has it."""
    families = [_DEFAULT_FONT]
    missing = set("".join(classes))
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: (font.name != _DEFAULT_FONT, font.name)):
        if not missing:
            break
        # Last Resort has every character, as a box.
        if font.style != "normal" or font.weight != _REGULAR_WEIGHT or font.name.startswith("Last"):
            continue
        try:
            face = font_manager.get_font(font.fname)
        except (OSError, RuntimeError):
            continue
        if covered := {character for character in missing if face.get_char_index(ord(character))}:
            families.append(font.name)
            missing -= covered
    texts = {
        name: short_name(name) if missing.isdisjoint(name) else f"class {number}"
        for number, name in enumerate(classes, 1)
    }
    return list(dict.fromkeys(families)), texts


@plain_text
def class_histogram(summary: Summary, names: dict[str, str]) -> Figure:
    """Draw a bar for each class, largest first, stacked by split. `names` gives the text to show for each."""
    order = sorted(summary.classes, key=lambda name: -summary.classes[name])[:_MOST_BARS]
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
    """Return every shape's box as xyxy, in shares of its photo's width and height: (boxes, 4)."""
    rows = [
        np.divide(clipped_box(shape.xyxy, sample.size_wh), np.tile(sample.size_wh, 2))
        for sample in dataset.samples
        for shape in sample.shapes
    ]
    return np.reshape(rows, (-1, 4))


@plain_text
def size_scatter(boxes: np.ndarray) -> Figure:
    """Plot the height of each of the `relative_boxes` against its width."""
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
    """Draw a heat map of the centres of the `relative_boxes`."""
    figure = new_figure(5, 4.2)
    axes = figure.add_subplot()
    x, y = ((boxes[:, :2] + boxes[:, 2:]) / 2).T
    counts = np.histogram2d(y, x, bins=25, range=((0, 1), (0, 1)))[0]
    # On a root scale: photos of one centred leaf would otherwise leave the rest of the map black.
    image = axes.imshow(counts, extent=(0, 1, 1, 0), cmap="magma", norm=matplotlib.colors.PowerNorm(0.5, vmin=0))
    figure.colorbar(image, label="boxes", shrink=0.8)
    axes.set(xlabel="x / photo's width", ylabel="y / photo's height", title="Box centres")
    return figure
