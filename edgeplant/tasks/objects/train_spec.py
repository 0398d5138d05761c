"""Batches for finding objects: a photo's windows, each with what lies in it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from edgeplant.data.dataset import Dataset, Sample
from edgeplant.data.objects import object_mask
from edgeplant.runtime.masks import Mask
from edgeplant.runtime.preprocess import PADDING, Preprocess, Window
from edgeplant.runtime.progress import track
from edgeplant.store.model_settings import TrainSettings
from edgeplant.tasks.base import Pixels
from edgeplant.tasks.objects.mosaic import LEAST_VISIBLE, Example, with_mosaics
from edgeplant.training.augment import Steps, check_steps, pipeline, steps_for
from edgeplant.training.loop import Batch, TrainSpec, oversampled
from edgeplant.training.step import Targets

EMPTY_TILES = 0.25  # in an epoch, for each tile that has an object
_FEWEST_EMPTY_TILES = 2
_MOSAIC_STREAM = 1  # keeps its random numbers apart from those of the other steps, which come from the same seed
# The zoom and shift crop. Rotation is slight, since the box around a turned object is only a guess.
_AFFINE = {"scale": (0.8, 1.25), "keep_ratio": True, "translate_percent": (-0.1, 0.1), "rotate": (-10, 10)}
DEFAULT_AUGMENTATIONS: Steps = [
    {"HorizontalFlip": {}},
    {"VerticalFlip": {"p": 0.25}},
    {"Affine": {**_AFFINE, "rotate_method": "ellipse", "fill": PADDING, "p": 0.7}},
    {"RandomBrightnessContrast": {"brightness_limit": 0.15, "contrast_limit": 0.15}},
]
_BOXES = {"format": "albumentations", "clip": True, "filter_invalid_bboxes": True, "min_visibility": LEAST_VISIBLE}


@dataclass(frozen=True)
class View:
    """One window of a photo, with the objects that it shows."""

    sample: Sample
    window: int
    class_id: np.ndarray
    taught: np.ndarray  # (n, classes): a teacher's logits for each object, or (n, 0) without one
    xyxy: np.ndarray  # as shares of the input's sides
    owners_png: np.ndarray | None  # each pixel's object, counted from 1; packed, it takes a few kilobytes


def own_loss(network: Any, pixels: Tensor, *targets: Tensor) -> Tensor:
    """The loss of a `Finder`, which brings its own."""
    return network.loss(pixels, *targets)


def make_train_spec(
    dataset: Dataset,
    pixels: Pixels,
    preprocess: Preprocess,
    settings: TrainSettings,
    outlined: bool,
    taught: Mapping[Sample, np.ndarray] | None = None,
) -> TrainSpec:
    """`taught` has a teacher's logits for the shapes of each train photo."""
    steps = steps_for(settings, DEFAULT_AUGMENTATIONS)
    check_steps(steps, preprocess.size_wh, "mask" if outlined else "bboxes")
    train = track(dataset.split("train"), "Placing labels", len(dataset.split("train")))
    views = [view for sample in train for view in _views(sample, dataset.classes, preprocess, outlined, taught)]
    truth = np.array([np.isin(np.arange(len(dataset.classes)), view.class_id) for view in views])

    def draw(rng: np.random.Generator) -> np.ndarray:
        return np.concatenate([one_pass(rng) for _ in range(settings.passes)])

    def one_pass(rng: np.random.Generator) -> np.ndarray:
        chosen = np.arange(len(views))
        if preprocess.tile_wh:  # most tiles are empty, so each epoch takes a few others of those
            busy = np.flatnonzero(truth.any(axis=1))
            empty = np.flatnonzero(~truth.any(axis=1))
            wanted = max(_FEWEST_EMPTY_TILES, math.ceil(EMPTY_TILES * len(busy)))
            chosen = np.concatenate([busy, rng.permutation(empty)[:wanted]])
        if settings.imbalance == "oversample":
            return chosen[oversampled(truth[chosen], rng)]
        return rng.permutation(chosen)

    def batch(indices: np.ndarray, seed: int) -> Batch:
        transform = pipeline(steps, seed, None if outlined else _BOXES)
        make_example = _outlined_example if outlined else _boxed_example
        examples = [make_example(views[i], pixels(views[i].sample)[views[i].window], transform) for i in indices]
        if settings.augment:
            examples = with_mosaics(examples, settings.mosaic, np.random.default_rng([seed, _MOSAIC_STREAM]))
        images, objects, owners = zip(*examples, strict=True)
        return torch.from_numpy(np.stack(images)), _targets(objects, owners if outlined else None)

    return TrainSpec(draw, batch, own_loss)


def made_up_targets(photos: int, size_wh: tuple[int, int], outlined: bool) -> Targets:
    """Targets of three objects to a photo, for timing a training step."""
    objects = np.array([[0, *np.multiply((x, x, x + 0.2, x + 0.2), size_wh * 2)] for x in (0.1, 0.4, 0.7)])
    owners = np.zeros(size_wh[::-1], np.uint16)
    for number, (left, top, right, bottom) in enumerate(objects[:, 1:].astype(int), 1):
        owners[top:bottom, left:right] = number
    return _targets([objects] * photos, [owners] * photos if outlined else None)


