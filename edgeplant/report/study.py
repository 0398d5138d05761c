"""A study's report.html."""

from __future__ import annotations

import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from edgeplant.data.names import dataset_name
from edgeplant.report.pages import data_uri, new_figure, plain_text, png_of, write_page
from edgeplant.report.paths import paths_in, recipe_without_paths, without_paths
from edgeplant.report.plots import score_picture
from edgeplant.runtime.products import Product
from edgeplant.runtime.progress import clock
from edgeplant.store import study as studies
from edgeplant.store.run import CURVES
from edgeplant.store.score import metric_name
from edgeplant.store.search_settings import SCORES
from edgeplant.store.study import Study
from edgeplant.store.trial import Trial

Misses = Mapping[int, Sequence[str]]  # trial -> the limits that it breaks


COSTS = {  # objective -> its axis, and what the winner is
    "latency": ("Median latency, {timed} (ms)", "fastest"),
    "p99": ("99th percentile of latency, {timed} (ms)", "fastest at the 99th percentile"),
    "energy": ("Energy for a frame (mJ)", "most frugal"),
    "size": ("Size (MB)", "smallest"),
    "memory": ("Peak memory (MB)", "lightest on memory"),
    "parameters": ("Parameters", "smallest by parameters"),
    "transfer": ("Score on the second dataset's val split (%)", "best on the second dataset"),
    "score": ("", "most accurate"),
}


@dataclass(frozen=True)
class Niches:
    """The best trial of each niche, for an algorithm that keeps niches."""

    cell: Sequence[float]  # a niche's width in the log of each cost
    elites: Mapping[tuple[int, ...], Trial]


def write_report(study: Study, whole: Study, misses: Misses, algorithm: str, screened: bool, niches: Niches) -> None:
    """Write the page of one device's part of the study `whole`. `algorithm` is the swarm's title."""
    winner = study.trial(study.winner) if study.winner else None
    split = "test" if study.test else "val"
    score = study.test
    if score is None and winner:
        score = winner.score
    profile = winner.latest_profile if winner else next((t.profile for t in study.trials if t.profile), None)
    mistakes = study.folder / studies.MISTAKES
    objective = study.recipe.search.objective
    known_paths = [whole.folder.absolute(), *paths_in(whole.recipe), Path.home()]

    def in_study(name: str) -> str:
        folder = whole.folder if name == studies.RECIPE else study.folder
        return shlex.quote(f"{folder.relative_to(whole.folder.parent)}/{name}")

    curves = study.folder / studies.RUN / CURVES  # which a model that was taken unchanged does not have
    write_page(
        study.folder / studies.REPORT,
        "study.html",
        study=study,
        whole=whole,
        dataset=dataset_name(study.recipe.data.root) if study.recipe.data.root else "",
        winner=winner,
        without_paths=lambda text: without_paths(text, known_paths),
        misses=misses,
        metric_name=metric_name,
        Product=Product,
        score=score,
        split=split,
        profile=profile,
        duration=clock(study.seconds),
        pareto=data_uri(pareto_plots(study, misses)) if any(trial.score for trial in study.trials) else None,
        picture=data_uri(score_picture(score, f"{split}, {score.images} photos")) if score else None,
        curves=data_uri(curves.read_bytes()) if winner and curves.exists() else None,
        mistakes=data_uri(mistakes.read_bytes()) if mistakes.exists() else None,
        in_study=in_study,
        algorithm=algorithm,
        screened=screened,
        cheapest_is=COSTS["latency" if objective in SCORES else objective][1],
        best_is=COSTS[objective][1],
        heat_map=data_uri(heat_map(study, niches)) if niches.elites else None,
        to_devices=studies.DEVICES if study.folder == whole.folder else "..",
        recipe_text=recipe_without_paths(whole.recipe),
    )


