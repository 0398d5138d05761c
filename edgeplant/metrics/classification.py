"""Scores for photo-level labels, one to a photo or several."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from types import ModuleType

import numpy as np

from edgeplant.metrics.intervals import bootstrap, wilson
from edgeplant.runtime.errors import require
from edgeplant.runtime.results import Result
from edgeplant.store.score import ClassScore, Score

_LEAST_PROBABILITY = 1e-7  # so that one confident mistake has a finite loss


def label_matrix(labels: Iterable[Sequence[str]], classes: Sequence[str]) -> np.ndarray:
    """(photos, classes) bool, from each photo's label names."""
    return np.array([[name in present for name in classes] for present in labels], bool).reshape(-1, len(classes))


def score_labels(results: Sequence[Result], labels: Sequence[Sequence[str]], multi_label: bool) -> Score:
    """Score results against each photo's true label names.

    `accuracy` asks for exactly the true labels. Macro averages are over the classes that some photo has.
    """
    classes = results[0].classes
    truth, said = label_matrix(labels, classes), label_matrix((result.labels for result in results), classes)
    probabilities = np.array([result.probabilities for result in results], float)
    counts = np.hstack([truth & said, truth, said])
    hits, present, predicted = np.split(counts.sum(axis=0), 3)
    right = int((truth == said).all(axis=1).sum())

    per_class = tuple(
        ClassScore(
            name,
            images=int(present[i]),
            right=int(hits[i]),
            wrong=int(predicted[i] - hits[i]),
            precision=float(hits[i] / predicted[i]) if predicted[i] else None,
            recall=float(hits[i] / present[i]) if present[i] else None,
            recall_interval=wilson(int(hits[i]), int(present[i])) if present[i] else None,
            f1=float(2 * hits[i] / (present[i] + predicted[i])) if present[i] else None,
            average_precision=(
                _average_precision(truth[:, i], probabilities[:, i]) if present[i] and multi_label else None
            ),
        )
        for i, name in enumerate(classes)
    )
    metrics = {"accuracy": right / len(results), "macro_f1": float(_macro_f1(counts.sum(axis=0)))}
    intervals = {"accuracy": wilson(right, len(results)), "macro_f1": bootstrap(counts, _macro_f1)}
    given_to_truth = np.where(truth, probabilities, 1 - probabilities) if multi_label else probabilities[truth]
    loss = float(-np.log(given_to_truth.clip(_LEAST_PROBABILITY)).sum() / len(results))  # for a photo, not a label
    if not multi_label:
        confusion = (truth.T.astype(float) @ said).astype(int).tolist()
        return Score("classify", len(results), metrics, intervals, "accuracy", loss, per_class, confusion)
    precisions = [row.average_precision for row in per_class if row.average_precision is not None]
    metrics["micro_f1"] = float(2 * hits.sum() / max(1, present.sum() + predicted.sum()))
    metrics["map"] = sum(precisions) / max(1, len(precisions))
    return Score("classify", len(results), metrics, intervals, "macro_f1", loss, per_class, None)


def _macro_f1(sums: np.ndarray) -> np.ndarray:
    hits, present, predicted = np.split(sums, 3, axis=-1)
    return (2 * hits / np.maximum(present + predicted, 1)).sum(axis=-1) / np.maximum((present > 0).sum(axis=-1), 1)


def best_thresholds(probabilities: np.ndarray, truth: np.ndarray, otherwise: Sequence[float]) -> tuple[float, ...]:
    """For each class, the threshold with the best F1; `otherwise` where `truth`, (photos, classes), cannot tell.

    It lies midway between the two photos that it separates, so that rounding in INT8 moves neither across it.
    """
    thresholds = []
    for scores, present, fallback in zip(probabilities.T, truth.T, otherwise, strict=True):
        if present.all() or not present.any():
            thresholds.append(fallback)
            continue
        precision, recall, cuts = _sklearn().precision_recall_curve(present, scores)
        best = int(np.argmax((precision * recall / np.maximum(precision + recall, 1e-12))[:-1]))
        thresholds.append(float(cuts[best] + (cuts[best - 1] if best else 0.0)) / 2)
    return tuple(thresholds)


def best_common_threshold(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The one threshold, in steps of 0.01, that gives the best macro F1; of equals, the one nearest a half."""
    cuts = sorted(np.arange(2, 99) / 100, key=lambda cut: abs(cut - 0.5))
    return float(
        max(cuts, key=lambda cut: _macro_f1(np.hstack([truth & (said := probabilities >= cut), truth, said]).sum(0)))
    )


def _average_precision(present: np.ndarray, scores: np.ndarray) -> float:
    return float(_sklearn().average_precision_score(present, scores))


def _sklearn() -> ModuleType:
    """It takes seconds to import, and only multi-label data needs it."""
    return require("sklearn.metrics")
