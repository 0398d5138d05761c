"""Scores for objects, as boxes or as masks.

Average precisions are faster-coco-eval's. It keeps to itself which box of which photo was right, so counts,
thresholds and intervals come from `matching`, which follows the same rules.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from edgeplant.data.dataset import Sample
from edgeplant.metrics.intervals import bootstrap, middle_95, resample, wilson
from edgeplant.metrics.matching import FALSE, IGNORED, IOUS, Objects, found_objects, match, true_objects
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.results import Result
from edgeplant.store.score import ClassScore, Interval, Score

# COCO calls an object small below 32 x 32 pixels, in photos of 640. As a share, that also holds for 24 megapixels.
SMALL_SHARE = 32 / 640
RECALLS = np.linspace(0, 1, 101)  # at which COCO reads precision


@dataclass(frozen=True)
class Judged:
    """The photos' objects, and a row for each found one of all photos together, most confident first."""

    truth: list[Objects]
    found: list[Objects]
    photo: np.ndarray
    class_id: np.ndarray
    confidence: np.ndarray
    matches: np.ndarray  # (found, IOUS)
    small: np.ndarray  # whether it takes a small object, at an IoU of 0.5
    present: np.ndarray  # (photos, classes): true objects
    present_small: np.ndarray  # (photos,)


def judge(results: Sequence[Result], samples: Sequence[Sample]) -> Judged:
    classes, truth, found, rows, present, present_small = results[0].classes, [], [], [], [], []
    for photo, (result, sample) in enumerate(zip(results, samples, strict=True)):
        assert result.boxes is not None
        truth.append(theirs := true_objects(sample, classes, result.boxes.masks is not None))
        found.append(ours := found_objects(result.boxes, sample.size_wh))
        small = (theirs.xywh[:, 2:].prod(axis=1) < (SMALL_SHARE * max(sample.size_wh)) ** 2) & ~theirs.crowd
        matches = match(ours, theirs)
        takes_small = np.isin(matches[:, 0], np.flatnonzero(small))
        rows.append((np.full(len(ours), photo), ours.class_id, ours.confidence, matches, takes_small))
        present.append(np.bincount(theirs.class_id[~theirs.crowd], minlength=len(classes)))
        present_small.append(small.sum())
    if not np.any(present):
        raise EdgeplantError(f"None of the {len(samples)} photos to score has an object of the model's classes.")
    columns = [np.concatenate(column) for column in zip(*rows, strict=True)]
    order = np.argsort(-columns[2], kind="stable")
    photos, class_id, confidence, matches, small = (column[order] for column in columns)
    return Judged(
        truth, found, photos, class_id, confidence, matches, small, np.array(present), np.array(present_small)
    )


def best_confidence(judged: Judged, otherwise: float) -> float:
    """The threshold with the best F1 over all objects: midway between the last box in and the first one out."""
    counted = judged.matches[:, 0] != IGNORED
    confidence, right = judged.confidence[counted], judged.matches[counted, 0] >= 0
    if not right.any():
        return otherwise
    f1 = 2 * right.cumsum() / (np.arange(1, len(right) + 1) + judged.present.sum())
    following = np.append(confidence[1:], confidence[-1] * 0.99)
    best = int(np.argmax(f1 * (following < confidence)))  # no threshold parts equal confidences
    return float(confidence[best] + following[best]) / 2


def score_objects(task: str, judged: Judged, classes: Sequence[str], confidence: float) -> Score:
    """Precision, recall and F1 pool all objects, at `confidence` and an IoU of 0.5. The mAPs rank every box given."""
    photos, outlined = len(judged.truth), judged.truth[0].rles is not None
    counted = judged.confidence >= confidence
    right, wrong = counted & (judged.matches[:, 0] >= 0), counted & (judged.matches[:, 0] == FALSE)
    hits, alarms, small_hits = (
        np.bincount(judged.photo[m], minlength=photos) for m in (right, wrong, right & judged.small)
    )
    objects = judged.present.sum(axis=1)
    ratios = {"precision": (hits, hits + alarms), "recall": (hits, objects), "f1": (2 * hits, hits + alarms + objects)}
    if judged.present_small.any():
        ratios["small_recall"] = small_hits, judged.present_small

    curves, seen = _coco_precisions(judged, len(classes), "segm" if outlined else "bbox"), judged.present.any(axis=0)
    metrics = {"map50": float(curves[0][:, seen].mean()), "map50_95": float(curves[..., seen].mean())}
    intervals = _map_intervals(judged, metrics)
    for name, counts in ratios.items():
        metrics[name] = float(_ratio(np.sum(counts, axis=1)))
        intervals[name] = bootstrap(np.stack(counts, axis=1), _ratio)
    if outlined:
        boxes = _coco_precisions(judged, len(classes), "bbox")[..., seen]
        metrics |= {"box_map50": float(boxes[0].mean()), "box_map50_95": float(boxes.mean())}

    def class_score(index: int) -> ClassScore:
        hit, alarm = (int((mask & (judged.class_id == index)).sum()) for mask in (right, wrong))
        there, curve = int(judged.present[:, index].sum()), curves[..., index]
        return ClassScore(
            classes[index],
            images=int(np.count_nonzero(judged.present[:, index])),
            right=hit,
            wrong=alarm,
            precision=hit / (hit + alarm) if hit + alarm else None,
            recall=hit / there if there else None,
            recall_interval=wilson(hit, there) if there else None,
            f1=2 * hit / (hit + alarm + there) if there else None,
            average_precision=float(curve[0].mean()) if there else None,
            objects=there,
            average_precision_50_95=float(curve.mean()) if there else None,
            precision_curve=curve[0].round(3).tolist() if there else None,
        )

    return Score(
        *(task, photos, metrics, intervals, "map50", 1 - metrics["map50_95"]),
        per_class=tuple(map(class_score, range(len(classes)))),
        confusion=None,
        loss_name="1 - mAP50-95",
        confidence=confidence,
        small_objects=int(judged.present_small.sum()),
    )


