"""Photos that were labelled later, joined to a dataset's train split so that its val and test stay as they are."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path

from edgeplant.data.dataset import BACKGROUND, Dataset, Sample, Skipped
from edgeplant.data.duplicates import find_duplicates
from edgeplant.data.label_map import relabelled
from edgeplant.data.masks import instances
from edgeplant.data.names import normalize_name
from edgeplant.field.app_exports import find_exports, with_labels
from edgeplant.field.report import PAGE as REPORT_PAGE
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.photos import find_photos

log = logging.getLogger("edgeplant")


def datasets_in(addition: str | Path) -> list[str | Path]:
    """Return an addition itself, or each export if it is a folder of the app's exports, with their report at most."""
    folder = Path(addition).expanduser()
    exports = find_exports(folder)
    if exports in ([], [folder]):
        return [addition]
    known = {*exports, *(page.parent for page in folder.rglob(REPORT_PAGE))}
    if any(known.isdisjoint(photo.parents) for photo in find_photos(folder)):
        return [addition]
    labelled = with_labels(exports)
    if not labelled:
        raise EdgeplantError(
            f"No export in {folder} has a photo that a person has labelled. Confirm or correct some in the app."
        )
    return list(labelled)


def with_added(dataset: Dataset, added: Dataset, prefix: str) -> Dataset:
    """Return the dataset with the `added` photos in train, named from `prefix`. Classes are matched by name.

    A copy of a val or test photo is skipped. A train photo that is added again takes its new labels.
    """
    if dataset.kind != added.kind:
        if "labels" in (dataset.kind, added.kind):
            raise EdgeplantError(
                f"Of {dataset.root} and {added.root}, one labels whole photos and the other marks regions. Label the "
                "new photos as the old ones are."
            )
        added = _as_shapes(added)  # masks stay masks beside added shapes, so that a task sees in them what it saw
    spelling = {normalize_name(name): name for name in (*added.classes, *dataset.classes)}
    respelled = (relabelled(sample, lambda name: spelling.get(normalize_name(name))) for sample in added.samples)
    samples = [replace(sample, name=prefix + sample.name, split="train") for sample in respelled]
    skipped = _copies_of_held_out(samples, [sample for sample in dataset.samples if sample.split in ("val", "test")])
    gone = {entry.name for entry in skipped}
    samples = [sample for sample in samples if sample.name not in gone]

    digests = {sample.digest for sample in samples}
    kept = [sample for sample in dataset.samples if sample.digest not in digests]
    if replaced := len(dataset.samples) - len(kept):
        log.info("%d photos of %s were in train already, and take their labels from there.", replaced, added.root)
    used = {label for sample in samples for label in sample.labels}
    new_classes = [name for name in added.classes if name in used and name not in dataset.classes]
    if new_classes:
        log.warning("%s brings new classes, which val and test cannot judge: %s.", added.root, ", ".join(new_classes))
    return replace(
        dataset,
        classes=(*dataset.classes, *new_classes),
        samples=(*kept, *samples),
        multi_label=dataset.multi_label or any(len(sample.labels) != 1 for sample in samples),
        skipped=(*dataset.skipped, *skipped),
        folders=(*dataset.inputs, *added.inputs),
    )


def _copies_of_held_out(samples: list[Sample], held_out: list[Sample]) -> list[Skipped]:
    held_out_names = {sample.name for sample in held_out}
    duplicates = find_duplicates([*held_out, *samples])
    skipped = [entry for entry in duplicates.skipped if entry.name not in held_out_names]
    for first, *others in duplicates.sets:
        if first.name in held_out_names:
            copies = (sample for sample in others if sample.name not in held_out_names)
            skipped += [Skipped(sample.name, "it is a copy of a val or test photo") for sample in copies]
    return skipped


def _as_shapes(dataset: Dataset) -> Dataset:
    """Turn masks into the outlines of their regions, which loses nothing."""
    if dataset.kind != "masks":
        return dataset
    return replace(
        dataset,
        kind="shapes",
        classes=tuple(name for name in dataset.classes if name != BACKGROUND),
        samples=tuple(replace(sample, shapes=instances(sample), mask=None) for sample in dataset.samples),
    )
