"""`data audit`: what is wrong with a dataset, and which photos to leave out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from edgeplant.data import checks
from edgeplant.data.dataset import Skipped
from edgeplant.data.duplicates import find_duplicates
from edgeplant.data.exclusions import read_exclusions, write_exclusions
from edgeplant.data.groups import assign_groups, linked
from edgeplant.data.load import load_dataset
from edgeplant.data.splits import assign_splits
from edgeplant.metrics.label_noise import LabelCheck, check_labels, items_of, pictures_of
from edgeplant.report.audit import Audit, write_audit_page
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import write_document
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.writing import staged_folder

FORMAT_VERSION = 1
PAGE, FINDINGS, EXCLUSIONS = "audit.html", "audit.json", "exclude.txt"
PHOTO_SIDE, CROP_SIDE = 128, 96


def audit(
    data: str | Path,
    out: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    label_check: bool = True,
    imgsz: int | None = None,
) -> Audit:
    """Audit a dataset, and write the page, the findings and an exclusion list into the folder `out`.

    `label_check` looks for wrong labels, on pictures of `imgsz` pixels a side. It needs pretrained weights.
    """
    settings = resolve_recipe(data, overrides).data
    dataset = assign_groups(load_dataset(settings, make_split=False), settings.group_by)
    applies = label_check and dataset.kind != "masks"
    if imgsz and not applies:
        raise EdgeplantError("--imgsz is for the label check, which is off or does not apply to masks. Drop it.")
    with staged_folder(Path(out), dataset.inputs) as folder:
        # Weights that cannot be had should stop the audit before the long work, not after.
        extract = _extractor(imgsz or (PHOTO_SIDE if dataset.kind == "labels" else CROP_SIDE)) if applies else None
        duplicates = find_duplicates(dataset.samples)
        if len(duplicates.skipped) == len(dataset.samples):
            raise EdgeplantError(f"No photo in {dataset.root} can be decoded. Copy them again from their source.")
        grouped = settings.model_copy(update={"group_by": None})  # the samples carry their groups already
        dataset = assign_splits(dataset.without(duplicates.skipped), grouped, duplicates)

        if extract and (items := items_of(dataset)):
            parts = linked(dataset.samples, duplicates.sets)
            multi_label = dataset.multi_label and dataset.kind == "labels"
            labels = check_labels(items, extract(pictures_of(items)), parts, multi_label)
        else:
            why = "there are no boxes or photo labels" if label_check else "--no-label-check was given"
            labels = LabelCheck(note=f"Labels were not checked: {why}.")

        by_name = {sample.name: sample for sample in dataset.samples}  # these have their splits
        sets = tuple(checks.Together(tuple(by_name[sample.name] for sample in each)) for each in duplicates.sets)
        # The new list can take the place of the one that the recipe names.
        earlier = read_exclusions(settings.exclude) if settings.exclude else []
        exclusions: dict[str, Skipped] = {}
        for entry in (*earlier, *duplicates.skipped, *checks.surplus_copies(sets), *_mislabelled(labels)):
            exclusions.setdefault(entry.name, entry)
        found = Audit(
            dataset=dataset,
            duplicates=sets,
            groups_across_splits=checks.groups_across_splits(dataset),
            bad_boxes=checks.bad_boxes(dataset),
            thin_classes=checks.thin_classes(dataset),
            similar_names=checks.similar_names(dataset.classes),
            labels=labels,
            exclusions=tuple(exclusions.values()),
        )
        write_exclusions(folder / EXCLUSIONS, found.exclusions)
        write_document(folder / FINDINGS, FORMAT_VERSION, found.to_dict())
        write_audit_page(folder / PAGE, found)
    return found


def _extractor(side: int) -> Callable[[Iterable[np.ndarray]], np.ndarray]:
    from edgeplant.training.features import load_extractor  # torch is slow to import

    return load_extractor(side)


def _mislabelled(labels: LabelCheck) -> Iterator[Skipped]:
    """Train photos whose label, or most of whose boxes, a reliable model doubts.

    Dropping from val or test what a model gets wrong would only raise the scores.
    """
    checked = Counter(item.sample for item in labels.checked)
    doubted = Counter(suspect.item.sample for suspect in labels.suspects)
    for suspect in labels.suspects if labels.reliable else ():
        if (sample := suspect.item.sample).split == "train" and 2 * doubted[sample] > checked[sample]:
            given, suggested = (", ".join(names) or "no class" for names in (suspect.item.labels, suspect.suggested))
            yield Skipped(sample.name, f"labelled {given}, but looks like {suggested}")
