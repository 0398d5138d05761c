"""Mosaics: inputs that are put together from parts of four others (Bochkovskiy and others, 2020)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgeplant.runtime.decode.tiles import box_areas, shared_box

LEAST_VISIBLE = 0.15  # of an object that a tile, a crop or a mosaic cuts; less is no longer asked for
_CENTRE = (0.25, 0.75)  # the shares of each side between which the four parts meet


class Example(NamedTuple):
    """One augmented input, with its targets."""

    image: np.ndarray
    objects: np.ndarray  # (n, 5 or more): a class, a box in the input's pixels, and any teacher's logits
    owners: np.ndarray | None  # (height, width): each pixel's row of `objects`, counted from 1


def with_mosaics(examples: Sequence[Example], share: float, rng: np.random.Generator) -> list[Example]:
    """Turn about this share of a batch into mosaics, each of itself and three others of the batch."""
    mixed = []
    for example in examples:
        if rng.random() < share:
            others = [examples[index] for index in rng.integers(len(examples), size=3)]
            example = mosaic([example, *others], rng)
        mixed.append(example)
    return mixed


def mosaic(four: Sequence[Example], rng: np.random.Generator) -> Example:
    """Fill each corner of an input with a random part of one example, at the scale that it has."""
    height, width = four[0].image.shape[:2]
    x, y = (rng.uniform(*_CENTRE, size=2) * (width, height)).astype(int)
    corners = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    image = np.empty_like(four[0].image)
    owners = None if four[0].owners is None else np.empty_like(four[0].owners)
    rows: list[np.ndarray] = []
    for example, (left, top, right, bottom) in zip(four, corners, strict=True):
        from_x, from_y = rng.integers((width - (right - left) + 1, height - (bottom - top) + 1))
        source = np.s_[from_y : from_y + bottom - top, from_x : from_x + right - left]
        image[top:bottom, left:right] = example.image[source]
        objects = example.objects.copy()
        moved = objects[:, 1:5] + np.tile((left - from_x, top - from_y), 2)
        objects[:, 1:5] = shared_box(moved, np.array((left, top, right, bottom)))
        kept = np.flatnonzero(box_areas(objects[:, 1:5]) > LEAST_VISIBLE * box_areas(moved))
        if owners is not None and example.owners is not None:
            numbers = np.zeros(len(objects) + 1, owners.dtype)
            numbers[kept + 1] = sum(map(len, rows)) + np.arange(1, len(kept) + 1)
            owners[top:bottom, left:right] = numbers[example.owners[source]]
        rows.append(objects[kept])
    return Example(image, np.concatenate(rows), owners)
