"""View a dataset as a class for every pixel, from its masks or its outlines."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from edgeplant.data.dataset import BACKGROUND, Dataset, Sample
from edgeplant.data.masks import class_mask
from edgeplant.data.names import normalize_name
from edgeplant.data.objects import as_objects, object_mask
from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.runtime.masks import Mask
from edgeplant.runtime.segments import MAX_CLASSES, ClassMap, Severity
from edgeplant.runtime.vote import is_disease, is_leaf, is_lesion
from edgeplant.store.lesion_settings import SeveritySettings

_decoded: WeakKeyDictionary[Sample, tuple[tuple[str, ...], ClassMap]] = WeakKeyDictionary()


def as_class_maps(dataset: Dataset) -> Dataset:
    """Return the dataset with BACKGROUND as its class 0, which every pixel outside the outlines has."""
    if dataset.kind != "masks":
        dataset = as_objects(dataset, outlined=True)
        named = (name for name in dataset.classes if normalize_name(name) != BACKGROUND)
        dataset = replace(dataset, classes=(BACKGROUND, *named))
    if not any(is_leaf(label) for sample in dataset.samples for label in sample.labels):  # declared, but never drawn
        dataset = replace(dataset, classes=tuple(name for name in dataset.classes if not is_leaf(name)))
    if len(dataset.classes) > MAX_CLASSES:
        raise EdgeplantError(f"{dataset.root} has over {MAX_CLASSES} classes. Merge or drop some with --label-map.")
    return replace(dataset, multi_label=True)


def class_map(sample: Sample, classes: tuple[str, ...]) -> ClassMap:
    """Return a photo's true classes, at its mask's own size. The result is cached, since every epoch needs it."""
    if sample not in _decoded or _decoded[sample][0] != classes:
        pixels = class_mask(sample, classes, own_size=True) if sample.mask else _paint_outlines(sample, classes)
        _decoded[sample] = classes, ClassMap.of(pixels)
    return _decoded[sample][1]


def paint_regions(regions: Iterable[tuple[Mask, int]], size_wh: tuple[int, int]) -> tuple[np.ndarray, int]:
    """Paint regions with their class indices. Returns (height, width) uint8, and how many regions lie on another.

    Large ones go first, so that a leaf does not hide its lesions.
    """
    pixels = np.zeros(size_wh[::-1], np.uint8)
    overlapping = 0
    for mask, class_id in sorted(regions, key=lambda region: -region[0].area):
        x, y = mask.corner_xy
        width, height = mask.size_wh
        under = pixels[y : y + height, x : x + width]
        inside = mask.patch()
        if under[inside].any():
            overlapping += 1
        under[inside] = class_id
    return pixels, overlapping


def _paint_outlines(sample: Sample, classes: tuple[str, ...]) -> np.ndarray:
    regions = []
    for shape in sample.shapes:
        class_id = 0 if normalize_name(shape.label) == BACKGROUND else classes.index(shape.label)
        regions.append((object_mask(shape, sample.size_wh), class_id))
    pixels, _ = paint_regions(regions, sample.size_wh)
    return pixels


def severity_rule(settings: SeveritySettings, classes: Sequence[str]) -> Severity:
    """Decide which classes are leaf and which are lesion: as the recipe says, or else by their names."""
    known = {normalize_name(name): index for index, name in enumerate(classes) if index}

    def indices_of(key: str, names: Sequence[str] | None) -> set[int]:
        if names is None:
            return set()
        for name in names:
            if normalize_name(name) not in known:
                raise EdgeplantError(f"severity.{key}: there is no class {name!r}. {suggest(name, classes[1:])}")
        return {known[normalize_name(name)] for name in names}

    leaf = indices_of("leaf", settings.leaf)
    lesions = indices_of("lesions", settings.lesions)
    if both := leaf & lesions:
        raise EdgeplantError(f"{classes[min(both)]!r} is in severity.leaf and in severity.lesions. Choose one.")
    if settings.leaf is None:
        leaf = {index for index, name in enumerate(classes) if is_leaf(name)} - lesions
    if settings.lesions is None:
        lesions = {index for index, name in enumerate(classes) if is_lesion(name)} - leaf
    if not lesions:
        raise EdgeplantError(f"None of {', '.join(classes)} is a lesion. Name one with severity.lesions.")
    return Severity(tuple(sorted(lesions)), tuple(sorted(leaf)), settings.grades)


def leaf_severity_rule(settings: SeveritySettings, classes: Sequence[str]) -> Severity | None:
    """The rule for a model of instances, which has no background. None unless it has both leaves and lesions."""
    has_both = any(map(is_leaf, classes)) and any(map(is_disease, classes))
    if settings == SeveritySettings() and not has_both:
        return None
    rule = severity_rule(settings, (BACKGROUND, *classes))
    if not rule.leaf:
        raise EdgeplantError(f"Severity needs leaves, and none of {', '.join(classes)} is one. Set severity.leaf.")
    lesions = [index - 1 for index in rule.lesions if settings.lesions or is_disease(classes[index - 1])]
    return Severity(tuple(lesions), tuple(index - 1 for index in rule.leaf), rule.grades)
