"""Running a model over photos, for a score."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from edgeplant.data.dataset import Dataset, Skipped
from edgeplant.data.names import fold
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.score import Score
from edgeplant.workflows.preparing import Material

if TYPE_CHECKING:
    from torch import nn

log = logging.getLogger("edgeplant")


def score_network(network: nn.Module, material: Material, size_wh: tuple[int, int], post: Postprocess) -> Score:
    """The val score of unexported weights."""
    from edgeplant.training.loop import infer

    dataset, pixels = material.dataset, material.pixels(size_wh)
    val = dataset.split("val")
    results = [post([infer(network, [pixels(sample)])], dataset.classes) for sample in val]
    return material.task.score(results, val, post)


def in_model_classes(dataset: Dataset, classes: Sequence[str]) -> Dataset:
    """The dataset with a model's class list, matched by name in any letter case.

    Labels that the model lacks are counted in `dropped`. A photo that is left with none of its labels is skipped.
    """
    spelling = {fold(name): name for name in classes}
    if not any(fold(name) in spelling for name in {*dataset.classes, *(n for s in dataset.samples for n in s.labels)}):
        raise EdgeplantError(
            f"The model's classes ({_some(classes)}) and those of {dataset.root} ({_some(dataset.classes)}) share no "
            "name. Give --label-map FILE to say which is which."
        )
    unknown = Counter(label for sample in dataset.samples for label in sample.labels if fold(label) not in spelling)
    samples, skipped = [], []
    for sample in dataset.samples:
        labels = tuple(spelling[key] for key in map(fold, sample.labels) if key in spelling)
        if sample.labels and not labels:
            skipped.append(Skipped(sample.name, f"the model has no class {sample.labels[0]!r}"))
        samples.append(replace(sample, labels=labels))
    if unknown:
        log.warning("The model lacks %s; those labels are left out. --label-map can rename them.", _some(list(unknown)))
    dropped = Counter(dataset.dropped) + unknown
    return replace(dataset, classes=tuple(classes), samples=tuple(samples), dropped=dict(dropped)).without(skipped)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
