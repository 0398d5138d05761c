"""The severity of each leaf, from a model that outlines both leaves and lesions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from edgeplant.runtime.masks import Mask
from edgeplant.runtime.segments import Severity

_REACH = 0.25  # of a lesion's longer side: how far around it a leaf is looked for
_LEAST_REACH = 3  # pixels


@dataclass(frozen=True)
class Leaf:
    """One leaf of a photo, with the lesions that lie on it."""

    box: int  # its index among the result's boxes, as those of its `lesions` are
    lesions: tuple[int, ...]
    area: int  # in pixels, its lesions included
    lesion_area: int
    grade: int

    @property
    def severity(self) -> float:
        """The share of the leaf that is lesion."""
        return self.lesion_area / self.area


def leaves_of(masks: Sequence[Mask], class_id: np.ndarray, rule: Severity) -> tuple[Leaf, ...]:
    """Give each lesion to the leaf that has most pixels on and around it. One that is near no leaf counts for none.

    A leaf's outline may take its lesions in or leave holes for them: its area is that of both together.
    """
    classes = class_id.tolist()
    patches = {
        index: _filled(masks[index]) for index, own in enumerate(classes) if own in rule.leaf and masks[index].area
    }
    lesions: dict[int, list[int]] = {index: [] for index in patches}
    for index in (index for index, own in enumerate(classes) if own in rule.lesions):
        near = {leaf: _pixels_near(masks[index], patch, masks[leaf].corner_xy) for leaf, patch in patches.items()}
        if any(near.values()):
            lesions[max(near, key=near.__getitem__)].append(index)
    leaves = []
    for leaf, indices in lesions.items():
        area, lesion_area = masks[leaf].area, 0
        if indices:
            diseased = Mask.union([masks[index] for index in indices])
            area, lesion_area = Mask.union([masks[leaf], diseased]).area, diseased.area
        leaves.append(Leaf(leaf, tuple(indices), area, lesion_area, rule.grade(lesion_area / area)))
    return tuple(leaves)


def pooled_severity(leaves: Sequence[Leaf]) -> float | None:
    """The share of all the leaves together that is lesion, or None if there is no leaf."""
    if not leaves:
        return None
    return sum(leaf.lesion_area for leaf in leaves) / sum(leaf.area for leaf in leaves)


def _filled(leaf: Mask) -> np.ndarray:
    """A leaf's patch without its holes."""
    patch = leaf.patch().astype(np.uint8)
    outlines, _ = cv2.findContours(patch, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(patch, outlines, -1, (1,), cv2.FILLED)


def _pixels_near(lesion: Mask, leaf: np.ndarray, leaf_corner_xy: tuple[int, int]) -> int:
    reach = max(_LEAST_REACH, round(_REACH * max(lesion.size_wh)))
    x, y = lesion.corner_xy[0] - leaf_corner_xy[0], lesion.corner_xy[1] - leaf_corner_xy[1]
    width, height = lesion.size_wh
    rows = slice(max(0, y - reach), max(0, y + height + reach))
    columns = slice(max(0, x - reach), max(0, x + width + reach))
    return int(np.count_nonzero(leaf[rows, columns]))
