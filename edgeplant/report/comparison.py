"""Models side by side: one table in three formats, their training curves, and their answers beside the truth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.ticker import MaxNLocator

from edgeplant.metrics.paired import Difference
from edgeplant.report.pages import new_figure, plain_text, png_of
from edgeplant.report.tables import latex_table, markdown_table
from edgeplant.runtime.errors import require
from edgeplant.runtime.files import write_atomic, write_csv, write_document
from edgeplant.runtime.overlay import draw
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.profile import Profile
from edgeplant.runtime.results import Result
from edgeplant.store.run import Epoch
from edgeplant.store.score import Score, metric_name

FORMAT_VERSION = 1
RECORD = "comparison.json"
_TEXT_COLUMNS = 4  # of the table, which are set left; the numbers after them are set right
_PANEL_PIXELS = 480
_PANEL_INCHES = 3.2


@dataclass(frozen=True)
class Entry:
    """One model of a comparison."""

    name: str
    model: str
    input_wh: tuple[int, int]
    parameters: int
    flops: int  # for a frame, with all its tiles
    exported: bool  # False for a run
    score: Score
    profile: Profile
    history: tuple[Epoch, ...]
    gate_passed: bool | None = None  # None for a run
    difference: Difference | None = None  # its main metric less the first model's; None for that one

    @property
    def input_size(self) -> str:
        width, height = self.input_wh
        return f"{width}x{height}"


@dataclass(frozen=True)
class Panel:
    """One photo, with its truth and every model's answer."""

    photo: Path
    truth: Result
    answers: Sequence[Result]  # each model's


@dataclass(frozen=True)
class Comparison:
    """Models that were scored on the same photos, and timed in turns on the same machine."""

    dataset: str
    split: str
    entries: tuple[Entry, ...]
    left_out: int = 0  # photos of the split that are not scored, since some model was trained on them
    trained_on: int = 0  # such photos that are scored all the same, since the split has no others

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(entry.name for entry in self.entries)} on {self.dataset} ({self.split})>"

    @property
    def metrics(self) -> list[str]:
        """The names of the metrics that every model has."""
        first = self.entries[0].score
        return [key for key in first.metrics if all(key in entry.score.metrics for entry in self.entries)]

    def rows(self) -> list[dict[str, Any]]:
        """Return a record for each model, at full precision, with scores as fractions."""
        return [self._record(entry) for entry in self.entries]

    def to_dataframe(self) -> Any:
        """Return `rows` as a pandas DataFrame."""
        return require("pandas").DataFrame(self.rows())

    def to_dict(self) -> dict[str, Any]:
        """Return what comparison.json holds."""
        first = self.entries[0]
        return {
            "task": first.score.task,
            "dataset": self.dataset,
            "split": self.split,
            "left_out": self.left_out,
            "trained_on": self.trained_on,
            "difference_metric": first.score.main_metric,
            "frame_wh": first.profile.frame_wh,
            "device": {key: value for key, value in first.profile.device.items() if key != "engine"},
            "models": self.rows(),
        }

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Return a header and rows, rounded for reading."""
        header = ["Name", "Model", "Input", "Engine", "Photos"]
        header += [f"{metric_name(key)} (%)" for key in self.metrics]
        if self._is_paired:
            header.append(f"{metric_name(self.entries[0].score.main_metric)} difference")
        header += ["Parameters (M)", "GFLOPs", "Size (MB)", "Latency (ms)"]
        return header, [self._cells(entry) for entry in self.entries]

    def caption(self) -> str:
        """Say how the table's figures were measured."""
        profile = self.entries[0].profile
        device = profile.device_info
        width, height = profile.frame_wh
        caption = (
            f"Scores on {self.dataset} ({self.split}), with a 95% interval in brackets. Latency is the median from "
            f"a {width}x{height} frame to its result, measured in turns on {device.machine.cpu} with "
            f"{device.threads} threads. FLOPs count a multiply-add as two."
        )
        if self._is_paired:
            caption += (
                f" The difference is from {self.entries[0].name}, in points, paired by photo; where its interval "
                "holds 0, these photos cannot tell the two apart."
            )
        if self.left_out:
            caption += f" Left out: {self.left_out} photos that a model was trained on."
        if self.trained_on:
            caption += " Each photo is one that a model was trained on, which flatters its score."
        if not all(entry.exported for entry in self.entries):
            caption += " An unexported model is scored in torch, and sized and timed as an FP32 export."
        return caption

    @property
    def _is_paired(self) -> bool:
        return any(entry.difference for entry in self.entries)

    def _record(self, entry: Entry) -> dict[str, Any]:
        score = entry.score
        profile = entry.profile
        intervals = {}
        for key in self.metrics:
            if key in score.intervals:
                intervals[f"{key}_low"], intervals[f"{key}_high"] = score.intervals[key]
        return {
            "name": entry.name,
            "model": entry.model,
            "input": entry.input_size,
            "exported": entry.exported,
            "engine": profile.engine,
            "engine_precision": profile.precision,
            "images": score.images,
            **{key: score.metrics[key] for key in self.metrics},
            **intervals,
            **_difference_record(entry.difference),
            "parameters": entry.parameters,
            "flops": entry.flops,
            "size_bytes": profile.size_bytes,
            **{f"latency_ms_{percentile}": value for percentile, value in profile.latency_ms.items()},
            "gate_passed": entry.gate_passed,
        }

    def _cells(self, entry: Entry) -> list[str]:
        score = entry.score
        profile = entry.profile
        name = entry.name if entry.exported else f"{entry.name} (unexported)"
        if entry.gate_passed is False:
            name += " (failed its gate)"
        engine = f"{profile.engine} {profile.precision.upper()}"
        cells = [name, entry.model, entry.input_size, engine, str(score.images)]
        for key in self.metrics:
            cell = f"{100 * score.metrics[key]:.1f}"
            if key == self.entries[0].score.main_metric:
                low, high = score.intervals[key]
                cell += f" ({100 * low:.1f}-{100 * high:.1f})"
            cells.append(cell)
        if self._is_paired:
            cells.append(_difference_cell(entry.difference))
        costs = entry.parameters / 1e6, entry.flops / 1e9, profile.size_bytes / 1e6, profile.latency_ms["p50"]
        return cells + [f"{cost:.3g}" if cost < 100 else f"{cost:.0f}" for cost in costs]


