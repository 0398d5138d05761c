"""The plot of a sweep shows its candidates side by side."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeplant.report.pages import AMBER, new_figure, plain_text, png_of
from edgeplant.store.score import Score, metric_name
from edgeplant.store.sweep import Candidate, Sweep

_GREY = "#b4bcb7"


@dataclass(frozen=True)
class _Panel:
    label: str
    percents: np.ndarray  # (candidates,)
    errors: np.ndarray | None = None  # (2, candidates): how far each interval reaches down and up


@plain_text
def sweep_plot(sweep: Sweep) -> bytes:
    """Draw a bar for each candidate, with the chosen one on top, and a panel for each kind of score, as PNG."""
    chosen = sweep.chosen
    rows = sorted(sweep.candidates, key=lambda each: (each is chosen, each.merit))
    panels = _panels(rows)
    colours = [AMBER if row is chosen else _GREY for row in rows]
    names = [f"{row.describe()} (stopped)" if row.stopped else row.describe() for row in rows]
    places = range(len(rows))

    figure = new_figure(3.6 + 2.5 * len(panels), 1.5 + 0.27 * len(rows))
    for axes, panel in zip(figure.subplots(1, len(panels), sharey=True), panels, strict=True):
        axes.barh(places, panel.percents, xerr=panel.errors, color=colours, error_kw={"linewidth": 0.8})
        axes.set_xlabel(panel.label, fontsize=8)
        axes.set_yticks(places, names, fontsize=8)
    figure.suptitle(f"Chosen by {sweep.criterion}", fontsize=9)
    return png_of(figure)


def _panels(rows: Sequence[Candidate]) -> list[_Panel]:
    panels = [_Panel("Agreement (%)", 100 * np.array([row.agreement for row in rows]))]
    scores_by_title = {
        "Target val": [row.external_val for row in rows if row.external_val],
        "Source val": [row.source_val for row in rows],
        "External test": [row.external_test for row in rows if row.external_test],
    }
    return panels + [_score_panel(title, scores) for title, scores in scores_by_title.items() if scores]


def _score_panel(title: str, scores: Sequence[Score]) -> _Panel:
    metric = scores[0].main_metric
    percents = 100 * np.array([score.metrics[metric] for score in scores])
    ends = 100 * np.array([score.intervals[metric] for score in scores])
    label = f"{title} {metric_name(metric)} (%)\n{scores[0].images} photos, 95% interval"
    return _Panel(label, percents, errors=np.abs(ends.T - percents))
