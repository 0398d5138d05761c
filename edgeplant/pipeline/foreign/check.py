"""Whether a model scores far better on val with another order of classes, normalisation, or way of resizing.

These are what people get wrong about a model's file, and none of them raises an error by itself.
"""

from __future__ import annotations

import logging
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from edgeplant.data.dataset import BACKGROUND, Dataset, Sample
from edgeplant.data.label_map import relabelled
from edgeplant.data.pixels import PixelCache
from edgeplant.data.subsets import balanced_subset
from edgeplant.pipeline.foreign import model as foreign_models
from edgeplant.pipeline.foreign.model import ForeignModel, preprocess_of
from edgeplant.pipeline.inference import results_for_scoring
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.results import Result
from edgeplant.runtime.units import format_size_wh
from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks import Task

log = logging.getLogger("edgeplant")
FAR_BETTER = 0.10  # the gain in agreement with the labels at which an import stops
_NOTABLE = 0.03  # the least gain for which an alternative is preferred
_STANDARD_ERRORS = 2.5  # by which a gain must differ from 0
_PHOTOS_OF_CLASS = 6
_LEAST_PHOTOS = 96
_MOST_PHOTOS = 300
_PHOTOS_WITH_REGIONS = 32  # each has many labels
_CACHE_MB = 512

_NORMALISATIONS = (
    foreign_models.IMAGENET,
    foreign_models.ZERO_TO_ONE,
    foreign_models.MINUS_ONE_TO_ONE,
    foreign_models.ZERO_TO_255,
)
_COLORS = ({"color": "rgb"}, {"color": "bgr"})
_WHOLE = ({"resize": "stretch", "crop_pct": 1.0}, {"resize": "letterbox", "crop_pct": 1.0})
_CROPPED = ({"resize": "crop", "crop_pct": 1.0}, {"resize": "crop", "crop_pct": 0.875})


@dataclass(frozen=True)
class _Trial:
    model: ModelSettings
    classes: tuple[str, ...]
    agreement: np.ndarray  # (photos,): how much of each answer equals the labels, from 0 to 1

    @property
    def score(self) -> float:
        return float(self.agreement.mean())


