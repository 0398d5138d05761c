"""Cut a dataset's lesions into a classification dataset."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2

from edgeplant.data.crops import CropSettings, is_leaf, is_lesion, plan_crops, window
from edgeplant.data.dataset import Dataset, Shape, Skipped
from edgeplant.data.load import load_dataset, log_skipped
from edgeplant.data.masks import instances
from edgeplant.data.safe_names import class_folders, photo_stems
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.progress import track
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.writing import staged_folder

log = logging.getLogger("edgeplant")
_NOT_CUT = {
    "small": "lesions under --min-size",
    "outside": "shapes with no area inside their photo",
    "crowd": "crowd regions",
    "repeated": "shapes that repeat another's crop",
    "no_room": "healthy crops that their photo has no room for",
}


@dataclass(frozen=True)
class Cropped:
    out: Path
    crops: int
    classes_by_split: dict[str, dict[str, int]]
    renamed: dict[str, str]  # class -> its folder, where they differ
    not_cut: dict[str, int]  # small, outside, crowd, repeated, no_room
    skipped: tuple[Skipped, ...]


def crops(
    data: str | Path,
    out: str | Path,
    *,
    margin: float = CropSettings.margin,
    min_size: int = CropSettings.min_size,
    healthy: int = 0,
    healthy_class: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Cropped:
    """Write each box, polygon or mask region as SPLIT/CLASS/PHOTO_X_Y_WIDTH_HEIGHT.png. See `CropSettings`."""
    if healthy_class is not None and not healthy:
        raise EdgeplantError("--healthy-class names the healthy crops, and none are asked for. Add --healthy N.")
    settings = CropSettings(margin, min_size, healthy)
    if healthy_class is not None:
        settings = replace(settings, healthy_class=healthy_class)
    source = resolve_recipe(data, overrides).data
    dataset = load_dataset(source)
    classes = _classes(dataset, settings, named=healthy_class is not None)
    folders = class_folders(classes)
    on_leaf = any(map(is_leaf, dataset.classes))
    counts: Counter[tuple[str | None, str]] = Counter()
    not_cut: Counter[str] = Counter()
    damaged = []
    with staged_folder(Path(out), dataset.inputs) as folder:
        avoid = _dropped_lesions(dataset, source) if healthy else {}
        stems = photo_stems(dataset)
        for sample in track(dataset.samples, "Cutting", len(dataset.samples)):
            try:
                pixels = read_photo(sample.path)
            except PhotoError as error:
                damaged.append(Skipped(sample.name, error.reason))
                continue
            planned, missed = plan_crops(sample, settings, on_leaf, avoid.get(sample.name, ()))
            not_cut += missed
            for label, box in planned:
                name = f"{stems[sample.name]}_{box[0]}_{box[1]}_{box[2] - box[0]}_{box[3] - box[1]}.png"
                (parent := folder / str(sample.split) / folders[label]).mkdir(parents=True, exist_ok=True)
                (parent / name).write_bytes(cv2.imencode(".png", pixels[window(box)])[1].tobytes())
                counts[sample.split, label] += 1
        log_skipped(damaged)
        for reason, count in not_cut.items():
            log.warning("Not cut: %s %s.", count, _NOT_CUT[reason])
        if not counts:
            raise EdgeplantError(f"{dataset.root} gave no crop. Check its labels, or lower --min-size ({min_size}).")
    renamed = {name: new for name, new in folders.items() if new != name}
    for name, new in renamed.items():
        log.warning("The class %r cannot be a folder of its own on every system, so its folder is %r.", name, new)
    if healthy and not on_leaf:
        log.warning("No class is named leaf, so healthy crops may show soil, sky or other things. Look through them.")
    by_split = {split: {name: counts[split, name] for name in classes} for split in dataset.split_sizes()}
    reasons = {reason: not_cut[reason] for reason in _NOT_CUT}
    return Cropped(Path(out), counts.total(), by_split, renamed, reasons, (*dataset.skipped, *damaged))


def _classes(dataset: Dataset, settings: CropSettings, named: bool) -> list[str]:
    """The classes of the crops, or the reason why there can be none."""
    if dataset.kind == "labels":
        raise EdgeplantError(
            f"{dataset.root} has only whole-photo labels ({dataset.format}). Crops need boxes, polygons or masks."
        )
    classes = [name for name in dataset.classes if is_lesion(name)]
    if others := [name for name in dataset.classes if not is_lesion(name)]:
        if not classes and not settings.healthy:
            raise EdgeplantError(f"{dataset.root} has no lesion class, only {others}. Rename one with --label-map.")
        log.info("Not lesions, so not cut: %s.", ", ".join(others))
    if not settings.healthy or (named and settings.healthy_class in classes):
        return classes
    if not named and (same := [name for name in classes if name.casefold() == settings.healthy_class]):
        raise EdgeplantError(
            f"{dataset.root} already has the class {same[0]!r}. Give --healthy-class that name to add the "
            "healthy crops to it, or another name to keep them apart."
        )
    return [*classes, settings.healthy_class]


def _dropped_lesions(dataset: Dataset, source: DataSettings) -> dict[str, list[Shape]]:
    """Sample name -> the lesions that a label map dropped, which are still no healthy tissue."""
    if not (dropped := set(filter(is_lesion, dataset.dropped))):
        return {}
    whole = load_dataset(source.model_copy(update={"label_map": None}), make_split=False)
    affected = (sample for sample in whole.samples if dropped.intersection(sample.labels))
    return {sample.name: [shape for shape in instances(sample) if shape.label in dropped] for sample in affected}
