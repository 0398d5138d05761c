"""A study's trials as pictures: val score against each cost, and the heat map of the niches."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from edgeplant.report.pages import AMBER, GREEN, new_figure, plain_text, png_of
from edgeplant.report.point_labels import PointLabel, label_points
from edgeplant.report.study_facts import Niches, TrialFacts
from edgeplant.store.score import metric_name
from edgeplant.store.study import Study
from edgeplant.store.trial import Trial

Point = tuple[float, float]  # a cost, and the val score in percent

_RED = "#c2523c"
_AXES = {
    "latency": "Time for a photo, {timed} (ms)",
    "p99": "Time that 99% of photos keep to, {timed} (ms)",
    "energy": "Energy for a photo (mJ)",
    "size": "Size (MB)",
    "memory": "Peak memory (MB)",
    "parameters": "Parameters",
    "transfer": "Score on the second dataset's val photos (%)",
}
_MARKERS: dict[str, dict[str, Any]] = {
    "outside a limit that you set": {"marker": "x", "color": _RED},
    "failed the export check": {"marker": "+", "s": 44, "color": "#8a5a9e"},
    "beaten by another trial": {"color": "#b4bcb7"},
    "a best trade-off": {"color": GREEN},
    "winner": {"marker": "*", "s": 230, "color": AMBER},
    "reference": {"s": 200, "facecolors": "none", "edgecolors": "#2b5fa8"},
}
_OUTSIDE, _FAILED, _BEATEN, _ON_FRONT, _WINNER, _REFERENCE = _MARKERS
_CROWD = 40  # trials
_MOST_IN_LABEL = 3  # trial numbers, where several lie on one point


@plain_text
def score_against_cost(study: Study, facts: Mapping[int, TrialFacts], cost: str) -> bytes | None:
    """Plot each trial with its number, and the steps that the best make. None if no trial has both figures."""
    points = {trial.number: point for trial in study.trials if (point := _point(trial, cost))}
    if not points:
        return None
    figure = new_figure(4.7, 4.7)  # which a phone shows whole
    axes = figure.subplots()
    groups: dict[str, list[Point]] = {name: [] for name in _MARKERS}
    for number, point in points.items():
        groups[_standing(study, number, facts[number])].append(point)
        if number == study.winner:
            groups[_WINNER].append(point)
        if study.reference and number == study.reference.trial:
            groups[_REFERENCE].append(point)
    for name, members in groups.items():
        if members:
            axes.scatter(*zip(*members, strict=True), label=name, zorder=3, **{"s": 28, **_MARKERS[name]})
    if cost != "transfer":
        _draw_steps(axes, groups[_BEATEN] + groups[_ON_FRONT], study.recipe.search.tolerance)
    limits = study.recipe.search.limits
    most = {"latency": limits.max_latency_ms, "energy": limits.max_energy_mj, "size": limits.max_size_mb}
    if limit := most.get(cost):
        axes.axvline(limit, color=_RED, linestyle="--", linewidth=1, label="your limit")
    _set_axes(axes, study, cost)
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=9, markerscale=0.8)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    label_points(axes, _labels(study, points))
    return png_of(figure)


@plain_text
def heat_map(study: Study, niches: Niches) -> bytes:
    """The best val score in each niche, with its trial."""
    cells = np.array(list(niches.elites))
    low = cells.min(axis=0)
    scores = np.full(np.ptp(cells, axis=0)[::-1] + 1, np.nan)
    rows, columns = scores.shape
    figure = new_figure(max(4.7, 2 + 0.6 * columns), max(3, 1 + 0.36 * rows))
    axes = figure.subplots()
    for (column, row), trial in zip(cells - low, niches.elites.values(), strict=True):
        scores[row, column] = 100 * (trial.value or 0.0)
        text = f"{scores[row, column]:.1f}\ntrial {trial.number}"
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", fontsize=8)
    figure.colorbar(axes.pcolormesh(scores, cmap="summer_r", alpha=0.6, edgecolors="white"), label=_score_title(study))
    for axis, name, first, count, cell in zip(
        (axes.xaxis, axes.yaxis), study.recipe.search.axes[1:], low, (columns, rows), niches.cell, strict=False
    ):
        axis.set_ticks(range(count + 1), [f"{math.exp((first + edge) * cell):.3g}" for edge in range(count + 1)])
        axis.set_label_text(_AXES[name].format(timed="first timing"))
    return png_of(figure)


def _point(trial: Trial, name: str) -> Point | None:
    cost = trial.measure(name)
    if cost is None or trial.value is None:
        return None
    return 100 * cost if name == "transfer" else cost, 100 * trial.value


def _standing(study: Study, number: int, facts: TrialFacts) -> str:
    if facts.breaks_a_limit:
        return _OUTSIDE
    if facts.misses:
        return _FAILED
    return _ON_FRONT if number in study.front else _BEATEN


def _draw_steps(axes: Axes, points: Sequence[Point], tolerance: float) -> None:
    """Draw the best score that each cost buys, and the band below the very best in which a winner may lie."""
    steps: list[Point] = []
    for cost, score in sorted(points):
        if not steps or score > steps[-1][1]:
            steps.append((cost, score))
    if steps:
        axes.step(*zip(*steps, strict=True), where="post", color=GREEN, linewidth=1, alpha=0.5)
        best = steps[-1][1]
        axes.axhspan(best - tolerance, best, color=GREEN, alpha=0.1, label="nearly as good as the best")


def _set_axes(axes: Axes, study: Study, cost: str) -> None:
    profile = next(trial.profile for trial in study.trials if trial.profile)
    timed = "start to answer"
    if profile.engine_only:
        timed = "engine only"
    elif profile.device.get("browser"):
        timed = "in a browser"
    axes.set(xlabel=_AXES[cost].format(timed=timed), ylabel=_score_title(study))
    axes.margins(0.1)  # room for the numbers, which may reach past 100%
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}" if 0 <= value <= 100 else ""))
    axes.grid(alpha=0.25)
    if cost == "transfer":
        return
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.xaxis.set(minor_formatter=NullFormatter(), major_formatter=FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))


def _score_title(study: Study) -> str:
    return f"Val {metric_name(study.metric)} (%)"


def _labels(study: Study, points: Mapping[int, Point]) -> list[PointLabel]:
    """A label for each point. The three models have the first claim to a place, then the front, then the best."""
    shown = [study.winner, *(role.model.trial for role in study.roles())]

    def claim(number: int) -> tuple[bool, bool, bool, float]:
        return number != study.winner, number not in shown, number not in study.front, -points[number][1]

    on_point: dict[Point, list[int]] = {}
    for number in sorted(points, key=claim):
        on_point.setdefault(points[number], []).append(number)
    labels = []
    for point, numbers in on_point.items():
        text = ", ".join(map(str, numbers[:_MOST_IN_LABEL]))
        if len(numbers) > _MOST_IN_LABEL:
            text += ", …"
        if numbers[0] in shown:
            labels.append(PointLabel(text, point, radius=7.5, color="black", rings=20))
        elif numbers[0] in study.front:
            labels.append(PointLabel(text, point, radius=3, color=GREEN, rings=3))
        else:  # in a crowd, lines to all of them would hide the points
            labels.append(PointLabel(text, point, radius=3, color="#5b675f", rings=1 if len(points) > _CROWD else 3))
    return labels
