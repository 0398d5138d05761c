"""Choosing, on labelled photos, how strictly a detector's overlapping boxes are thinned out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgeplant.data.dataset import Sample
from edgeplant.metrics.detection import best_f1, judge, weighted_maps
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.decode.tiles import without_overlaps
from edgeplant.runtime.results import Result

OVERLAPS = (0.6, 0.5, 0.4)  # tried in place of a looser one
LEAST_GAIN = 0.005  # in mAP50 and F1 together; less may be chance, and a stricter rule loses objects that touch


def best_suppression(post: Postprocess, results: Sequence[Result], samples: Sequence[Sample]) -> Postprocess:
    """The decoding, of those as strict as `post` or stricter, with the highest sum of mAP50 and the best F1.

    The `results` were decoded by `post`. mAP alone would never drop a second class's box on the same object.
    """

    def merit(option: Postprocess) -> float:
        judged = judge([_thinned(result, option) for result in results], samples)
        return float(weighted_maps(judged, np.ones((1, len(samples))))[0, 0]) + best_f1(judged)

    options = [post]
    if not post.decoder.ranked_rows:  # an R-CNN's overlap is part of its graph
        options += [replace(post, nms_iou=iou) for iou in OVERLAPS if iou < post.nms_iou]
    if len(results[0].classes) > 1:
        options += [replace(option, nms_across_classes=True) for option in options]
    merits = [merit(option) for option in options]
    best = int(np.argmax(merits))
    return options[best] if merits[best] - merits[0] >= LEAST_GAIN else post


def _thinned(result: Result, option: Postprocess) -> Result:
    assert result.boxes is not None
    return Result.of_boxes(without_overlaps(result.boxes, option.nms_iou, option.nms_across_classes), result.classes)
