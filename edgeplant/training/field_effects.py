"""The `field` augmentation preset, which adds what a laboratory photo lacks. Its effects work at any input size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import albumentations
import cv2
import numpy as np

Step = dict[str, dict[str, Any]]
_SMOOTH_RESAMPLING = {"downscale": cv2.INTER_AREA, "upscale": cv2.INTER_LINEAR}
_MASK_SIDE = 48  # in pixels
_SCENE_SIDE = 2 * _MASK_SIDE
_SCENE_SHAPES = 24
# A backdrop is plain if it is nearly colourless, and most of the border is close to it, in Lab's a and b.
_PLAIN_CHROMA = 16.0
_PLAIN_SPREAD = 8.0
_PLAIN_SHARE = 0.6
_LEAF_DISTANCE = 1.25 * _PLAIN_SPREAD  # from the backdrop
_LEAST_LEAF_SHARE = 0.05  # of the photo


class _Effect(albumentations.ImageOnlyTransform):
    """A transform of uint8 RGB that takes all its chance from one seed."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p=p)

    def get_params(self) -> dict[str, Any]:
        # One draw, whatever the photo, so that a teacher's copy at another size meets the same fate.
        return {"seed": int(self.random_generator.integers(2**32))}

    def apply(self, img: np.ndarray, seed: int, **_: Any) -> np.ndarray:
        return self.render(img, np.random.default_rng(seed))

    def render(self, rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError


class Shadow(_Effect):
    """Patches of shade with soft edges."""

    def render(self, rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        cells = rng.integers(2, 6)
        noise = rng.normal(size=(cells, cells)).astype(np.float32)
        relief = cv2.resize(noise, _size_wh(rgb), interpolation=cv2.INTER_CUBIC)
        sharpness = rng.uniform(2, 8)
        darkness = rng.uniform(0.2, 0.55)
        return _blend(rgb, np.zeros_like(rgb), np.clip(relief * sharpness, 0, 1) * darkness)


class Glare(_Effect):
    """A pale reflection."""

    def render(self, rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        down = _random_bell(rgb.shape[0], rng)
        across = _random_bell(rgb.shape[1], rng)
        brightness = rng.uniform(0.3, 0.8)
        return _blend(rgb, np.full_like(rgb, 255), np.outer(down, across) * brightness)


class Clutter(_Effect):
    """Drawn foliage and soil in place of a plain grey, white or black backdrop. Any other photo stays as it is."""

    def render(self, rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        leaf = leaf_share(rgb)
        if leaf is None:
            return rgb
        scene = cv2.resize(_random_scene(rng), _size_wh(rgb), interpolation=cv2.INTER_AREA)
        return _blend(scene, rgb, leaf)


def leaf_share(rgb: np.ndarray) -> np.ndarray | None:
    """Return how much of each pixel is leaf, (height, width) from 0 to 1, or None unless the backdrop is plain."""
    small = cv2.resize(rgb, (_MASK_SIDE, _MASK_SIDE), interpolation=cv2.INTER_AREA)
    chroma = cv2.cvtColor(small, cv2.COLOR_RGB2Lab)[..., 1:].astype(np.float32) - 128
    border = np.concatenate([chroma[0], chroma[-1], chroma[:, 0], chroma[:, -1]])
    backdrop = np.median(border, axis=0)
    plain = np.linalg.norm(border - backdrop, axis=1) < _PLAIN_SPREAD
    if np.linalg.norm(backdrop) > _PLAIN_CHROMA or plain.mean() < _PLAIN_SHARE:
        return None
    coloured = np.linalg.norm(chroma - backdrop, axis=2) > _LEAF_DISTANCE
    outlines, _ = cv2.findContours(coloured.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    leaf = np.zeros((_MASK_SIDE, _MASK_SIDE), np.uint8)
    cv2.drawContours(leaf, outlines, -1, (1,), cv2.FILLED)  # filled, to take in grey lesions
    if leaf.mean() <= _LEAST_LEAF_SHARE:
        return None
    return cv2.resize(leaf.astype(np.float32), _size_wh(rgb))


def _random_bell(length: int, rng: np.random.Generator) -> np.ndarray:
    centre = rng.random()
    width = rng.uniform(0.1, 0.45)
    return np.exp(-(((np.linspace(0, 1, length) - centre) / width) ** 2))


def _random_scene(rng: np.random.Generator) -> np.ndarray:
    """Draw ellipses in the colours of foliage and soil, with grain and blur."""
    colours = rng.uniform((30, 40, 30), (60, 220, 210), (_SCENE_SHAPES, 3))  # OpenCV's hue, saturation and value
    is_soil = rng.random(_SCENE_SHAPES) < rng.random() * 0.7
    colours[is_soil, :2] = rng.uniform((8, 20), (22, 130), (is_soil.sum(), 2))
    ground = np.empty((_SCENE_SIDE, _SCENE_SIDE, 3), np.uint8)
    ground[:] = colours[0]
    ellipses = rng.uniform((0, 0, 8, 2, 0), (_SCENE_SIDE, _SCENE_SIDE, 30, 14, 180), (_SCENE_SHAPES, 5)).astype(int)
    for colour, (x, y, long_axis, short_axis, angle) in zip(colours.tolist(), ellipses.tolist(), strict=True):
        cv2.ellipse(ground, (x, y), (long_axis, short_axis), angle, 0, 360, colour, cv2.FILLED)
    noise = rng.normal(0, rng.uniform(4, 24), (_MASK_SIDE, _MASK_SIDE)).astype(np.float32)
    grain = cv2.resize(noise, _size_wh(ground))
    scene = (cv2.cvtColor(ground, cv2.COLOR_HSV2RGB) + grain[..., None]).clip(0, 255).astype(np.uint8)
    return cv2.GaussianBlur(scene, (0, 0), rng.uniform(0.4, 1.6))


def _size_wh(image: np.ndarray) -> tuple[int, int]:
    return image.shape[1], image.shape[0]


def _blend(under: np.ndarray, over: np.ndarray, share: np.ndarray) -> np.ndarray:
    share = share.astype(np.float32)
    return cv2.blendLinear(under, over, 1 - share, share)


EFFECTS = {kind.__name__: kind for kind in (Clutter, Glare, Shadow)}


def field_steps(default: Sequence[Step], whole_photos: bool) -> list[Step]:
    """Return a task's default steps, with the field's effects in place of its change of light.

    Clutter and the loss of detail with distance are for classifiers alone: in a crop or a tile, what looks like a
    backdrop may be labelled, and a small lesion would vanish.
    """
    steps: list[Step] = []
    if whole_photos:
        steps.append({"Clutter": {"p": 0.8}})
    steps += [step for step in default if "RandomBrightnessContrast" not in step]
    if not any("Affine" in step for step in steps):
        steps.append(_zoom(whole_photos))
    steps += [
        {"HueSaturationValue": {"hue_shift_limit": 8, "sat_shift_limit": 40, "val_shift_limit": 40, "p": 0.8}},
        {"RandomBrightnessContrast": {"brightness_limit": 0.15, "contrast_limit": 0.3, "p": 0.6}},
        {"Shadow": {"p": 0.35}},
        {"Glare": {"p": 0.25}},
    ]
    if whole_photos:
        steps.append({"Downscale": {"scale_range": (0.25, 0.75), "interpolation_pair": _SMOOTH_RESAMPLING, "p": 0.4}})
    steps.append({"MotionBlur": {"blur_limit": (3, 5), "p": 0.2}})
    return steps


def _zoom(whole_photos: bool) -> Step:
    if not whole_photos:  # inwards only, so that no pixel is without a label
        return {"Affine": {"scale": (1.0, 1.5), "keep_ratio": True, "p": 0.8}}
    return {
        "Affine": {
            "scale": (0.8, 1.6),
            "keep_ratio": True,
            "p": 0.8,
            "translate_percent": (-0.1, 0.1),
            "rotate": (-45, 45),
            "border_mode": cv2.BORDER_REFLECT_101,
        }
    }
