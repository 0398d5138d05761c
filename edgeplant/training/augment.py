"""albumentations pipelines, from a recipe's list of steps."""

from __future__ import annotations

import random
import warnings
from collections.abc import Sequence
from typing import Any

import albumentations
import cv2
import numpy as np

from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.store.model_settings import TrainSettings
from edgeplant.training.field_effects import EFFECTS, Step, field_steps

Steps = Sequence[Step]
_BASES = (albumentations.BasicTransform, albumentations.BaseCompose)
_LIBRARY_TRANSFORMS = {
    name: kind for name, kind in vars(albumentations).items() if isinstance(kind, type) and issubclass(kind, _BASES)
}
_TRANSFORMS = _LIBRARY_TRANSFORMS | EFFECTS
_FULL_HSV_JITTER = {"hue_shift_limit": 9, "sat_shift_limit": 64, "val_shift_limit": 64}  # in OpenCV's 8-bit units


def flips_and_light(size_wh: tuple[int, int]) -> Steps:
    """Return the default steps. A leaf has no upright, and its light varies. Hue stays, since it tells diseases apart.

    Nothing here resamples: at a small input size that blurs the texture that val photos keep, and costs accuracy.
    """
    light = {"RandomBrightnessContrast": {"brightness_limit": 0.1, "contrast_limit": 0.1, "p": 0.3}}
    width, height = size_wh
    if width == height:
        return [{"D4": {}}, light]
    return [{"HorizontalFlip": {}}, {"VerticalFlip": {}}, light]


def steps_for(settings: TrainSettings, default: Steps, whole_photos: bool = False) -> Steps:
    """Return the recipe's own steps or else the preset's, which `augment_strength` scales, and then any HSV jitter."""
    if not settings.augment:
        return []
    if settings.augment_preset == "field":
        if settings.augmentations is not None:
            raise EdgeplantError("train.augmentations replaces every preset. Leave it out, or --augment-preset.")
        default = field_steps(default, whole_photos)
    if settings.augmentations is None:
        steps = _scaled_steps(default, settings.augment_strength)
    else:
        steps = list(settings.augmentations)
    if settings.hsv_jitter:
        limits = {key: full * settings.hsv_jitter for key, full in _FULL_HSV_JITTER.items()}
        steps.append({"HueSaturationValue": {**limits, "p": 0.8}})
    return steps


def _scaled_steps(steps: Steps, strength: float) -> list[Step]:
    return [
        {name: {key: _scaled_argument(key, value, strength) for key, value in arguments.items()}}
        for step in steps
        for name, arguments in step.items()
    ]


def _scaled_argument(key: str, value: Any, strength: float) -> Any:
    if key == "scale":
        return tuple(end**strength for end in value)
    if key in ("translate_percent", "rotate"):
        return tuple(end * strength for end in value)
    if key.endswith("_limit") and key != "blur_limit":  # that one is a kernel's size
        return value * strength
    return value


def augment(steps: Steps, images: Sequence[np.ndarray], seed: int) -> np.ndarray:
    """Augment model inputs, each (height, width, 3) uint8 RGB, into one batch of that same size."""
    if not steps:
        return np.stack(images)
    transform = pipeline(steps, seed)
    height, width = images[0].shape[:2]
    return np.stack([cv2.resize(transform(image=image.copy())["image"], (width, height)) for image in images])


def pipeline(steps: Steps, seed: int, boxes: dict[str, Any] | None = None) -> albumentations.Compose:
    """Build the pipeline for one batch. Each has its own seed, so batches can be made in any order, on any thread."""
    transforms = _transforms(steps)
    if boxes:  # NoOp takes boxes, so that albumentations does not warn where no step moves them
        transforms.append(albumentations.NoOp())
    composed = albumentations.Compose(transforms, bbox_params=boxes)
    # One stream for all steps. Compose's own `seed` gives each the same numbers, so two flips would always coincide.
    composed.set_random_state(np.random.default_rng(seed), random.Random(seed))
    return composed


def check_steps(steps: Steps, size_wh: tuple[int, int], moving: str | None = None) -> None:
    """Try every step on a photo of the input size, so that a mistake shows before training and by name.

    `moving` names the labels that must follow the photo: `bboxes` or `mask`.
    """
    image = np.random.default_rng(0).integers(0, 256, (size_wh[1], size_wh[0], 3), np.uint8)
    for step in steps:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", ".*not valid for transform")  # albumentations only warns of it
                transforms = _transforms([step])
            for transform in transforms:
                _try_transform(transform, image, moving)
        except Exception as error:  # transforms raise types of their own
            raise EdgeplantError(f"train.augmentations, {', '.join(step)}: {error}") from error


def _try_transform(transform: Any, image: np.ndarray, moving: str | None) -> None:
    labels: dict[str, np.ndarray] = {}
    bbox_params = None
    if moving == "bboxes":
        labels["bboxes"] = np.array([[0.2, 0.2, 0.7, 0.7, 0]], np.float32)
        bbox_params = {"format": "albumentations"}
    elif moving == "mask":
        labels["mask"] = np.ones(image.shape[:2], np.uint16)
    transform.p = 1.0
    alone = albumentations.Compose([transform, albumentations.NoOp()], bbox_params=bbox_params)
    output = alone(image=image.copy(), **labels)["image"]
    if output.dtype != np.uint8 or output.shape[2:] != (3,):
        raise ValueError("it must give 8-bit RGB, since the model normalises its own input; remove it")


def _transforms(steps: Sequence[Any]) -> list[Any]:
    """Build the transforms that the steps name. A nested step may be a bare name, or have None for its arguments."""
    transforms = []
    for step in steps:
        named = {step: None} if isinstance(step, str) else step
        for name, given in named.items():
            if name not in _TRANSFORMS:
                raise ValueError(f"albumentations has no transform {name!r}. {suggest(name, _TRANSFORMS)}")
            arguments = dict(given) if given else {}
            if "transforms" in arguments:  # OneOf and its kin
                arguments["transforms"] = _transforms(arguments["transforms"])
            transforms.append(_TRANSFORMS[name](**arguments))
    return transforms