class SettingsCheck:
    """Scores one model on some val photos, under any settings. The dataset is in the model's classes."""

    def __init__(self, foreign: ForeignModel, task: Task, dataset: Dataset, postprocess: Postprocess) -> None:
        self._foreign = foreign
        self._task = task
        self._classes = dataset.classes
        self._postprocess = postprocess
        self._has_regions = dataset.kind != "labels"
        count = int(np.clip(_PHOTOS_OF_CLASS * len(dataset.classes), _LEAST_PHOTOS, _MOST_PHOTOS))
        self._samples = balanced_subset(dataset.split("val"), _PHOTOS_WITH_REGIONS if self._has_regions else count)
        self._cache = PixelCache(_CACHE_MB)

    def run(self, model: ModelSettings, flags: Mapping[str, str]) -> None:
        """Refuse the settings if others are far better. `flags` has the flag of each key that is not named like it."""
        unreadable = {entry.name for entry in self._cache.preload(self._samples, [preprocess_of(model)])}
        self._samples = [sample for sample in self._samples if sample.name not in unreadable]
        if len(self._samples) < 2:
            return
        answers = self._answers(model)
        given = _Trial(model, self._classes, self._agreement(answers, self._samples, self._classes))
        if given.score > 1 - _NOTABLE:
            return
        log.info("Trying the usual class orders, normalisations and resizings on %d val photos.", len(answers))
        best = self._best_alternative(self._in_best_order(model, answers))
        gain = best.agreement - given.agreement
        if gain.mean() <= _STANDARD_ERRORS * gain.std(ddof=1) / np.sqrt(len(gain)):
            return
        finding = (
            f"On {len(gain)} val photos the model agrees with {given.score:.0%} of the labels as it is set up, "
            f"and with {best.score:.0%} given these flags:\n  {_flags_for(best, given, flags)}"
        )
        if gain.mean() >= FAR_BETTER:
            raise EdgeplantError(f"{finding}\nAdd them, or keep the settings as they are with --no-check.")
        log.warning("%s", finding)

    def _best_alternative(self, best: _Trial) -> _Trial:
        """Make the one change that helps most, for as long as one helps. The first that helps may be a false lead."""
        framings = _WHOLE if self._has_regions else (*_WHOLE, *_CROPPED)
        alternatives = [*_NORMALISATIONS, *_COLORS, *self._foreign.doubts, *framings]
        tried = [best.model]
        while best.score <= 1 - _NOTABLE:
            winner = best
            for changes in alternatives:
                model = best.model.model_copy(update=changes)
                if model in tried or winner.score > 1 - _NOTABLE:
                    continue
                tried.append(model)
                try:
                    trial = self._in_best_order(model, self._answers(model))
                except EdgeplantError:  # the weights do not fit that size or name
                    continue
                if trial.score > winner.score:
                    winner = trial
            if winner.score < best.score + _NOTABLE:
                break
            best = winner
        return best

    def _answers(self, model: ModelSettings) -> list[Result]:
        preprocess = preprocess_of(model)
        self._cache.preload(self._samples, [preprocess])
        results = results_for_scoring(
            runner=self._foreign.network(model).infer,
            samples=self._samples,
            pixels=lambda sample: self._cache.get(sample, preprocess),
            preprocess=preprocess,
            postprocess=self._postprocess,
            classes=self._classes,
            title="Checking the settings",
            floor=1.0,
        )
        return [self._task.apply_thresholds(result, self._postprocess) for result in results]

    def _in_best_order(self, model: ModelSettings, answers: Sequence[Result]) -> _Trial:
        """Score the answers with the classes in each usual order, and in the order that fits them best."""
        samples = self._samples
        orders = dict.fromkeys([self._classes, *_usual_orders(self._classes)])
        usual = [_Trial(model, order, self._agreement(answers, samples, order)) for order in orders]
        best = max(usual, key=lambda trial: trial.score)
        # An order that is fitted to photos flatters itself on them, so each half is scored in the other's.
        half = len(samples) // 2
        agreement = np.empty(len(samples))
        for fit, scored in ((slice(half), slice(half, None)), (slice(half, None), slice(half))):
            order = self._fitted_order(answers[fit], samples[fit])
            agreement[scored] = self._agreement(answers[scored], samples[scored], order)
        if agreement.mean() < best.score + _NOTABLE:
            return best
        return _Trial(model, self._fitted_order(answers, samples), agreement)

    def _agreement(self, answers: Sequence[Result], samples: Sequence[Sample], order: Sequence[str]) -> np.ndarray:
        """Compare the answers with the labels, supposing that the model's outputs mean the classes in `order`."""
        answered_as = dict(zip(order, self._classes, strict=True))
        truths = (
            self._task.truth(relabelled(sample, answered_as.get), answer)
            for sample, answer in zip(samples, answers, strict=True)
        )
        return np.array(list(map(self._task.similarity, answers, truths)))

    def _fitted_order(self, answers: Sequence[Result], samples: Sequence[Sample]) -> tuple[str, ...]:
        """Give each output the class that it most often goes with. A background stays where it is."""
        classes = self._classes
        together = 1e-3 * np.eye(len(classes))  # so that an output stays as it is where nothing speaks for a change
        for answer, sample in zip(answers, samples, strict=True):
            truth = self._task.truth(sample, answer)
            if answer.segments is not None and truth.segments is not None:
                together += answer.segments.class_map.against(truth.segments.class_map, len(classes))
            else:
                together += np.outer(answer.probabilities, truth.probabilities)
        first = _first_free(classes)
        _, chosen = linear_sum_assignment(together[first:, first:], maximize=True)
        return (*classes[:first], *(classes[first + index] for index in chosen))


def _first_free(classes: Sequence[str]) -> int:
    return 1 if classes[0] == BACKGROUND else 0


def _usual_orders(classes: Sequence[str]) -> list[tuple[str, ...]]:
    """The orders of torchvision and Keras, of a file manager that ignores case, and of one that reads numbers."""

    def by_number(name: str) -> list[str]:
        return [part.zfill(12) if part.isdecimal() else part.casefold() for part in re.split(r"(\d+)", name)]

    first = _first_free(classes)
    return [(*classes[:first], *sorted(classes[first:], key=key)) for key in (str, str.casefold, by_number)]


def _flags_for(best: _Trial, given: _Trial, flags: Mapping[str, str]) -> str:
    """Write the differences between two trials as a shell takes them."""
    words = []
    for key in ModelSettings.model_fields:
        value = getattr(best.model, key)
        if value == getattr(given.model, key):
            continue
        if key == "imgsz":
            value = format_size_wh(value)
        elif isinstance(value, tuple):
            value = ",".join(f"{number:.8g}" for number in (value if len(set(value)) > 1 else value[:1]))
        words += [flags.get(key, f"--{key.replace('_', '-')}"), str(value)]
    if best.classes != given.classes:
        words += ["--classes", ",".join(f'"{name}"' if "," in name else name for name in best.classes)]
    return shlex.join(words)
