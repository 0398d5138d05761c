"""Audit a dataset: run the checks of data/ and metrics/, and write the page, the findings and an exclusion list."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from edgeplant.data import checks
from edgeplant.data.dataset import Dataset, Skipped
from edgeplant.data.duplicates import Duplicates, find_duplicates
from edgeplant.data.exclusions import read_exclusions, write_exclusions
from edgeplant.data.groups import assign_groups, linked
from edgeplant.data.load import load_dataset
from edgeplant.data.splits import assign_splits
from edgeplant.metrics.label_noise import LabelCheck, check_labels, items_of, pictures_of
from edgeplant.report.audit import Audit, write_audit_page
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import write_document
from edgeplant.store.recipe import Recipe
from edgeplant.store.writing import staged_folder

FORMAT_VERSION = 1
PAGE = "audit.html"
FINDINGS = "audit.json"
EXCLUSIONS = "exclude.txt"
# The label check's default picture sizes, for whole photos and for the crops of boxes.
PHOTO_SIDE = 128
CROP_SIDE = 96

FeatureExtractor = Callable[[Iterable[np.ndarray]], np.ndarray]  # BGR pictures -> (pictures, features)


def audit_dataset(recipe: Recipe, out: Path, *, label_check: bool, imgsz: int | None) -> Audit:
    """Audit the dataset of a recipe, in the split that training will use, and write the folder `out`."""
    settings = recipe.data
    dataset = assign_groups(load_dataset(settings, make_split=False), settings.group_by)
    checks_labels = label_check and dataset.kind != "masks"
    if imgsz and not checks_labels:
        raise EdgeplantError("--imgsz is for the label check, which is off or does not apply to masks. Drop it.")
    with staged_folder(out, dataset.inputs) as folder:
        # Weights that cannot be had should stop the audit before the long work, not after.
        extract = None
        if checks_labels:
            default_side = PHOTO_SIDE if dataset.kind == "labels" else CROP_SIDE
            extract = _load_extractor(imgsz or default_side, recipe)

        duplicates = find_duplicates(dataset.samples)
        if len(duplicates.skipped) == len(dataset.samples):
            raise EdgeplantError(f"No photo in {dataset.root} can be decoded. Copy them again from their source.")
        ungrouped = settings.model_copy(update={"group_by": None})  # the samples carry their groups already
        dataset = assign_splits(dataset.without(duplicates.skipped), ungrouped, duplicates)

        if label_check:
            labels = _check_labels(dataset, duplicates, extract)
        else:
            labels = LabelCheck(note="Labels were not checked: --no-label-check was given.")
        # The new list can take the place of the one that the recipe names.
        already_excluded = read_exclusions(settings.exclude) if settings.exclude else []
        audit = _collect_findings(dataset, duplicates, labels, already_excluded)

        write_exclusions(folder / EXCLUSIONS, audit.exclusions)
        write_document(folder / FINDINGS, FORMAT_VERSION, audit.to_dict())
        write_audit_page(folder / PAGE, audit)
    return audit


def _load_extractor(side: int, recipe: Recipe) -> FeatureExtractor:
    from edgeplant.training.features import load_extractor  # torch is slow to import
    from edgeplant.training.hardware import choose_hardware

    return load_extractor(side, choose_hardware(recipe.train).device)


def _check_labels(dataset: Dataset, duplicates: Duplicates, extract: FeatureExtractor | None) -> LabelCheck:
    items = items_of(dataset)
    if extract is None or not items:
        return LabelCheck(note="Labels were not checked: there are no boxes or photo labels.")
    return check_labels(
        items,
        features=extract(pictures_of(items)),
        parts=linked(dataset.samples, duplicates.sets),
        multi_label=dataset.multi_label and dataset.kind == "labels",
    )


def _collect_findings(
    dataset: Dataset, duplicates: Duplicates, labels: LabelCheck, already_excluded: Sequence[Skipped]
) -> Audit:
    by_name = {sample.name: sample for sample in dataset.samples}  # these have their splits
    copies = tuple(checks.Together(tuple(by_name[sample.name] for sample in each)) for each in duplicates.sets)
    exclusions: dict[str, Skipped] = {}
    for entry in (*already_excluded, *duplicates.skipped, *checks.surplus_copies(copies), *_mislabelled(labels)):
        exclusions.setdefault(entry.name, entry)
    return Audit(
        dataset=dataset,
        duplicates=copies,
        groups_across_splits=checks.groups_across_splits(dataset),
        bad_boxes=checks.bad_boxes(dataset),
        thin_classes=checks.thin_classes(dataset),
        similar_names=checks.similar_names(dataset.classes),
        labels=labels,
        exclusions=tuple(exclusions.values()),
    )


def _mislabelled(labels: LabelCheck) -> Iterator[Skipped]:
    """Yield the train photos whose label, or most of whose boxes, a reliable model doubts.

    Dropping from val or test what a model gets wrong would only raise the scores.
    """
    if not labels.reliable:
        return
    checked = Counter(item.sample for item in labels.checked)
    doubted = Counter(suspect.item.sample for suspect in labels.suspects)
    for suspect in labels.suspects:
        sample = suspect.item.sample
        if sample.split == "train" and doubted[sample] > checked[sample] / 2:
            reason = f"labelled {_listed(suspect.item.labels)}, but looks like {_listed(suspect.suggested)}"
            yield Skipped(sample.name, reason)


def _listed(classes: Sequence[str]) -> str:
    return ", ".join(classes) if classes else "no class"
