"""Write a dataset's lesions as a classification dataset: SPLIT/CLASS/PHOTO_X_Y_WIDTH_HEIGHT.png."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2

from edgeplant.data.crops import CropSettings, plan_crops, window
from edgeplant.data.dataset import Dataset, Shape, Skipped
from edgeplant.data.load import load_dataset, log_skipped
from edgeplant.data.masks import instances
from edgeplant.data.safe_names import class_folders, photo_stems
from edgeplant.data.writers.common import with_parents
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.progress import track
from edgeplant.runtime.vote import is_leaf, is_lesion
from edgeplant.store.data_settings import DataSettings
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
    """The result of `crops`. Its fields are the keys of `--json`."""

    out: Path
    crops: int
    classes_by_split: dict[str, dict[str, int]]
    renamed: dict[str, str]  # class -> its folder, where they differ
    not_cut: dict[str, int]  # small, outside, crowd, repeated, no_room
    skipped: tuple[Skipped, ...]

    def __fspath__(self) -> str:
        return str(self.out)


@dataclass
class _Tally:
    written: Counter[tuple[str | None, str]] = field(default_factory=Counter)  # by split and class
    not_cut: Counter[str] = field(default_factory=Counter)  # by reason
    damaged: list[Skipped] = field(default_factory=list)


def write_crops(
    dataset: Dataset, source: DataSettings, out: Path, settings: CropSettings, *, healthy_class_given: bool
) -> Cropped:
    """Cut a dataset, which was read from `source`, into the new folder `out`.

    Healthy crops may join a class that the dataset already has only if the user named it (`healthy_class_given`).
    """
    classes = _crop_classes(dataset, settings, healthy_class_given)
    folders = class_folders(classes)
    on_leaf = any(map(is_leaf, dataset.classes))
    with staged_folder(out, dataset.inputs) as root:
        avoid = _dropped_lesions(dataset, source) if settings.healthy else {}
        tally = _cut_photos(dataset, settings, root, folders, on_leaf, avoid)
        log_skipped(tally.damaged)
        for reason, count in tally.not_cut.items():
            log.warning("Not cut: %s %s.", count, _NOT_CUT[reason])
        if not tally.written:
            raise EdgeplantError(
                f"{dataset.root} gave no crop. Check its labels, or lower --min-size ({settings.min_size})."
            )
    renamed = {name: folder for name, folder in folders.items() if folder != name}
    for name, folder in renamed.items():
        log.warning("The class %r cannot be a folder of its own on every system, so its folder is %r.", name, folder)
    if settings.healthy and not on_leaf:
        log.warning("No class is named leaf, so healthy crops may show soil, sky or other things. Look through them.")
    return Cropped(
        out=out,
        crops=tally.written.total(),
        classes_by_split={
            split: {name: tally.written[split, name] for name in classes} for split in dataset.split_sizes()
        },
        renamed=renamed,
        not_cut={reason: tally.not_cut[reason] for reason in _NOT_CUT},
        skipped=(*dataset.skipped, *tally.damaged),
    )


def _cut_photos(
    dataset: Dataset,
    settings: CropSettings,
    root: Path,
    folders: Mapping[str, str],
    on_leaf: bool,
    avoid: Mapping[str, Sequence[Shape]],
) -> _Tally:
    tally = _Tally()
    stems = photo_stems(dataset)
    for sample in track(dataset.samples, "Cutting", len(dataset.samples)):
        try:
            pixels = read_photo(sample.path)
        except PhotoError as error:
            tally.damaged.append(Skipped(sample.name, error.reason))
            continue
        planned, missed = plan_crops(sample, settings, on_leaf, avoid.get(sample.name, ()))
        tally.not_cut += missed
        for label, box in planned:
            left, top, right, bottom = box
            name = f"{stems[sample.name]}_{left}_{top}_{right - left}_{bottom - top}.png"
            _, png = cv2.imencode(".png", pixels[window(box)])
            with_parents(root / str(sample.split) / folders[label] / name).write_bytes(png.tobytes())
            tally.written[sample.split, label] += 1
    return tally


def _crop_classes(dataset: Dataset, settings: CropSettings, healthy_class_given: bool) -> list[str]:
    """Return the classes of the crops, or raise the reason why there can be none."""
    if dataset.kind == "labels":
        raise EdgeplantError(
            f"{dataset.root} has only whole-photo labels ({dataset.format}). Crops need boxes, polygons or masks, "
            "or a --finder."
        )
    classes = [name for name in dataset.classes if is_lesion(name)]
    if others := [name for name in dataset.classes if not is_lesion(name)]:
        if not classes and not settings.healthy:
            raise EdgeplantError(f"{dataset.root} has no lesion class, only {others}. Rename one with --label-map.")
        log.info("Not lesions, so not cut: %s.", ", ".join(others))
    if not settings.healthy or (healthy_class_given and settings.healthy_class in classes):
        return classes
    clashing = [name for name in classes if name.casefold() == settings.healthy_class]
    if clashing and not healthy_class_given:
        raise EdgeplantError(
            f"{dataset.root} already has the class {clashing[0]!r}. Give --healthy-class that name to add the "
            "healthy crops to it, or another name to keep them apart."
        )
    return [*classes, settings.healthy_class]


def _dropped_lesions(dataset: Dataset, source: DataSettings) -> dict[str, list[Shape]]:
    """Return sample name -> the lesions that a label map dropped. Healthy crops must still avoid them."""
    dropped = set(filter(is_lesion, dataset.dropped))
    if not dropped:
        return {}
    unmapped = load_dataset(source.model_copy(update={"label_map": None}), make_split=False)
    affected = (sample for sample in unmapped.samples if dropped.intersection(sample.labels))
    return {sample.name: [shape for shape in instances(sample) if shape.label in dropped] for sample in affected}
