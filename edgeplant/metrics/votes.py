"""Scores for one label to a leaf, from a model that may abstain."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgeplant.metrics.classification import score_labels
from edgeplant.metrics.intervals import wilson
from edgeplant.runtime.results import Result
from edgeplant.runtime.vote import is_healthy
from edgeplant.store.score import Score


def score_votes(results: Sequence[Result], labels: Sequence[str]) -> Score:
    """Score votes. `accuracy` counts an abstention as wrong. `answered_accuracy` leaves those out (0 if all)."""
    results = [any_healthy_as(label, result) for result, label in zip(results, labels, strict=True)]
    score = score_labels(results, [(label,) for label in labels], multi_label=False)
    assert score.confusion is not None
    pairs = list(zip(results, labels, strict=True))
    abstained = Counter(label for result, label in pairs if not result.labels)
    right = sum(row.right for row in score.per_class)
    answered = len(results) - abstained.total()

    metrics = {
        "accuracy": score.metrics["accuracy"],
        "answered_accuracy": right / max(1, answered),
        "unclassifiable": abstained.total() / len(results),
        "macro_f1": score.metrics["macro_f1"],
    }
    intervals = {
        **score.intervals,
        "answered_accuracy": wilson(right, answered) if answered else (0.0, 1.0),
        "unclassifiable": wilson(abstained.total(), len(results)),
    }
    rows = tuple(
        replace(row, unclassifiable=abstained[row.name], wrong=row.images - row.right - abstained[row.name])
        for row in score.per_class
    )
    given_to_truth = sum(float(result.probabilities[result.classes.index(label)]) for result, label in pairs)
    return replace(
        score,
        task="lesion-vote",
        metrics=metrics,
        intervals=intervals,
        # A class with no vote has no probability, so cross-entropy would be infinite.
        loss=1 - given_to_truth / len(results),
        loss_name="1 - vote share",
        per_class=rows,
        confusion=[[*counts, abstained[row.name]] for counts, row in zip(score.confusion, rows, strict=True)],
    )


def any_healthy_as(truth: str, result: Result) -> Result:
    """A vote tells disease from none, so for a healthy leaf every healthy class is the right answer."""
    if not (result.labels and is_healthy(result.labels[0]) and is_healthy(truth)):
        return result
    probabilities = np.zeros_like(result.probabilities)
    probabilities[result.classes.index(truth)] = result.confidence
    return replace(result, probabilities=probabilities, labels=(truth,))
