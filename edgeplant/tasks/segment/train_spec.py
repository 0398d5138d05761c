"""A segmenter's batches and loss. Lesions cover little of a photo, so it learns from crops, most of them on one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgeplant.data.class_maps import class_map
from edgeplant.data.dataset import Dataset, Sample
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.progress import track
from edgeplant.runtime.segments import ClassMap
from edgeplant.store.model_settings import TrainSettings
from edgeplant.tasks.base import Pixels
from edgeplant.training.augment import check_steps, flips_and_light, pipeline, steps_for
from edgeplant.training.loop import Batch, TrainSpec
from edgeplant.training.step import Targets, crops_of

IGNORE = 255  # the class of the padding, and of what is not known


@dataclass(frozen=True)
class View:
    """One window of a photo, with the class of each of its pixels."""

    sample: Sample
    window: int
    truth: ClassMap  # at the input's size


def make_train_spec(dataset: Dataset, pixels: Pixels, preprocess: Preprocess, settings: TrainSettings) -> TrainSpec:
    train = track(dataset.split("train"), "Placing labels", len(dataset.split("train")))
    views = [view for sample in train for view in _views(sample, dataset.classes, preprocess)]
    return spec_of_views(views, len(dataset.classes), pixels, preprocess, settings)


def spec_of_views(
    views: Sequence[View], classes: int, pixels: Pixels, preprocess: Preprocess, settings: TrainSettings
) -> TrainSpec:
    """Train on crops of these views. Each index that is drawn names a view, and the class to place a crop on."""
    crop_wh, crops = crops_of(settings, preprocess.size_wh)
    steps = steps_for(settings, flips_and_light(crop_wh))
    check_steps(steps, crop_wh, "mask")
    areas = np.array([view.truth.areas(IGNORE + 1)[:classes] for view in views], float)
    # The chance that a crop is placed on each class of each view.
    chances = areas
    if settings.imbalance == "oversample":  # a class's share falls with the root of its area
        shown = areas > 0
        chances = shown / np.maximum(shown.sum(axis=0) * np.sqrt(areas.sum(axis=0)), 1)

    def draw(rng: np.random.Generator) -> np.ndarray:
        return rng.choice(chances.size, max(2, round(crops * len(views))), p=chances.ravel() / chances.sum())

    def batch(indices: np.ndarray, seed: int) -> Batch:
        transform = pipeline(steps, seed)
        rng = np.random.default_rng([seed, 1])
        images = []
        masks = []
        for index, class_id in zip(*np.divmod(indices, classes), strict=True):
            view = views[index]
            part = _crop_on(view.truth, class_id, crop_wh, rng)
            changed = transform(image=pixels(view.sample)[view.window][part].copy(), mask=view.truth.pixels()[part])
            images.append(cv2.resize(changed["image"], crop_wh))
            masks.append(cv2.resize(changed["mask"], crop_wh, interpolation=cv2.INTER_NEAREST_EXACT))
        return torch.from_numpy(np.stack(images)), (torch.from_numpy(np.stack(masks)),)

    return TrainSpec(draw, batch, pixel_loss)


def pixel_loss(network: nn.Module, pixels: Tensor, truth: Tensor) -> Tensor:
    """Cross-entropy, and a soft Dice over the batch that weighs classes alike. `truth` is (batch, height, width)."""
    # Enlarged as the runtime does it.
    logits = functional.interpolate(network(pixels).float().contiguous(), truth.shape[1:], mode="bilinear")
    logs = logits.log_softmax(dim=1)
    known = (truth != IGNORE)[:, None]
    true = (truth[:, None] == torch.arange(logits.shape[1], device=truth.device)[:, None, None]).float()
    predicted = logs.exp() * known
    all_pixels = (0, 2, 3)
    dice = (2 * (predicted * true).sum(all_pixels) + 1) / (predicted.sum(all_pixels) + true.sum(all_pixels) + 1)
    cross_entropy = -(logs * true).sum() / known.sum().clamp(min=1)
    return cross_entropy + 1 - dice.mean()


def made_up_targets(photos: int, size_wh: tuple[int, int]) -> Targets:
    """Random classes for every pixel, for timing a training step."""
    return (torch.randint(2, (photos, size_wh[1], size_wh[0]), dtype=torch.uint8),)


def _views(sample: Sample, classes: tuple[str, ...], preprocess: Preprocess) -> Iterator[View]:
    whole = class_map(sample, classes).resized(sample.size_wh).pixels()
    for number, window in enumerate(preprocess.layout(sample.size_wh).windows):
        left, top, right, bottom = window.xyxy
        x, y = window.corner_xy
        width, height = window.size_wh
        truth = np.full(preprocess.size_wh[::-1], IGNORE, np.uint8)
        shown = cv2.resize(whole[top:bottom, left:right], window.size_wh, interpolation=cv2.INTER_NEAREST_EXACT)
        truth[y : y + height, x : x + width] = shown
        yield View(sample, number, ClassMap.of(truth))


def _crop_on(truth: ClassMap, class_id: int, crop_wh: tuple[int, int], rng: np.random.Generator) -> tuple[slice, slice]:
    """The rows and columns of a crop that has a random pixel of the class at a random place."""
    counted = np.cumsum(truth.lengths() * (truth.class_id == class_id))
    nth = rng.integers(counted[-1])
    run = np.searchsorted(counted, nth, side="right")
    y, x = divmod(truth.ends[run] - (counted[run] - nth), truth.size_wh[0])
    left, top = np.clip((x, y) - rng.integers(crop_wh), 0, np.subtract(truth.size_wh, crop_wh))
    return slice(top, top + crop_wh[1]), slice(left, left + crop_wh[0])
