"""Training curves, confusion matrices and precision-recall curves, as PNG."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.image import imread
from matplotlib.ticker import MaxNLocator

from edgeplant.report.pages import new_figure, plain_text, png_of, short_name
from edgeplant.runtime.results import UNCLASSIFIABLE
from edgeplant.runtime.vote import BACKGROUND
from edgeplant.store.run import Epoch
from edgeplant.store.score import Picture, Score, metric_name

_MOST_ANNOTATED_CLASSES = 40
_MOST_NAMED_CURVES = 10
_LEGEND_LINE_INCHES = 0.19
_DARK_CELL = 0.6  # the share from which a cell's text is white


@plain_text
def training_curves(
    history: Sequence[Epoch], best_epoch: int, loss_name: str, adapted_after: int | None = None
) -> bytes:
    """Plot the losses and val scores by epoch. The epochs after `adapted_after` are shaded as adaptation."""
    figure = new_figure(9, 3.4)
    losses, scores = figure.subplots(1, 2)
    epochs = [epoch.epoch for epoch in history]
    losses.plot(epochs, [epoch.train_loss for epoch in history], ".-", label="train loss (augmented)")
    losses.plot(epochs, [epoch.val_loss for epoch in history], ".-", label=f"val {loss_name}")
    for name in history[0].val_metrics:
        scores.plot(epochs, [100 * epoch.val_metrics[name] for epoch in history], ".-", label=metric_name(name))
    if history[-1].external_metrics:
        name = next(iter(history[-1].external_metrics))
        values = [100 * epoch.external_metrics.get(name, np.nan) for epoch in history]
        scores.plot(epochs, values, ".--", color="black", label=f"external test {metric_name(name)}")
    for axes, label in ((losses, "Loss"), (scores, "Val score, unexported (%)")):
        if adapted_after is not None and adapted_after < len(history):
            axes.axvspan(adapted_after + 0.5, len(history) + 0.5, color="#e9f4ed", zorder=0, label="adapting")
        axes.axvline(best_epoch, color="grey", linestyle=":", label="epoch kept")
        axes.set(xlabel="Epoch", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend(frameon=False, fontsize=8)
    return png_of(figure)


@plain_text
def stacked(pictures: Mapping[str, bytes]) -> bytes:
    """Put several runs' training curves one above the other, each under its name."""
    figure = new_figure(9, 3.7 * len(pictures))
    for axes, (name, png) in zip(figure.subplots(len(pictures)), pictures.items(), strict=True):
        axes.imshow(imread(io.BytesIO(png)))
        axes.set_title(name.capitalize(), fontsize=10)
        axes.set_axis_off()
    return png_of(figure)


def score_picture(score: Score, title: str) -> bytes:
    """Draw the picture that suits this kind of score."""
    if score.picture is Picture.PR_CURVES:
        return precision_recall_curves(score, title)
    return confusion_matrix(score, title)


@plain_text
def precision_recall_curves(score: Score, title: str) -> bytes:
    """Draw a curve for each class, and their mean. Of many classes, those with the most objects are named."""
    rows = sorted((row for row in score.per_class if row.precision_curve), key=lambda row: -(row.objects or 0))
    figure = new_figure(4.7, 4.3 + _LEGEND_LINE_INCHES * min(len(rows), _MOST_NAMED_CURVES))
    axes = figure.subplots()
    recalls = np.linspace(0, 100, 101)
    curves = 100 * np.array([row.precision_curve for row in rows])
    legend: dict[Artist, str] = {}
    for rank, (row, curve) in enumerate(zip(rows, curves, strict=True)):
        if rank < _MOST_NAMED_CURVES:
            (line,) = axes.plot(recalls, curve, linewidth=1)
            legend[line] = f"{short_name(row.name)}: {curve.mean():.1f}"
        else:
            axes.plot(recalls, curve, linewidth=0.5, color="#cccccc", zorder=1)
    if len(rows) > 1:
        (line,) = axes.plot(recalls, curves.mean(axis=0), linewidth=2.5, color="black")
        legend[line] = f"mean of {len(rows)} classes: {100 * score.metrics['map50']:.1f}"
    point = axes.scatter(100 * score.metrics["recall"], 100 * score.metrics["precision"], color="black", zorder=5)
    legend[point] = f"all objects, at confidence {score.confidence:.2f}"
    axes.set(xlabel="Recall (%)", ylabel="Precision (%)", xlim=(0, 100), ylim=(0, 102))
    axes.set_title(f"{title}, IoU 0.5", fontsize=10)
    figure.legend(
        list(legend), list(legend.values()), loc="outside lower center", title="AP50", frameon=False, fontsize=9
    )
    return png_of(figure)


@plain_text
def confusion_matrix(score: Score, title: str) -> bytes:
    """Draw counts, shaded by their share of the true class. With several labels to a photo, a class has four counts."""
    names = [short_name(row.name) for row in score.per_class]
    of_pixels = score.picture is Picture.PIXEL_CONFUSION
    if score.picture is Picture.OUTCOMES:
        counts = _outcomes(score)
        columns = ["found", "missed", "false alarm", "rightly absent"]
        # The first two are shares of the photos that have the class, and the last two of those that lack it.
        totals = np.repeat(counts.reshape(-1, 2, 2).sum(axis=2), 2, axis=1)
        xlabel = ""
    else:
        counts = np.array(score.confusion)
        if len(counts) > len(names):
            names.append(BACKGROUND)
            title += f":\nobjects at confidence {score.confidence:.2f}, IoU 0.5"
        columns = [*names, UNCLASSIFIABLE][: counts.shape[1]]  # only a vote has the last
        totals = counts.sum(axis=1, keepdims=True)
        xlabel = "Predicted"
    shares = counts / np.maximum(totals, 1)
    if of_pixels:
        title += ":\nshares of each class's pixels"

    cell_inches = 0.55 if of_pixels else 0.42  # which holds "100.0%", or a count
    figure = new_figure(_side_inches(cell_inches * len(columns), names), _side_inches(cell_inches * len(names), names))
    axes = figure.subplots()
    axes.imshow(shares, cmap="Greens", vmin=0, vmax=1)
    is_annotated = len(names) <= _MOST_ANNOTATED_CLASSES
    font = 9 if is_annotated else 5
    axes.set_xticks(range(len(columns)), columns, rotation=45, ha="right", rotation_mode="anchor", fontsize=font)
    axes.set_yticks(range(len(names)), names, fontsize=font)
    axes.set(xlabel=xlabel, ylabel="True class")
    axes.set_title(title, fontsize=10)
    if is_annotated:
        for row, column in zip(*counts.nonzero(), strict=True):
            colour = "white" if shares[row, column] > _DARK_CELL else "black"
            text = f"{shares[row, column]:.1%}" if of_pixels else str(counts[row, column])
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=font)
    return png_of(figure)


def _side_inches(cells_inches: float, names: Sequence[str]) -> float:
    margin = 1.2 + 0.075 * max(map(len, names))
    return max(4.2, margin + min(cells_inches, 14))


def _outcomes(score: Score) -> np.ndarray:
    """Count each class's true positives, false negatives, false positives and true negatives: (classes, 4)."""
    return np.array(
        [
            [row.right, row.images - row.right, row.wrong, score.images - row.images - row.wrong]
            for row in score.per_class
        ]
    )
