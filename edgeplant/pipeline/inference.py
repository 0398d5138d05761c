"""Running a model over photos, for a score."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from edgeplant.data.dataset import Sample, Skipped
from edgeplant.data.pixels import prepare_each
from edgeplant.runtime.decode import SCORING_CONFIDENCE, Postprocess
from edgeplant.runtime.errors import PhotoError
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.progress import track
from edgeplant.runtime.results import Result
from edgeplant.runtime.stage import Runner, Stage
from edgeplant.tasks import Pixels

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
    """Answer decoded photos. The runner sees all their inputs as one stream, so a network can batch across them."""
    outputs = runner(each for sample in samples for each in pixels(sample))
    decode = postprocess.for_scoring(floor)
    layouts = track((preprocess.layout(sample.size_wh) for sample in samples), title, len(samples))
    return [decode(islice(outputs, len(layout.windows)), classes, layout) for layout in layouts]


def stage_answers(stage: Stage, samples: Sequence[Sample]) -> Iterator[tuple[Sample, Result | Skipped]]:
    """Decode and answer photos with one network, which lets a large JPEG shrink as it is decoded."""
    stage = replace(stage, postprocess=stage.postprocess.for_scoring())
    for sample, inputs in prepare_each(samples, [stage.preprocess], "Scoring"):
        if isinstance(inputs, Skipped):
            yield sample, inputs
        else:
            yield sample, stage.answer(inputs[0], sample.size_wh)


def photo_answers(
    predict: Callable[[Path], Result], samples: Sequence[Sample]
) -> Iterator[tuple[Sample, Result | Skipped]]:
    """Answer photos with a model that needs each one whole, or that runs on a device."""
    for sample in track(samples, "Scoring", len(samples)):
        try:
            yield sample, predict(sample.path)
        except PhotoError as error:
            yield sample, Skipped(sample.name, error.reason)


def from_file(predict: Predictor) -> Callable[[Path], Result]:
    """Make a function of a decoded photo take the photo's path."""
    return lambda path: predict(read_photo(path))
