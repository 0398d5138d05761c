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
_COMMON_THRESHOLDS = np.arange(2, 99) / 100


def label_matrix(labels: Iterable[Sequence[str]], classes: Sequence[str]) -> np.ndarray:
    """Which photo has which class, (photos, classes) bool, from each photo's label names."""
    return np.array([[name in present for name in classes] for present in labels], bool).reshape(-1, len(classes))


def score_labels(results: Sequence[Result], labels: Sequence[Sequence[str]], multi_label: bool) -> Score:
    """Score results against each photo's true label names.

    `accuracy` asks for exactly the true labels. Macro averages are over the classes that some photo has.
    """
    classes = results[0].classes
    truth = label_matrix(labels, classes)
    predicted = label_matrix((result.labels for result in results), classes)
    probabilities = np.array([result.probabilities for result in results], float)
    counts = _counts(truth, predicted)
    right = int((truth == predicted).all(axis=1).sum())

    per_class = tuple(
        _class_score(name, truth[:, index], predicted[:, index], probabilities[:, index], multi_label)
        for index, name in enumerate(classes)
    )
    metrics = {"accuracy": right / len(results), "macro_f1": float(_macro_f1(counts.sum(axis=0)))}
    intervals = {"accuracy": wilson(right, len(results)), "macro_f1": bootstrap(counts, _macro_f1)}
    if multi_label:
        precisions = [row.average_precision for row in per_class if row.average_precision is not None]
        metrics["micro_f1"] = float(2 * (truth & predicted).sum() / max(1, truth.sum() + predicted.sum()))
        metrics["map"] = sum(precisions) / max(1, len(precisions))
        given_to_truth = np.where(truth, probabilities, 1 - probabilities)
        confusion = None
    else:
        given_to_truth = probabilities[truth]
        confusion = (truth.T.astype(float) @ predicted).astype(int).tolist()
    return Score(
        task="classify",
        images=len(results),
        metrics=metrics,
        intervals=intervals,
        main_metric="macro_f1" if multi_label else "accuracy",
        loss=float(-np.log(given_to_truth.clip(_LEAST_PROBABILITY)).sum() / len(results)),  # for a photo, not a label
        per_class=per_class,
        confusion=confusion,
    )


def weighted_macro_f1(results: Sequence[Result], labels: Sequence[Sequence[str]], weights: np.ndarray) -> np.ndarray:
    """The macro F1, (resamples,), where each row of `weights` says how often each photo counts."""
    classes = results[0].classes
    predicted = label_matrix((result.labels for result in results), classes)
    return _macro_f1(weights @ _counts(label_matrix(labels, classes), predicted))


def _class_score(
    name: str, truth: np.ndarray, predicted: np.ndarray, probabilities: np.ndarray, multi_label: bool
) -> ClassScore:
    """One class's score. Each array has a value for each photo."""
    hits = int((truth & predicted).sum())
    present = int(truth.sum())
    claimed = int(predicted.sum())
    return ClassScore(
        name,
        images=present,
        right=hits,
        wrong=claimed - hits,
        precision=hits / claimed if claimed else None,
        recall=hits / present if present else None,
        recall_interval=wilson(hits, present) if present else None,
        f1=2 * hits / (present + claimed) if present else None,
        average_precision=_average_precision(truth, probabilities) if present and multi_label else None,
    )


def _counts(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Each photo's hits, true labels and predicted labels side by side: (photos, 3 * classes)."""
    return np.hstack([truth & predicted, truth, predicted])


def _macro_f1(sums: np.ndarray) -> np.ndarray:
    """The macro F1 from `_counts` that are summed over photos."""
    hits, present, predicted = np.split(sums, 3, axis=-1)
    f1 = 2 * hits / np.maximum(present + predicted, 1)
    return f1.sum(axis=-1) / np.maximum((present > 0).sum(axis=-1), 1)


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
        half_f1 = precision * recall / np.maximum(precision + recall, 1e-12)
        best = int(np.argmax(half_f1[:-1]))  # the curve's last point has no threshold
        below = cuts[best - 1] if best else 0.0
        thresholds.append(float(cuts[best] + below) / 2)
    return tuple(thresholds)


def best_common_threshold(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The one threshold, in steps of 0.01, that gives the best macro F1; of equals, the one nearest a half."""

    def macro_f1_at(threshold: float) -> float:
        return float(_macro_f1(_counts(truth, probabilities >= threshold).sum(axis=0)))

    from_the_middle = sorted(_COMMON_THRESHOLDS, key=lambda threshold: abs(threshold - 0.5))
    return float(max(from_the_middle, key=macro_f1_at))


def _average_precision(present: np.ndarray, scores: np.ndarray) -> float:
    return float(_sklearn().average_precision_score(present, scores))


def _sklearn() -> ModuleType:
    """Import scikit-learn's metrics. That takes seconds, and only multi-label data needs them."""
    return require("sklearn.metrics")
