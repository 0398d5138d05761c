"""Running a model over photos, for a score."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from edgeplant.data.dataset import Dataset, Sample, Skipped
from edgeplant.data.names import fold
from edgeplant.runtime.decode import SCORING_CONFIDENCE, Outputs, Postprocess
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.progress import track
from edgeplant.runtime.results import Result
from edgeplant.tasks import Pixels

log = logging.getLogger("edgeplant")
Runner = Callable[[Iterable[np.ndarray]], Iterator[Outputs]]  # an engine or a network: inputs -> each one's outputs


def results_for_scoring(
    runner: Runner,
    samples: Sequence[Sample],
    pixels: Pixels,
    preprocess: Preprocess,
    postprocess: Postprocess,
    classes: tuple[str, ...],
    title: str = "Scoring",
    floor: float = SCORING_CONFIDENCE,
) -> list[Result]:
    """The runner sees all the photos' inputs as one stream, so a network can batch across them."""
    outputs, post = runner(each for sample in samples for each in pixels(sample)), postprocess.for_scoring(floor)
    layouts = track((preprocess.layout(sample.size_wh) for sample in samples), title, len(samples))
    return [post(islice(outputs, len(layout.windows)), classes, layout) for layout in layouts]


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
        shapes = tuple(replace(each, label=new) for each in sample.shapes if (new := spelling.get(fold(each.label))))
        samples.append(replace(sample, labels=labels, shapes=shapes))
    if unknown:
        log.warning("The model lacks %s; those labels are left out. --label-map can rename them.", _some(list(unknown)))
    dropped = Counter(dataset.dropped) + unknown
    return replace(dataset, classes=tuple(classes), samples=tuple(samples), dropped=dict(dropped)).without(skipped)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
