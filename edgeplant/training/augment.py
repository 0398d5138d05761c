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

Steps = Sequence[dict[str, dict[str, Any]]]
_BASES = (albumentations.BasicTransform, albumentations.BaseCompose)
_TRANSFORMS = {
    name: kind for name, kind in vars(albumentations).items() if isinstance(kind, type) and issubclass(kind, _BASES)
}


def augment(steps: Steps, images: Sequence[np.ndarray], seed: int) -> np.ndarray:
    """Augment model inputs, each (height, width, 3) uint8 RGB, into one batch of that same size.

    Every call has a pipeline and a seed of its own, so batches can be made in any order, on any thread.
    """
    if not steps:
        return np.stack(images)
    pipeline = albumentations.Compose(_transforms(steps))
    # One stream for all steps. Compose's own `seed` gives each the same numbers, so two flips would always coincide.
    pipeline.set_random_state(np.random.default_rng(seed), random.Random(seed))
    size_wh = images[0].shape[1::-1]
    return np.stack([cv2.resize(pipeline(image=image.copy())["image"], size_wh) for image in images])


def check_steps(steps: Steps, size_wh: tuple[int, int]) -> None:
    """Try every step on a photo of the input size, so that a mistake shows before training and by name."""
    image = np.random.default_rng(0).integers(0, 256, (size_wh[1], size_wh[0], 3), np.uint8)
    for step in steps:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", ".*not valid for transform")  # albumentations only warns of it
                transforms = _transforms([step])
            outputs = [transform(image=image.copy(), force_apply=True)["image"] for transform in transforms]
            if any(output.dtype != np.uint8 or output.shape[2:] != (3,) for output in outputs):
                raise ValueError("it must give 8-bit RGB, since the model normalises its own input; remove it")
        except Exception as error:  # transforms raise types of their own
            raise EdgeplantError(f"train.augmentations, {', '.join(step)}: {error}") from error


def _transforms(steps: Sequence[Any]) -> list[Any]:
    transforms = []
    for step in steps:
        for name, given in ({step: {}} if isinstance(step, str) else step).items():
            if name not in _TRANSFORMS:
                raise ValueError(f"albumentations has no transform {name!r}. {suggest(name, _TRANSFORMS)}")
            arguments = dict(given or {})
            if "transforms" in arguments:  # OneOf and its kin
                arguments["transforms"] = _transforms(arguments["transforms"])
            transforms.append(_TRANSFORMS[name](**arguments))
    return transforms
