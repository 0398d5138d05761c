"""Match a dataset's classes to those of a trained model."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from edgeplant.data.dataset import BACKGROUND, Dataset, Kind, Sample, Skipped
from edgeplant.data.names import normalize_name
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.vote import LEAF, is_healthy, is_leaf

log = logging.getLogger("edgeplant")
_MAX_LISTED = 8  # class names in one message
ANY_CLASS = "item"  # the one class of a model that Ultralytics trained with `single_cls`, which takes in all others


def in_model_classes(
    dataset: Dataset, classes: Sequence[str], remedy: str = "--label-map", *, any_healthy: bool = False
) -> Dataset:
    """Return the dataset with a model's class list, matched by name in any letter case.

    Labels that the model lacks are counted in `dropped`. A photo that is left with none of its labels is skipped.
    `remedy` is the flag that messages suggest for renaming classes. With `any_healthy`, as for a lesion vote, a
    healthy class that the model lacks becomes the model's first healthy class.
    """
    dataset = merged_for(dataset, classes)
    spellings = {normalize_name(name): name for name in classes}
    labels = [label for sample in dataset.samples for label in sample.labels]
    dataset_names = set(labels) | (set(dataset.classes) - {BACKGROUND})
    model_healthy = [name for name in classes if is_healthy(name)]
    if any_healthy and model_healthy:
        for name in filter(is_healthy, dataset_names):
            spellings.setdefault(normalize_name(name), model_healthy[0])
    if not any(normalize_name(name) in spellings for name in dataset_names):
        raise EdgeplantError(
            f"The model's classes ({_listed(classes)}) and those of {dataset.root} ({_listed(dataset.classes)}) share "
            f"no name. Give {remedy} FILE to say which is which."
        )

    # A mask's pixels become leaf once their lesion's class is taken away, if both sides have that class.
    fallback = BACKGROUND
    if any(map(is_leaf, dataset.classes)):
        fallback = spellings.get(LEAF, BACKGROUND)

    samples = []
    skipped = []
    for sample in dataset.samples:
        renamed = _respelled(sample, spellings, fallback)
        if not renamed.labels and _needs_a_label(sample, dataset.kind):
            skipped.append(Skipped(sample.name, f"the model has no class {sample.labels[0]!r}"))
        samples.append(renamed)

    unknown = Counter(label for label in labels if normalize_name(label) not in spellings)
    if unknown:
        log.warning(
            "The model lacks %s; those labels are left out. %s can rename them.", _listed(list(unknown)), remedy
        )
    dropped = Counter(dataset.dropped) + unknown
    return replace(dataset, classes=tuple(classes), samples=tuple(samples), dropped=dict(dropped)).without(skipped)


def merged_for(dataset: Dataset, classes: Sequence[str]) -> Dataset:
    """Give all shapes one class, if these are the classes of a model that was trained so, and the dataset lacks it."""
    if tuple(classes) != (ANY_CLASS,) or dataset.kind != "shapes" or ANY_CLASS in map(normalize_name, dataset.classes):
        return dataset
    log.info("The model was trained with single_cls, so every class counts as its one class, %s.", ANY_CLASS)
    spellings = dict.fromkeys(map(normalize_name, dataset.classes), ANY_CLASS)
    samples = tuple(_respelled(sample, spellings, BACKGROUND) for sample in dataset.samples)
    return replace(dataset, classes=(ANY_CLASS,), samples=samples)


def without_leaves(dataset: Dataset) -> Dataset:
    """Take the class `leaf` out of a dataset of shapes, unless it has no other."""
    spellings = {normalize_name(name): name for name in dataset.classes if not is_leaf(name)}
    if len(spellings) in (0, len(dataset.classes)):
        return dataset
    samples = tuple(_respelled(sample, spellings, BACKGROUND) for sample in dataset.samples)
    return replace(dataset, classes=tuple(spellings.values()), samples=samples)


def _respelled(sample: Sample, spellings: Mapping[str, str], fallback: str) -> Sample:
    """Return the sample in the model's spellings. Other labels and shapes go; other mask values become `fallback`."""
    labels = tuple(dict.fromkeys(spellings[key] for key in map(normalize_name, sample.labels) if key in spellings))
    shapes = []
    for shape in sample.shapes:
        if label := spellings.get(normalize_name(shape.label)):
            shapes.append(replace(shape, label=label))
    mask = sample.mask
    if mask is not None:
        legend = {value: spellings.get(normalize_name(name), fallback) for value, name in mask.legend.items()}
        mask = replace(mask, legend=legend)
    return replace(sample, labels=labels, shapes=tuple(shapes), mask=mask)


def _needs_a_label(sample: Sample, kind: Kind) -> bool:
    """Tell whether the photo would mislead without its labels. One that only outlines a leaf is a true negative."""
    if kind == "labels":
        return bool(sample.labels)
    return not all(map(is_leaf, sample.labels))


def _listed(names: Sequence[str]) -> str:
    text = ", ".join(names[:_MAX_LISTED])
    if len(names) > _MAX_LISTED:
        text += f" and {len(names) - _MAX_LISTED} more"
    return text