def _difference_record(difference: Difference | None) -> dict[str, float | None]:
    low, high = difference.interval if difference and difference.interval else (None, None)
    return {
        "difference": difference.value if difference else None,
        "difference_low": low,
        "difference_high": high,
        "difference_images": difference.images if difference else None,
    }


def _difference_cell(difference: Difference | None) -> str:
    if difference is None:
        return ""
    cell = f"{100 * difference.value:+.1f}"
    if difference.interval is not None:
        low, high = difference.interval
        cell += f" ({100 * low:+.1f} to {100 * high:+.1f})"
    return cell


def write_comparison(comparison: Comparison, panels: Sequence[Panel], folder: Path) -> None:
    """Write the table as JSON, CSV, Markdown and LaTeX, and any pictures."""
    rows = comparison.rows()
    header, cells = comparison.table()
    caption = comparison.caption()
    write_document(folder / RECORD, FORMAT_VERSION, comparison.to_dict())
    write_csv(folder / "comparison.csv", list(rows[0]), (list(row.values()) for row in rows))
    write_atomic(folder / "comparison.md", markdown_table(header, cells, caption, _TEXT_COLUMNS))
    write_atomic(folder / "comparison.tex", latex_table(header, cells, caption, _TEXT_COLUMNS))
    if trained := [entry for entry in comparison.entries if entry.history]:
        write_atomic(folder / "curves.png", _curves(trained))
    if panels:
        write_atomic(folder / "panels.png", _panels(panels, [entry.name for entry in comparison.entries]))


@plain_text
def _curves(entries: Sequence[Entry]) -> bytes:
    metric = entries[0].score.main_metric
    figure = new_figure(10, 3.8)
    losses, scores = figure.subplots(1, 2)
    lines = []
    for entry in entries:
        epochs = [epoch.epoch for epoch in entry.history]
        lines += losses.plot(epochs, [epoch.train_loss for epoch in entry.history], ".-")
        scores.plot(epochs, [100 * epoch.val_metrics[metric] for epoch in entry.history], ".-")
    for axes, label in ((losses, "Train loss (each family has its own)"), (scores, f"Val {metric_name(metric)} (%)")):
        axes.set(xlabel="Epoch", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(lines, [entry.name for entry in entries], loc="outside right upper", frameon=False, fontsize=8)
    return png_of(figure)


@plain_text
def _panels(panels: Sequence[Panel], names: Sequence[str]) -> bytes:
    """Draw a row for each photo, with the truth first and then a column for each model."""
    titles = ["Truth", *names]
    rows = []
    for panel in panels:
        photo = read_photo(panel.photo)
        truth = draw(photo, panel.truth, _PANEL_PIXELS, confidences=False)
        rows.append([truth, *(draw(photo, answer, _PANEL_PIXELS) for answer in panel.answers)])
    heights = [row[0].shape[0] / _PANEL_PIXELS for row in rows]
    figure = new_figure(_PANEL_INCHES * len(titles), _PANEL_INCHES * sum(heights) + 0.4)
    grid = figure.subplots(len(rows), len(titles), squeeze=False, height_ratios=heights)
    for axes, bgr in zip(grid.flat, (picture for row in rows for picture in row), strict=True):
        axes.imshow(bgr[..., ::-1])
        axes.set_axis_off()
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(title, fontsize=10)
    return png_of(figure)
