"""The lesions that a finder sees on labelled leaves, from which a vote's classifier can learn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgeplant.data.dataset import Dataset, Sample, Shape, Skipped
from edgeplant.data.load import log_skipped
from edgeplant.runtime.bundle import as_scored
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.runtime.products import LABELS, Product
from edgeplant.runtime.progress import track
from edgeplant.runtime.results import Result
from edgeplant.runtime.vote import Vote, is_healthy
from edgeplant.tasks.lesion_vote.datasets import as_leaves

_PATCHES_ACROSS = 8  # a clean leaf's patch is this small a part of the photo's shorter side


def with_found_lesions(dataset: Dataset, finder: Path) -> Dataset:
    """The leaves with a box for each lesion that would vote, named as its leaf is.

    A healthy leaf with no such lesion gets one box of clean tissue, so that the classifier has a healthy class.
    """
    bundle = as_scored(finder)
    if bundle.manifest.produces <= LABELS or Product.VOTES in bundle.manifest.produces:
        raise EdgeplantError(
            f"{finder} is for {bundle.manifest.task}. --finder takes a bundle for detect, instances or segment."
        )
    leaves = as_leaves(dataset)
    results = bundle.predict_each((sample.path for sample in leaves.samples), check_quality=False)
    samples = []
    unreadable = []
    for sample, result in track(zip(leaves.samples, results, strict=True), "Finding lesions", len(leaves.samples)):
        if isinstance(result, PhotoError):
            unreadable.append(Skipped(sample.name, result.reason))
            continue
        (label,) = sample.labels
        boxes = Vote().lesions(result, bundle.model.preprocess, sample.size_wh).xyxy.tolist()
        if not boxes and is_healthy(label):
            boxes = [_clean_patch(sample, result)]
        samples.append(replace(sample, shapes=tuple(Shape(label, tuple(xyxy)) for xyxy in boxes), mask=None))
    log_skipped(unreadable)
    return replace(leaves, kind="shapes", samples=tuple(samples), folders=(*leaves.inputs, finder)).without(unreadable)


def _clean_patch(sample: Sample, found: Result) -> Sequence[float]:
    """A square at the middle of the largest leaf that a segmenter saw, or else of the photo."""
    left, top = 0, 0
    width, height = sample.size_wh
    if found.segments is not None:
        for leaf in found.segments.regions(found.segments.rule.leaf, most=1):
            left, top = leaf.corner_xy
            width, height = leaf.size_wh
    x = left + width / 2
    y = top + height / 2
    half = min(sample.size_wh) / _PATCHES_ACROSS / 2
    return x - half, y - half, x + half, y + half
