"""Running a model over photos, for a score."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from edgeplant.data.dataset import BACKGROUND, Dataset, Sample, Skipped
from edgeplant.data.names import normalize_name
from edgeplant.data.pixels import prepare_each
from edgeplant.runtime.decode import SCORING_CONFIDENCE, Postprocess
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.progress import track
from edgeplant.runtime.results import Result
from edgeplant.runtime.stage import Runner, Stage
from edgeplant.runtime.vote import LEAF, is_leaf
from edgeplant.tasks import Pixels

log = logging.getLogger("edgeplant")
Predictor = Callable[[np.ndarray], Result]  # of a BGR photo
Answers = Callable[[Sequence[Sample]], Iterator[tuple[Sample, Result | Skipped]]]  # decoded `for_scoring`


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


def stage_answers(stage: Stage, samples: Sequence[Sample]) -> Iterator[tuple[Sample, Result | Skipped]]:
    stage = replace(stage, postprocess=stage.postprocess.for_scoring())
    for sample, inputs in prepare_each(samples, [stage.preprocess], "Scoring"):
        if isinstance(inputs, Skipped):
            yield sample, inputs
        else:
            yield sample, stage.answer(inputs[0], sample.size_wh)


def photo_answers(
    predict: Callable[[Path], Result], samples: Sequence[Sample]
) -> Iterator[tuple[Sample, Result | Skipped]]:
    """For a model that needs the whole photo."""
    for sample in track(samples, "Scoring", len(samples)):
        try:
            yield sample, predict(sample.path)
        except PhotoError as error:
            yield sample, Skipped(sample.name, error.reason)


def in_model_classes(dataset: Dataset, classes: Sequence[str], remedy: str = "--label-map") -> Dataset:
    """The dataset with a model's class list, matched by name in any letter case.

    Labels that the model lacks are counted in `dropped`. A photo that is left with none of its labels is skipped.
    """
    spelling = {normalize_name(name): name for name in classes}
    theirs = {name for sample in dataset.samples for name in sample.labels} | (set(dataset.classes) - {BACKGROUND})
    if not any(normalize_name(name) in spelling for name in theirs):
        raise EdgeplantError(
            f"The model's classes ({_some(classes)}) and those of {dataset.root} ({_some(dataset.classes)}) share no "
            f"name. Give {remedy} FILE to say which is which."
        )
    unknown = Counter(
        label for sample in dataset.samples for label in sample.labels if normalize_name(label) not in spelling
    )
    # What is left of a mask's pixels once their lesion is taken away.
    beneath = spelling.get(LEAF, BACKGROUND) if any(map(is_leaf, dataset.classes)) else BACKGROUND
    samples, skipped = [], []
    for sample in dataset.samples:
        labels = tuple(spelling[key] for key in map(normalize_name, sample.labels) if key in spelling)
        if sample.labels and not labels and not (dataset.kind != "labels" and all(map(is_leaf, sample.labels))):
            skipped.append(Skipped(sample.name, f"the model has no class {sample.labels[0]!r}"))
        shapes = tuple(
            replace(each, label=new) for each in sample.shapes if (new := spelling.get(normalize_name(each.label)))
        )
        if mask := sample.mask:
            mask = replace(
                mask, legend={key: spelling.get(normalize_name(name), beneath) for key, name in mask.legend.items()}
            )
        samples.append(replace(sample, labels=labels, shapes=shapes, mask=mask))
    if unknown:
        log.warning("The model lacks %s; those labels are left out. %s can rename them.", _some(list(unknown)), remedy)
    dropped = Counter(dataset.dropped) + unknown
    return replace(dataset, classes=tuple(classes), samples=tuple(samples), dropped=dict(dropped)).without(skipped)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