def _views(
    sample: Sample,
    classes: Sequence[str],
    preprocess: Preprocess,
    outlined: bool,
    taught: Mapping[Sample, np.ndarray] | None,
) -> Iterator[View]:
    order = [index for index, shape in enumerate(sample.shapes) if not shape.crowd]
    order.sort(key=lambda index: -_areas(np.array(sample.shapes[index].xyxy)))  # small ones are painted over large ones
    shapes = [sample.shapes[index] for index in order]
    logits = taught[sample][order] if taught else np.zeros((len(order), 0))
    class_id = np.array([classes.index(shape.label) for shape in shapes], int)
    xyxy = np.array([shape.xyxy for shape in shapes]).reshape(-1, 4)
    masks = [object_mask(shape, sample.size_wh) for shape in shapes] if outlined else []
    for number, window in enumerate(preprocess.layout(sample.size_wh).windows):
        inside = window.clip(xyxy)
        kept = np.flatnonzero(_areas(inside) > LEAST_VISIBLE * np.minimum(_areas(xyxy), _areas(np.array(window.xyxy))))
        owners_png = None
        if outlined:
            owners = _paint([masks[index] for index in kept], window, preprocess.size_wh)
            _, owners_png = cv2.imencode(".png", owners)
        shares = window.to_input(inside[kept]) / (preprocess.size_wh * 2)
        yield View(sample, number, class_id[kept], logits[kept], shares, owners_png)


def _paint(masks: Sequence[Mask], window: Window, input_wh: tuple[int, int]) -> np.ndarray:
    """Give each input pixel the number, from 1, of the object that lies under its centre."""
    owners = np.zeros(input_wh[::-1], np.uint16)
    shown = owners[window.corner_xy[1] :, window.corner_xy[0] :]
    # The photo's column and row under each of the window's.
    xs = ((np.arange(window.size_wh[0]) + 0.5) / window.scale[0]).astype(int) + window.xyxy[0]
    ys = ((np.arange(window.size_wh[1]) + 0.5) / window.scale[1]).astype(int) + window.xyxy[1]
    for number, mask in enumerate(masks, start=1):
        x, y = mask.corner_xy
        width, height = mask.size_wh
        columns = slice(*np.searchsorted(xs, (x, x + width)))
        rows = slice(*np.searchsorted(ys, (y, y + height)))
        inside = mask.patch()[np.ix_(ys[rows] - y, xs[columns] - x)]
        shown[rows, columns][inside] = number
    return owners


def _boxed_example(view: View, image: np.ndarray, transform: Any) -> Example:
    size_wh = image.shape[1::-1]
    numbered = np.column_stack([view.xyxy, np.arange(len(view.xyxy))]).astype(np.float32)
    changed = transform(image=image.copy(), bboxes=numbered)
    rows = np.reshape(changed["bboxes"], (-1, 5))
    objects = _objects(view, rows[:, 4].astype(int), rows[:, :4] * (size_wh * 2))
    has_area = (objects[:, 3:5] > objects[:, 1:3]).all(axis=1)
    return Example(cv2.resize(changed["image"], size_wh), objects[has_area], owners=None)


def _outlined_example(view: View, image: np.ndarray, transform: Any) -> Example:
    from scipy.ndimage import find_objects

    assert view.owners_png is not None
    size_wh = image.shape[1::-1]
    changed = transform(image=image.copy(), mask=cv2.imdecode(view.owners_png, cv2.IMREAD_UNCHANGED))
    owners = cv2.resize(changed["mask"], size_wh, interpolation=cv2.INTER_NEAREST_EXACT)
    # Boxes come from the masks, so they stay tight however those were turned.
    spans = {index: span for index, span in enumerate(find_objects(owners, len(view.class_id))) if span}
    xyxy = np.array([[x.start, y.start, x.stop, y.stop] for y, x in spans.values()]).reshape(-1, 4)
    objects = _objects(view, np.array(list(spans), int), xyxy)
    renumbered = np.zeros(2**16, np.uint16)
    renumbered[[index + 1 for index in spans]] = np.arange(1, len(spans) + 1)
    return Example(cv2.resize(changed["image"], size_wh), objects, renumbered[owners])


def _objects(view: View, kept: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
    return np.column_stack([view.class_id[kept], xyxy, view.taught[kept]])


def _targets(objects: Sequence[np.ndarray], owners: Sequence[np.ndarray] | None) -> Targets:
    """Stack a batch's targets as `Finder.loss` takes them."""
    padded = np.full((len(objects), max(1, *map(len, objects)), objects[0].shape[1]), -1, np.float32)
    for rows, own in zip(padded, objects, strict=True):
        rows[: len(own)] = own
    if owners is None:
        return (torch.from_numpy(padded),)
    return torch.from_numpy(padded), torch.from_numpy(np.stack(owners).astype(np.int32))


def _areas(xyxy: np.ndarray) -> Any:
    return (xyxy[..., 2:] - xyxy[..., :2]).prod(axis=-1)
