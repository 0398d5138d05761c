"""One scorer for both sides' boxes. A side gives them as rows of four corners and a confidence."""

from collections.abc import Sequence

import numpy as np

from edgeplant.data.dataset import Sample
from edgeplant.metrics.detection import judge, weighted_maps
from edgeplant.metrics.matching import shared_objects
from edgeplant.runtime.results import Boxes, Result

Rows = Sequence[Sequence[float]] | np.ndarray
CLASSES = ("leaf",)
RESAMPLES = 2000


def _boxes(rows: Rows) -> Boxes:
    array = np.reshape(rows, (-1, 5))
    return Boxes(array[:, :4], array[:, 4], np.zeros(len(array), int))


def results_of(rows_by_frame: Sequence[Rows]) -> list[Result]:
    return [Result.of_boxes(_boxes(rows), CLASSES) for rows in rows_by_frame]


def resampled_map50(results: Sequence[Result], samples: Sequence[Sample]) -> np.ndarray:
    """mAP50 over the frames, and then over resamples of them that are the same for each side."""
    draws = np.random.default_rng(0).multinomial(len(samples), np.full(len(samples), 1 / len(samples)), RESAMPLES)
    return weighted_maps(judge(results, samples), np.vstack([np.ones(len(samples)), draws]))[:, 0]


def f1(found: Sequence[Rows], truth: Sequence[Rows]) -> float:
    """Of the found and the true boxes on all photos, the share that has its like on the other side."""
    pairs = list(zip(found, truth, strict=True))
    shares = [shared_objects(_boxes(ours), _boxes(true)) for ours, true in pairs]
    return float(np.average(shares, weights=[len(ours) + len(true) for ours, true in pairs]))
