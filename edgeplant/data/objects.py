"""View a dataset as objects to find: boxes, with or without outlines."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from edgeplant.data.dataset import BACKGROUND, Dataset, Sample, Shape, Skipped
from edgeplant.data.load import log_skipped
from edgeplant.data.masks import class_mask, decode_rle_columns, instances, patch_shape, shape_mask, warn_of_rectangles
from edgeplant.data.names import normalize_name
from edgeplant.data.outlines import clipped_box, pixel_box
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.runtime.masks import Mask
from edgeplant.runtime.progress import track
from edgeplant.runtime.vote import LEAF

log = logging.getLogger("edgeplant")


def as_objects(dataset: Dataset, outlined: bool, leaves: bool = False, whole_leaves: bool = False) -> Dataset:
    """Return the dataset as shapes that lie within their photos. With `outlined`, a bare box is an error.

    In a mask, each connected region of a lesion is one shape. With `leaves`, so is each region of a leaf. With
    `whole_leaves`, each leaf is one shape together with its lesions, which may cut its own pixels into many regions.
    """
    if dataset.kind == "labels":
        raise EdgeplantError(
            f"{dataset.root} labels whole photos, and this task needs {'polygons or masks' if outlined else 'boxes'}. "
            "Use --task classify, or mark the lesions."
        )
    if dataset.kind == "masks":
        dataset = _regions_of_masks(dataset, leaves, whole_leaves)
    samples = []
    lost = []
    for sample in dataset.samples:
        clipped = [replace(shape, xyxy=clipped_box(shape.xyxy, sample.size_wh)) for shape in sample.shapes]
        shapes = tuple(shape for shape in clipped if shape.xyxy[2] > shape.xyxy[0] and shape.xyxy[3] > shape.xyxy[1])
        lost += [sample.name] * (len(clipped) - len(shapes))
        bare = next((shape for shape in shapes if not shape.has_outline), None)
        if outlined and bare is not None:
            raise EdgeplantError(
                f"In {sample.name}, a {bare.label!r} is marked only by a rectangle, which as a mask would take in "
                "healthy tissue. Draw its outline, or use --task detect."
            )
        samples.append(_with_shapes(sample, shapes))
    if outlined:
        warn_of_rectangles(samples)
    if lost:
        log.warning("%d shapes have no area inside their photo, such as one in %s; left out.", len(lost), lost[0])
    return replace(dataset, samples=tuple(samples), multi_label=True)


def object_mask(shape: Shape, size_wh: tuple[int, int]) -> Mask:
    """Return the pixels of a shape that has an outline."""
    left, top, right, bottom = pixel_box(shape.xyxy, size_wh)
    if shape.rle is not None:
        return Mask.of(decode_rle_columns(shape.rle, size_wh, left, right)[top:bottom], (left, top))
    moved = replace(shape, polygons=tuple(polygon - np.array([left, top]) for polygon in shape.polygons))
    return Mask.of(shape_mask(moved, (max(1, right - left), max(1, bottom - top))), (left, top))


def _regions_of_masks(dataset: Dataset, leaves: bool, whole_leaves: bool) -> Dataset:
    named = [name for name in dataset.classes if name != BACKGROUND]
    classes = tuple(name for name in named if leaves or whole_leaves or normalize_name(name) != LEAF)
    if not classes:  # the leaves are all that there is to find
        classes = tuple(named)
    if len(classes) < len(named):
        log.info("The masks' leaf is no lesion, so it is no object. To find leaves too, rename it with --label-map.")
    samples = []
    skipped = []
    for sample in track(dataset.samples, "Reading masks", len(dataset.samples)):
        try:
            if sample.mask is None:  # it was added later, with shapes
                shapes = tuple(shape for shape in sample.shapes if shape.label in classes)
            elif whole_leaves:
                shapes = _lesions_and_whole_leaves(sample, dataset.classes)
            else:
                shapes = instances(sample, classes)
            samples.append(_with_shapes(replace(sample, mask=None), shapes))
        except PhotoError as error:
            skipped.append(Skipped(sample.name, f"its mask cannot be read: {error.reason}"))
    log_skipped(skipped)
    return replace(dataset, kind="shapes", classes=classes, samples=tuple(samples)).without(skipped)


def _lesions_and_whole_leaves(sample: Sample, classes: Sequence[str]) -> tuple[Shape, ...]:
    leaf = next((name for name in classes if normalize_name(name) == LEAF), None)
    shapes = list(instances(sample, [name for name in classes if name != leaf]))
    if leaf is not None:
        indices = class_mask(sample, classes)
        _, regions, stats, _ = cv2.connectedComponentsWithStats((indices > 0).astype(np.uint8), connectivity=8)
        for region in np.unique(regions[indices == classes.index(leaf)]).tolist():
            x, y, width, height, _ = stats[region].tolist()
            shapes.append(patch_shape(leaf, regions[y : y + height, x : x + width] == region, (x, y), sample.size_wh))
    return tuple(shapes)


def _with_shapes(sample: Sample, shapes: tuple[Shape, ...]) -> Sample:
    return replace(sample, shapes=shapes, labels=tuple(sorted({shape.label for shape in shapes})))
