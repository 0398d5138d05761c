"""Training curves and confusion matrices, as PNG."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator

from edgeplant.report.pages import new_figure, plain_text, png_of
from edgeplant.store.run import Epoch
from edgeplant.store.score import Score

_MOST_ANNOTATED_CLASSES = 40


@plain_text
def training_curves(history: Sequence[Epoch], best_epoch: int) -> bytes:
    figure = new_figure(9, 3.4)
    losses, scores = figure.subplots(1, 2)
    epochs = [epoch.epoch for epoch in history]
    losses.plot(epochs, [epoch.train_loss for epoch in history], ".-", label="train (augmented)")
    losses.plot(epochs, [epoch.val_loss for epoch in history], ".-", label="val")
    for name in history[0].val_metrics:
        scores.plot(epochs, [100 * epoch.val_metrics[name] for epoch in history], ".-", label=name)
    for axes, label in ((losses, "Loss"), (scores, "Val score, unexported (%)")):
        axes.axvline(best_epoch, color="grey", linestyle=":", label="epoch kept")
        axes.set(xlabel="Epoch", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend(frameon=False)
    return png_of(figure)


@plain_text
def confusion_matrix(score: Score, title: str) -> bytes:
    """Counts, shaded by their share of the true class. Photos with several labels get four counts for each class."""
    names = [row.name if len(row.name) <= 40 else row.name[:39] + "…" for row in score.per_class]
    if score.confusion is None:
        counts, columns = _outcomes(score), ["found", "missed", "false alarm", "rightly absent"]
        totals = np.repeat(counts.reshape(-1, 2, 2).sum(axis=2), 2, axis=1)
    else:
        counts, columns = np.array(score.confusion), names
        totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.maximum(totals, 1)
    margin = 1.6 + 0.06 * max(map(len, names))
    figure = new_figure(*(max(4.2, margin + min(0.42 * count, 14)) for count in counts.shape[::-1]))
    axes = figure.subplots()
    axes.imshow(shares, cmap="Greens", vmin=0, vmax=1)
    font = 9 if len(names) <= _MOST_ANNOTATED_CLASSES else 5
    axes.set_xticks(range(len(columns)), columns, rotation=45, ha="right", rotation_mode="anchor", fontsize=font)
    axes.set_yticks(range(len(names)), names, fontsize=font)
    axes.set(xlabel="Predicted" if score.confusion else "", ylabel="True class")
    axes.set_title(title, fontsize=10)
    if len(names) <= _MOST_ANNOTATED_CLASSES:
        for row, column in zip(*counts.nonzero(), strict=True):
            color = "white" if shares[row, column] > 0.6 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=color, fontsize=font)
    return png_of(figure)


def _outcomes(score: Score) -> np.ndarray:
    rows = score.per_class
    return np.array([[r.right, r.images - r.right, r.wrong, score.images - r.images - r.wrong] for r in rows])
