"""Makes three datasets of one with named lesions: leaves to score a vote on, lesions to find, crops to classify."""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from edgeplant.data.crops import CropSettings, plan_crops, window
from edgeplant.data.dataset import Dataset, Sample, Skipped
from edgeplant.data.load import log_skipped
from edgeplant.data.objects import as_objects
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.progress import track
from edgeplant.runtime.vote import HEALTHY, LEAF, Vote, is_disease, is_healthy, is_leaf
from edgeplant.store.recipe import Recipe

LESION = "lesion"
_LEAST_SIDE = 4  # pixels: a narrower lesion teaches the classifier nothing


def as_leaves(dataset: Dataset) -> Dataset:
    """Give each photo one label: its own, or that of most of its lesions, or else healthy."""
    if not dataset.multi_label and dataset.kind == "labels":
        return dataset
    if dataset.kind != "labels":
        dataset = as_objects(dataset, outlined=False, leaves=True)
    healthy = _healthy_class(dataset)
    samples = []
    several = []
    for sample in dataset.samples:
        diseases = _ranked_diseases(sample)
        if len(diseases) > 1 and dataset.kind == "labels":
            several.append(Skipped(sample.name, "it has several diseases, and a vote gives one"))
        samples.append(replace(sample, labels=(diseases[0] if diseases else healthy,)))
    log_skipped(several)
    used = {sample.labels[0] for sample in samples}
    classes = tuple(name for name in dict.fromkeys((*dataset.classes, healthy)) if name in used)
    return replace(dataset, classes=classes, samples=tuple(samples), multi_label=False).without(several)


def _ranked_diseases(sample: Sample) -> list[str]:
    """A photo's diseases by their number of lesions, specks aside. A tie goes to the larger area."""
    speck_area = (Vote.min_size * max(sample.size_wh)) ** 2
    counts: Counter[str] = Counter()
    areas: Counter[str] = Counter()
    for shape in sample.shapes:
        left, top, right, bottom = shape.xyxy
        area = round((right - left) * (bottom - top))
        areas[shape.label] += area
        if area >= speck_area:
            counts[shape.label] += 1
    return sorted(filter(is_disease, sample.labels), key=lambda name: (-counts[name], -areas[name]))


def for_finder(leaves: Dataset) -> Dataset:
    """Make every disease one class, since the classifier tells them apart. Leaves stay, and healthy patches go."""
    samples = []
    for sample in leaves.samples:
        kept = (shape for shape in sample.shapes if is_leaf(shape.label) or is_disease(shape.label))
        shapes = tuple(replace(shape, label=LEAF if is_leaf(shape.label) else LESION) for shape in kept)
        samples.append(replace(sample, shapes=shapes, labels=tuple(sorted({shape.label for shape in shapes}))))
    classes = (LEAF, LESION) if any(LEAF in sample.labels for sample in samples) else (LESION,)
    return replace(leaves, classes=classes, samples=tuple(samples), multi_label=True)


def cut(leaves: Dataset, recipe: Recipe, folder: Path) -> Dataset:
    """The lesions of train and val, and some healthy tissue, written to `folder` as the vote will cut them."""
    settings = CropSettings(
        recipe.vote.margin, _LEAST_SIDE, recipe.classifier.healthy_crops, _healthy_class(leaves), square=True
    )
    photos = leaves.split("train") + leaves.split("val")
    crops: list[Sample] = []
    on_leaf = any(is_leaf(shape.label) for sample in photos for shape in sample.shapes)
    for sample in track(photos, "Cutting lesions", len(photos)):
        try:
            pixels = read_photo(sample.path)
        except PhotoError:
            continue  # the finder reads the same photos, and reports it
        for label, box in plan_crops(sample, settings, on_leaf)[0]:
            crops.append(_save_crop(sample, pixels, label, box, folder / f"{len(crops)}.png"))
    classes = tuple(sorted({crop.labels[0] for crop in crops if crop.split == "train"}))
    if len(classes) < 2:
        raise EdgeplantError(
            f"The train lesions of {leaves.root} give {len(classes)} class of crops, and a classifier needs two. Name "
            "each lesion's disease, or set classifier.healthy_crops above 0."
        )
    return Dataset(leaves.root, "crops", "labels", classes, tuple(crop for crop in crops if crop.labels[0] in classes))


def _save_crop(sample: Sample, pixels: np.ndarray, label: str, box: tuple[int, int, int, int], path: Path) -> Sample:
    crop = np.ascontiguousarray(pixels[window(box)])
    png = cv2.imencode(".png", crop)[1].tobytes()
    path.write_bytes(png)
    left, top, right, bottom = box
    return Sample(
        path,
        name=f"{sample.name}@{left},{top},{right},{bottom}",
        size_wh=(crop.shape[1], crop.shape[0]),
        digest=hashlib.sha256(png).hexdigest()[:16],
        split=sample.split,
        labels=(label,),
    )


def _healthy_class(dataset: Dataset) -> str:
    """The name of the healthy class, as the dataset spells it."""
    marked = (shape.label for sample in dataset.samples for shape in sample.shapes)
    return next(filter(is_healthy, (*dataset.classes, *marked)), HEALTHY)
