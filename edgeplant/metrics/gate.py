"""The gate compares an export's score and answers with those of FP32 on the same photos, and its score with chance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from edgeplant.metrics.chance import beats_chance, chance
from edgeplant.metrics.classification import label_matrix
from edgeplant.metrics.confidence import fit_temperature
from edgeplant.runtime.gate import Gate
from edgeplant.runtime.results import Result
from edgeplant.store.score import Score

_DEVIATIONS = 1.645  # for a bound that holds 95 times in 100
_LEAST_PROBABILITY = 1e-30


@dataclass(frozen=True)
class ExpectedDrop:
    """The accuracy, in points, that an export's changed answers cost on new photos."""

    points: float
    least_points: float  # its lower bound


def expected_drop(exported: Sequence[Result], fp32: Sequence[Result], labels: Sequence[Sequence[str]]) -> ExpectedDrop:
    """Estimate a classifier's loss from how much likelier FP32, once calibrated, holds its own answers to be.

    A near tie that falls the other way costs next to nothing, and a sure answer that changes costs a whole photo. The
    labels only set the temperature, so changes that happen to be right on these photos hide nothing.
    """
    classes = fp32[0].classes
    logits = np.log(np.array([result.probabilities for result in fp32], float).clip(_LEAST_PROBABILITY))
    temperature = fit_temperature(logits, label_matrix(labels, classes).argmax(axis=1))
    calibrated = softmax(logits / temperature, axis=1)
    answers = [result.probabilities.argmax() for result in exported]
    costs = 100 * (calibrated.max(axis=1) - calibrated[np.arange(len(answers)), answers])
    error = costs.std() / math.sqrt(len(costs))
    return ExpectedDrop(float(costs.mean()), max(0.0, float(costs.mean() - _DEVIATIONS * error)))


def compare_with_fp32(
    exported: Score,
    fp32: Score,
    agreement: float,
    max_drop_points: float,
    similarity: float | None = None,
    expected: ExpectedDrop | None = None,
) -> Gate:
    """Judge an export by its main metric, and by the `expected` drop if it is a classifier's.

    `agreement` is the share of photos on which both give the same answer, and `similarity` also counts parts of one.
    """
    metric = fp32.main_metric
    drop = _points(fp32.metrics[metric], exported.metrics[metric])
    recall_drops = {
        before.name: _points(before.recall, after.recall)
        for before, after in zip(fp32.per_class, exported.per_class, strict=True)
        if before.recall is not None and after.recall is not None and after.recall < before.recall
    }
    worst = max(recall_drops, key=recall_drops.__getitem__, default=None)
    gate = Gate(
        passed=False,  # until its figures are weighed
        metric=metric,
        images=fp32.images,
        fp32=fp32.metrics[metric],
        exported=exported.metrics[metric],
        drop_points=drop,
        max_drop_points=max_drop_points,
        agreement=agreement,
        worst_class=worst,
        worst_class_drop_points=max(recall_drops.values(), default=0.0),
        small_objects=fp32.small_objects,
        small_recall_fp32=fp32.metrics.get("small_recall"),
        small_recall=exported.metrics.get("small_recall"),
        chance=chance(exported),
        beats_chance=beats_chance(exported),
        similarity=similarity,
        expected_drop_points=expected.points if expected else None,
        least_expected_drop_points=expected.least_points if expected else None,
    )
    return replace(gate, passed=gate.beats_chance and gate.excess_points <= 0)


def _points(before: float, after: float) -> float:
    return round(100 * (before - after), 9)  # rounded, so that one photo in a hundred is exactly one point
