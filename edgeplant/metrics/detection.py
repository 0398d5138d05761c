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
from edgeplant.metrics.matching import FALSE, IGNORED, IOUS, Objects, confusions, found_objects, match, true_objects
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.products import Product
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
    """Match each photo's found objects with its true ones."""
    classes = results[0].classes
    truth = []
    found = []
    matches = []
    takes_small = []
    present = []
    present_small = []
    for result, sample in zip(results, samples, strict=True):
        assert result.boxes is not None
        theirs = true_objects(sample, classes, outlined=Product.INSTANCE_MASKS in result.produces)
        ours = found_objects(result.boxes, sample.size_wh)
        small = (theirs.xywh[:, 2:].prod(axis=1) < (SMALL_SHARE * max(sample.size_wh)) ** 2) & ~theirs.crowd
        matched = match(ours, theirs)
        truth.append(theirs)
        found.append(ours)
        matches.append(matched)
        takes_small.append(np.isin(matched[:, 0], np.flatnonzero(small)))
        present.append(np.bincount(theirs.class_id[~theirs.crowd], minlength=len(classes)))
        present_small.append(small.sum())
    if not np.any(present):
        raise EdgeplantError(f"None of the {len(samples)} photos to score has an object of the model's classes.")

    confidence = np.concatenate([objects.confidence for objects in found])
    order = np.argsort(-confidence, kind="stable")
    return Judged(
        truth=truth,
        found=found,
        photo=np.repeat(np.arange(len(found)), [len(objects) for objects in found])[order],
        class_id=np.concatenate([objects.class_id for objects in found])[order],
        confidence=confidence[order],
        matches=np.concatenate(matches)[order],
        small=np.concatenate(takes_small)[order],
        present=np.array(present),
        present_small=np.array(present_small),
    )


def best_confidence(judged: Judged, otherwise: float) -> float:
    """The threshold with the best F1 over all objects: midway between the last box in and the first one out."""
    thresholds, f1 = _f1_curve(judged)
    return float(thresholds[f1.argmax()]) if f1.any() else otherwise


def best_f1(judged: Judged) -> float:
    """The F1 over all objects at `best_confidence`."""
    return float(_f1_curve(judged)[1].max(initial=0))


def _f1_curve(judged: Judged) -> tuple[np.ndarray, np.ndarray]:
    """The threshold just below each box, and the F1 there."""
    counted = judged.matches[:, 0] != IGNORED
    confidence = judged.confidence[counted]
    right = judged.matches[counted, 0] >= 0
    f1 = 2 * right.cumsum() / (np.arange(1, len(right) + 1) + judged.present.sum())
    following = np.append(confidence[1:], confidence[-1:] * 0.99)
    return (confidence + following) / 2, np.where(following < confidence, f1, 0)  # no threshold parts equal confidences


def score_objects(task: str, judged: Judged, classes: Sequence[str], confidence: float) -> Score:
    """Score objects. Precision, recall and F1 pool them, at `confidence` and an IoU of 0.5. mAP ranks every box."""
    photos = len(judged.truth)
    outlined = judged.truth[0].rles is not None
    counted = judged.confidence >= confidence
    right = counted & (judged.matches[:, 0] >= 0)
    wrong = counted & (judged.matches[:, 0] == FALSE)

    # Each photo's part of the numerator and of the denominator of each ratio.
    hits = np.bincount(judged.photo[right], minlength=photos)
    alarms = np.bincount(judged.photo[wrong], minlength=photos)
    objects = judged.present.sum(axis=1)
    ratios = {"precision": (hits, hits + alarms), "recall": (hits, objects), "f1": (2 * hits, hits + alarms + objects)}
    if judged.present_small.any():
        small_hits = np.bincount(judged.photo[right & judged.small], minlength=photos)
        ratios["small_recall"] = small_hits, judged.present_small

    curves = _coco_precisions(judged, len(classes), "segm" if outlined else "bbox")
    seen = judged.present.any(axis=0)
    metrics = {"map50": float(curves[0][:, seen].mean()), "map50_95": float(curves[..., seen].mean())}
    intervals = _map_intervals(judged, metrics)
    for name, counts in ratios.items():
        metrics[name] = float(_ratio(np.sum(counts, axis=1)))
        intervals[name] = _ratio_interval(*counts)
    if outlined:
        box_curves = _coco_precisions(judged, len(classes), "bbox")[..., seen]
        metrics["box_map50"] = float(box_curves[0].mean())
        metrics["box_map50_95"] = float(box_curves.mean())

    per_class = tuple(
        _class_score(
            name,
            hits=int((right & (judged.class_id == index)).sum()),
            alarms=int((wrong & (judged.class_id == index)).sum()),
            present=judged.present[:, index],
            curves=curves[..., index],
        )
        for index, name in enumerate(classes)
    )
    return Score(
        task=task,
        images=photos,
        metrics=metrics,
        intervals=intervals,
        main_metric="map50",
        loss=1 - metrics["map50_95"],
        per_class=per_class,
        confusion=_confusion(judged, len(classes), confidence).tolist(),
        loss_name="1 - mAP50-95",
        confidence=confidence,
        small_objects=int(judged.present_small.sum()),
    )