@plain_text
def pareto_plots(study: Study, misses: Misses) -> bytes:
    """Val score against latency and against size, with the steps that the best trials make."""
    scored = [trial for trial in study.trials if trial.score]
    within = [trial for trial in scored if not misses[trial.number]]
    reference = [study.trial(study.reference.trial)] if study.reference else []
    groups = (
        ("outside a limit", [t for t in scored if misses[t.number]], {"marker": "x", "color": "#c2523c"}),
        ("dominated", [t for t in within if t.number not in study.front], {"color": "#b4bcb7"}),
        ("on the front", [t for t in within if t.number in study.front], {"color": "#23794a"}),
        ("winner", [t for t in within if t.number == study.winner], {"marker": "*", "s": 260, "color": "#e8a013"}),
        ("reference", reference, {"s": 200, "facecolors": "none", "edgecolors": "#2b5fa8"}),
    )
    limits = study.recipe.search.limits
    names = study.recipe.search.axes[1:] or ("latency",)
    figure = new_figure(min(15, 5 * len(names)), 4.2)
    timed = "frame to result"
    if scored[0].profile and scored[0].profile.engine_only:
        timed = "engine only"
    elif scored[0].profile and scored[0].profile.device.get("browser"):
        timed = "in a browser"
    most = {"latency": limits.max_latency_ms, "energy": limits.max_energy_mj, "size": limits.max_size_mb}
    for axes, cost in zip(figure.subplots(1, len(names), sharey=True, squeeze=False)[0], names, strict=True):
        for name, trials, style in groups:
            if points := _points(trials, cost):
                axes.scatter(*zip(*points, strict=True), label=name, zorder=3, **{"s": 28, **style})
        steps = _steps(sorted(_points(within, cost)))
        if steps and cost != "transfer":
            axes.step(*zip(*steps, strict=True), where="post", color="#23794a", linewidth=1)
            best = steps[-1][1]
            axes.axhspan(best - study.recipe.search.tolerance, best, color="#23794a", alpha=0.1, label="tolerance")
        if limit := most.get(cost):
            axes.axvline(limit, color="#c2523c", linestyle="--", linewidth=1, label="limit")
        axes.set_xlabel(COSTS[cost][0].format(timed=timed))
        if cost != "transfer":
            axes.set_xscale("log")
            axes.xaxis.set(
                minor_formatter=NullFormatter(), major_formatter=FuncFormatter(lambda value, _: f"{value:g}")
            )
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.grid(alpha=0.25)
    figure.axes[0].set_ylabel(f"Val {metric_name(study.metric)} (%)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=7, frameon=False)
    return png_of(figure)


@plain_text
def heat_map(study: Study, niches: Niches) -> bytes:
    """The best val score in each niche, with its trial."""
    cells = np.array(list(niches.elites))
    low = cells.min(axis=0)
    scores = np.full(np.ptp(cells, axis=0)[::-1] + 1, np.nan)
    figure = new_figure(8, 4.2)
    axes = figure.subplots()
    for (column, row), trial in zip(cells - low, niches.elites.values(), strict=True):
        scores[row, column] = 100 * (trial.value or 0.0)
        axes.text(
            column + 0.5,
            row + 0.5,
            f"{scores[row, column]:.1f}\ntrial {trial.number}",
            ha="center",
            va="center",
            fontsize=7,
        )
    figure.colorbar(
        axes.pcolormesh(scores, cmap="summer_r", edgecolors="white"), label=f"Val {metric_name(study.metric)} (%)"
    )
    for axis, name, first, count, cell in zip(
        (axes.xaxis, axes.yaxis), study.recipe.search.axes[1:], low, scores.shape[::-1], niches.cell, strict=False
    ):
        axis.set_ticks(range(count + 1), [f"{math.exp((first + edge) * cell):.3g}" for edge in range(count + 1)])
        axis.set_label_text(COSTS[name][0].format(timed="first timing"))
    return png_of(figure)


def _points(trials: Sequence[Trial], name: str) -> list[tuple[float, float]]:
    measured = ((trial.measure(name), trial.value) for trial in trials)
    return [
        (cost * (100 if name == "transfer" else 1), 100 * value)
        for cost, value in measured
        if cost is not None and value is not None
    ]


def _steps(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    steps: list[tuple[float, float]] = []
    for cost, score in points:
        if not steps or score > steps[-1][1]:
            steps.append((cost, score))
    return steps
