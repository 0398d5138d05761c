"""These pictures show when not to trust a model: its reliability, and its most confident mistakes."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from edgeplant.data.dataset import Sample
from edgeplant.report.object_mistakes import LEGEND, draw_against_labels
from edgeplant.report.pages import AMBER, GREEN, new_figure, plain_text, png_of
from edgeplant.runtime.overlay import draw_on
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.results import Result
from edgeplant.store.score import Reliability

_COLUMNS = 4
_TILE_PIXELS = 320
_OBJECT_COLUMNS = 3
_OBJECT_TILE_PIXELS = 440
_LONGEST_LINE = 32  # characters of a caption, which fit above a photo even as capitals
_LINE_INCHES = 0.14


@dataclass(frozen=True)
class Mistake:
    """A photo that a model got wrong, with what it `said` in words."""

    sample: Sample
    answer: Result
    said: str
    confidence: float
    missed: int | None = None  # its labelled objects that were not found; None: the task does not look for them


@plain_text
def reliability_plots(reliability: Reliability, title: str) -> bytes:
    """Draw the reliability diagram beside the risk-coverage curve, as PNG."""
    figure = new_figure(9, 4)
    left, right = figure.subplots(1, 2)
    _draw_reliability_diagram(left, reliability)
    _draw_risk_coverage(right, reliability)
    figure.suptitle(title, fontsize=10)
    return png_of(figure)


def _draw_reliability_diagram(axes: Axes, reliability: Reliability) -> None:
    photos, confidence, accuracy = np.array(reliability.bins).T
    axes.plot([0, 100], [0, 100], color="grey", linestyle=":", label="as sure as it is right")
    axes.plot(100 * confidence, 100 * accuracy, "o-", color=GREEN, label="bins, with their photos", clip_on=False)
    for count, x, y in zip(photos, 100 * confidence, 100 * accuracy, strict=True):
        axes.annotate(f"{count:.0f}", (x, y), xytext=(-5, 6), textcoords="offset points", ha="right", fontsize=8)
    axes.set(xlabel="Confidence (%)", ylabel="Accuracy (%)", xlim=(0, 100), ylim=(0, 105))
    axes.set_title(f"Calibration error {100 * reliability.calibration_error:.1f} points", fontsize=10)
    axes.legend(frameon=False, fontsize=8)


def _draw_risk_coverage(axes: Axes, reliability: Reliability) -> None:
    coverage, risk = 100 * np.array(reliability.risk_coverage).T
    axes.plot(coverage, risk, color=GREEN, label="by confidence", clip_on=False)
    if reliability.coverage is not None and reliability.answered_error is not None:
        x = 100 * reliability.coverage
        y = 100 * reliability.answered_error
        axes.scatter(x, y, color=AMBER, zorder=3, label="as the bundle abstains", clip_on=False)
    axes.set(xlabel="Photos answered, surest first (%)", ylabel="Answers that are wrong (%)", xlim=(0, 100))
    axes.set_ylim(0, max(1.0, axes.get_ylim()[1]))
    axes.set_title(f"Mean risk {reliability.mean_risk:.1%}", fontsize=10)
    axes.legend(frameon=False, fontsize=8)


@plain_text
def mistakes_picture(mistakes: Sequence[Mistake]) -> bytes:
    """Draw each photo with the model's answer on it, in a grid, as PNG."""
    of_objects = mistakes[0].missed is not None
    columns, inches = (_OBJECT_COLUMNS, 3.6) if of_objects else (_COLUMNS, 2.7)
    rows = math.ceil(len(mistakes) / columns)
    aspect = min(1.0, max(mistake.sample.size_wh[1] / mistake.sample.size_wh[0] for mistake in mistakes))
    captions = [_caption(mistake) for mistake in mistakes]
    caption_inches = _LINE_INCHES * (1 + max(len(caption.splitlines()) for caption in captions))
    figure = new_figure(inches * columns, (inches * aspect + caption_inches) * rows + 0.3 * of_objects)
    cells = figure.subplots(rows, columns, squeeze=False).ravel()
    for axes in cells:
        axes.set_axis_off()
    for axes, mistake, caption in zip(cells, mistakes, captions, strict=False):
        photo = read_photo(mistake.sample.path)
        if of_objects:
            picture = draw_against_labels(photo, mistake.answer, mistake.sample, _OBJECT_TILE_PIXELS)
        else:
            picture = draw_on(photo, mistake.answer, _TILE_PIXELS)
        axes.imshow(cv2.cvtColor(picture, cv2.COLOR_BGR2RGB))
        axes.set_title(caption, fontsize=8)
    if of_objects:
        keys = [Patch(facecolor=np.divide(bgr[::-1], 255).tolist(), edgecolor="grey") for bgr in LEGEND.values()]
        figure.legend(keys, list(LEGEND), loc="outside upper center", ncols=len(keys), frameon=False)
    return png_of(figure)


def _caption(mistake: Mistake) -> str:
    claim = f"said {mistake.confidence:.0%} {mistake.said}" if mistake.confidence else "no false box"
    if mistake.answer.unsure:
        claim += " (unsure)"
    truth = f"labelled {', '.join(mistake.sample.labels)}" if mistake.sample.labels else "labelled nothing"
    if mistake.missed is not None and mistake.sample.shapes:
        truth = f"missed {mistake.missed} of {len(mistake.sample.shapes)}"
    name = mistake.sample.name
    if len(name) > _LONGEST_LINE:
        name = "…" + name[-(_LONGEST_LINE - 1) :]  # its end tells it from the others
    lines = [textwrap.fill(line, _LONGEST_LINE, max_lines=3, placeholder="…") for line in (claim, truth)]
    return "\n".join([*lines, name])