def _class_score(name: str, hits: int, alarms: int, present: np.ndarray, curves: np.ndarray) -> ClassScore:
    """One class's score, from its true objects in each photo and its precision `curves`, (IOUS, RECALLS)."""
    objects = int(present.sum())
    return ClassScore(
        name,
        images=int(np.count_nonzero(present)),
        right=hits,
        wrong=alarms,
        precision=hits / (hits + alarms) if hits + alarms else None,
        recall=hits / objects if objects else None,
        recall_interval=wilson(hits, objects) if objects else None,
        f1=2 * hits / (hits + alarms + objects) if objects else None,
        average_precision=float(curves[0].mean()) if objects else None,
        objects=objects,
        average_precision_50_95=float(curves.mean()) if objects else None,
        precision_curve=curves[0].round(3).tolist() if objects else None,
    )


def _confusion(judged: Judged, classes: int, confidence: float) -> np.ndarray:
    confident = (found.take(np.flatnonzero(found.confidence >= confidence)) for found in judged.found)
    return np.sum([confusions(*pair, classes) for pair in zip(confident, judged.truth, strict=True)], axis=0)


def _ratio_interval(parts: np.ndarray, wholes: np.ndarray) -> Interval:
    """A bootstrap over photos. With none right or all, its resamples are all alike, and Wilson's interval serves."""
    part, whole = int(parts.sum()), int(wholes.sum())
    if not whole:
        return 0.0, 1.0
    if part in (0, whole):
        return wilson(part, whole)
    return bootstrap(np.stack([parts, wholes], axis=1), _ratio)


def _ratio(sums: np.ndarray) -> np.ndarray:
    return sums[..., 0] / np.maximum(sums[..., 1], 1)


def _coco_precisions(judged: Judged, classes: int, kind: str) -> np.ndarray:
    """COCO's precisions, (IOUS, RECALLS, classes), with no limit on boxes, since a tiled photo can hold thousands."""
    evaluation = COCOeval_faster(_coco(judged.truth, classes), _coco(judged.found, classes), kind)
    evaluation.print_function = lambda *_: None
    evaluation.params.areaRng = [[0, 1e10]]
    evaluation.params.areaRngLbl = ["all"]
    evaluation.params.maxDets = [max(1, *map(len, judged.found))]
    evaluation.evaluate()
    evaluation.accumulate()
    return np.asarray(evaluation.eval["precision"])[..., 0, -1]


def _coco(photos: Sequence[Objects], classes: int) -> COCO:
    """The photos' objects as a COCO dataset, whose ids count from 1."""
    images = []
    annotations: list[dict[str, Any]] = []
    for photo, objects in enumerate(photos, start=1):
        height, width = objects.rles[0]["size"] if objects.rles else (0, 0)
        images.append({"id": photo, "width": width, "height": height})
        rows = zip(
            objects.xywh.tolist(),
            objects.class_id.tolist(),
            objects.confidence.tolist(),
            objects.crowd.tolist(),
            strict=True,
        )
        for index, (xywh, class_id, confidence, crowd) in enumerate(rows):
            annotation = {
                "id": len(annotations) + 1,
                "image_id": photo,
                "category_id": class_id + 1,
                "iscrowd": int(crowd),
                "bbox": xywh,
                "area": xywh[2] * xywh[3],
                "score": confidence,
            }
            if objects.rles:
                annotation["segmentation"] = objects.rles[index]
            annotations.append(annotation)
    categories = [{"id": index + 1} for index in range(classes)]
    return COCO({"images": images, "annotations": annotations, "categories": categories})


def _map_intervals(judged: Judged, metrics: dict[str, float]) -> dict[str, Interval]:
    """Bootstrap the mAPs over photos. A resample has fewer distinct objects, which raises AP, so it is recentred."""
    maps = weighted_maps(judged, resample(np.ones(len(judged.truth), int)))
    intervals = {}
    for name, values in (("map50", maps[:, 0]), ("map50_95", maps.mean(axis=1))):
        intervals[name] = middle_95((values - np.median(values) + metrics[name]).clip(0, 1))
        if metrics[name] in (0, 1):  # as for the share of the objects that is found
            objects = int(judged.present.sum())
            intervals[name] = wilson(round(metrics[name] * objects), objects)
    return intervals


def weighted_f1(judged: Judged, confidence: float, weights: np.ndarray) -> np.ndarray:
    """The F1 at a confidence, (resamples,), where each row of `weights` says how often each photo counts."""
    counted = (judged.confidence >= confidence) & (judged.matches[:, 0] != IGNORED)
    photos = len(judged.truth)
    hits = np.bincount(judged.photo[counted & (judged.matches[:, 0] >= 0)], minlength=photos)
    claims = np.bincount(judged.photo[counted], minlength=photos)
    return _ratio(weights @ np.stack([2 * hits, claims + judged.present.sum(axis=1)], axis=1))


def weighted_maps(judged: Judged, weights: np.ndarray) -> np.ndarray:
    """COCO's mAP, (resamples, IOUS), where each row of `weights` says how often each photo counts."""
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
        matches = matches[marked]
        counts = by_photo[photo[marked]]
        for level in range(len(IOUS)):
            right = matches[:, level] >= 0
            hits = counts[right].cumsum(axis=0, dtype=float)
            ignored = np.where(matches[:, level, None] == IGNORED, counts, 0).cumsum(axis=0)
            precision = hits / np.maximum((ranked - ignored)[right], 1)
            precision = np.maximum.accumulate(precision[::-1])[::-1]  # the best at this recall or a higher one
            reached = np.searchsorted(RECALLS, hits / np.maximum(present[:, index], 1), side="right")
            sums[:, level] += (precision * np.diff(reached, axis=0, prepend=0)).sum(axis=0) / len(RECALLS)
    return sums / np.maximum((present > 0).sum(axis=1, keepdims=True), 1)
