"""Audit a dataset: run the checks of data/ and metrics/, and write the page, the findings and an exclusion list."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from edgeplant.data import checks
from edgeplant.data.dataset import Dataset
from edgeplant.data.duplicates import Duplicates, find_duplicates
from edgeplant.data.exclusions import name_digest, write_exclusions
from edgeplant.data.groups import assign_groups, linked
from edgeplant.data.load import load_dataset
from edgeplant.data.splits import assign_splits
from edgeplant.metrics.label_noise import LabelCheck, check_labels, items_of, pictures_of
from edgeplant.pipeline.audit_choices import Decisions, choices_for, earlier_decisions
from edgeplant.report.audit import EXCLUSIONS, FINDINGS, FORMAT_VERSION, PAGE, Audit, Status
from edgeplant.report.audit_page import write_audit_page
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import write_document
from edgeplant.store.recipe import Recipe
from edgeplant.store.writing import staged_folder

# The label check's default picture sizes, for whole photos and for the crops of boxes.
PHOTO_SIDE = 168
CROP_SIDE = 112

FeatureExtractor = Callable[[Iterable[np.ndarray]], np.ndarray]  # BGR pictures -> (pictures, features)


def audit_dataset(recipe: Recipe, out: Path, *, label_check: bool, imgsz: int | None) -> Audit:
    """Audit the dataset of a recipe, in the split that training will use, and write the folder `out`."""
    settings = recipe.data
    dataset = assign_groups(load_dataset(settings, make_split=False), settings.group_by)
    checks_labels = label_check and dataset.kind != "masks"
    if imgsz and not checks_labels:
        raise EdgeplantError("--imgsz is for the label check, which is off or does not apply to masks. Drop it.")
    earlier = earlier_decisions(dataset.root, settings.exclude, out)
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
        audit = _collect_findings(dataset, duplicates, labels, earlier)

        write_exclusions(folder / EXCLUSIONS, audit.exclusions, audit.reviewed)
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


def _collect_findings(dataset: Dataset, duplicates: Duplicates, labels: LabelCheck, earlier: Decisions) -> Audit:
    by_name = {sample.name: sample for sample in dataset.samples}  # these have their splits
    copies = tuple(checks.Together(tuple(by_name[sample.name] for sample in each)) for each in duplicates.sets)
    choices = choices_for(dataset, duplicates.skipped, copies, labels, earlier)
    proposed = {name_digest(each.name) for each in choices if each.status is Status.DROPPED and each.is_finding}
    return Audit(
        dataset=dataset,
        duplicates=copies,
        groups_across_splits=checks.groups_across_splits(dataset),
        bad_boxes=checks.bad_boxes(dataset),
        thin_classes=checks.thin_classes(dataset),
        similar_names=checks.similar_names(dataset.classes),
        labels=labels,
        choices=choices,
        reviewed=earlier.reviewed | proposed,
    )