def _ratio(sums: np.ndarray) -> np.ndarray:
    return sums[..., 0] / np.maximum(sums[..., 1], 1)


def _coco_precisions(judged: Judged, classes: int, kind: str) -> np.ndarray:
    """(IOUS, 101 recalls, classes), with no limit on a photo's boxes, since a tiled one can hold thousands."""
    evaluation = COCOeval_faster(_coco(judged.truth, classes), _coco(judged.found, classes), kind)
    evaluation.print_function = lambda *_: None
    evaluation.params.areaRng, evaluation.params.areaRngLbl = [[0, 1e10]], ["all"]
    evaluation.params.maxDets = [max(1, *map(len, judged.found))]
    evaluation.evaluate()
    evaluation.accumulate()
    return np.asarray(evaluation.eval["precision"])[..., 0, -1]


def _coco(photos: Sequence[Objects], classes: int) -> COCO:
    images, annotations = [], list[dict[str, Any]]()
    for photo, each in enumerate(photos, 1):
        height, width = each.rles[0]["size"] if each.rles else (0, 0)
        images.append({"id": photo, "width": width, "height": height})
        columns = (each.xywh.tolist(), each.class_id.tolist(), each.confidence.tolist(), each.crowd.tolist())
        for index, (xywh, class_id, confidence, crowd) in enumerate(zip(*columns, strict=True)):
            place = {"id": len(annotations) + 1, "image_id": photo, "category_id": class_id + 1, "iscrowd": int(crowd)}
            mask = {"segmentation": each.rles[index]} if each.rles else {}
            annotations.append({**place, **mask, "bbox": xywh, "area": xywh[2] * xywh[3], "score": confidence})
    return COCO({"images": images, "annotations": annotations, "categories": [{"id": i + 1} for i in range(classes)]})


def _map_intervals(judged: Judged, metrics: dict[str, float]) -> dict[str, Interval]:
    """A bootstrap over photos. A resample has fewer distinct objects, which raises AP, so the spread is recentred."""
    maps, intervals = weighted_maps(judged, resample(np.ones(len(judged.truth), int))), {}
    for name, values in (("map50", maps[:, 0]), ("map50_95", maps.mean(axis=1))):
        intervals[name] = middle_95((values - np.median(values) + metrics[name]).clip(0, 1))
    return intervals


def weighted_maps(judged: Judged, weights: np.ndarray) -> np.ndarray:
    """(resamples, IOUS): COCO's mAP, where each row of `weights` says how often each photo counts."""
    present = weights.astype(float) @ judged.present
    by_photo = np.ascontiguousarray(weights.T, np.float32)
    sums = np.zeros((len(weights), len(IOUS)))
    for index in np.flatnonzero(judged.present.any(axis=0)):
        ours = judged.class_id == index
        matches, photo = judged.matches[ours], judged.photo[ours]
        # Only boxes that are right or ignored somewhere need a row. Of the many others, running totals will do.
        marked = np.flatnonzero((matches != FALSE).any(axis=1))
        if not len(marked):
            continue
        between = np.split(photo[: marked[-1] + 1], marked[:-1] + 1)
        ranked = np.cumsum([by_photo[photos].sum(axis=0) for photos in between], axis=0)
        matches, counts = matches[marked], by_photo[photo[marked]]
        for level in range(len(IOUS)):
            right = matches[:, level] >= 0
            hits = counts[right].cumsum(axis=0, dtype=float)
            ignored = (counts * (matches[:, level, None] == IGNORED)).cumsum(axis=0)
            precision = np.maximum.accumulate((hits / np.maximum((ranked - ignored)[right], 1))[::-1])[::-1]
            reached = np.searchsorted(RECALLS, hits / np.maximum(present[:, index], 1), side="right")
            sums[:, level] += (precision * np.diff(reached, axis=0, prepend=0)).sum(axis=0) / len(RECALLS)
    return sums / np.maximum((present > 0).sum(axis=1, keepdims=True), 1)
