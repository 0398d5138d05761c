"""Agreement among models on unlabelled photos, which stands in for their accuracy where there are no labels.

Models that are right agree, and those that are wrong are so in different ways (Hu and others, 2024).
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from edgeplant.runtime.results import Result


def agreement(
    answers: Sequence[Sequence[Result]], methods: Sequence[str], similarity: Callable[[Result, Result], float]
) -> list[float]:
    """Measure how alike each candidate's answers are to the others', from 0 to 1.

    `answers` has each candidate's results on the same photos, and `methods` the method that made it. Each method has
    the same say, however many candidates it has, and candidates that answer all alike count as one.
    """
    alike = np.eye(len(answers))  # this and the arrays below are (candidates, voters)
    for first, second in itertools.combinations(range(len(answers)), 2):
        mean = np.mean(list(map(similarity, answers[first], answers[second])))
        alike[first, second] = mean
        alike[second, first] = mean
    identical = alike == 1
    repeats_an_earlier = np.triu(identical, 1).any(axis=0)
    votes = ~identical & ~repeats_an_earlier
    # A method's own candidates agree by descent, so they vote only where there are no others.
    same_method = np.equal.outer(methods, methods)
    has_other_voters = (votes & ~same_method).any(axis=1, keepdims=True)
    votes &= ~same_method | ~has_other_voters
    voters_of_its_method = votes.astype(int) @ same_method
    weights = votes / np.maximum(voters_of_its_method, 1)
    return ((alike * weights).sum(axis=1) / np.maximum(weights.sum(axis=1), 1e-9)).tolist()
