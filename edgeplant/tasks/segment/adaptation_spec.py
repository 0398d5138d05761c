"""What a segmenter learns from unlabelled photos: its own surest pixels."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import cv2
import numpy as np
from scipy.special import softmax

from edgeplant.runtime.segments import ClassMap
from edgeplant.store.adapt_settings import AdaptSettings
from edgeplant.store.model_settings import TrainSettings
from edgeplant.tasks.segment.train_spec import IGNORE, View, lesson_of
from edgeplant.training.adaptation import Unlabelled, class_thresholds
from edgeplant.training.loop import TrainSpec
from edgeplant.training.network import Network

_SURVEYED, _STEP = 128, 3  # the thresholds come from every third pixel each way, of so many inputs


def self_taught(
    network: Network, target: Unlabelled, settings: AdaptSettings, train: TrainSettings
) -> TrainSpec | None:
    assert settings.threshold is not None
    preprocess, classes = target.preprocess, len(target.classes)
    places = [(s, *place) for s in target.samples for place in enumerate(preprocess.layout(s.size_wh).windows)]

    def guesses() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each input's confidences and classes, with IGNORE in its padding."""
        for (_, _, window), outputs in zip(places, network.infer(target.inputs(), train.batch_size), strict=True):
            chances = softmax([cv2.resize(plane, preprocess.size_wh) for plane in outputs[0][0]], axis=0)
            (x, y), (width, height) = window.corner_xy, window.size_wh
            best = np.full(chances.shape[1:], IGNORE, np.uint8)
            best[y : y + height, x : x + width] = chances[:, y : y + height, x : x + width].argmax(axis=0)
            yield chances.max(axis=0), best

    some = [[plane[::_STEP, ::_STEP].flatten() for plane in pair] for pair in islice(guesses(), _SURVEYED)]
    sure, best = map(np.concatenate, zip(*some, strict=True))
    least = np.ones(IGNORE + 1)
    least[:classes] = class_thresholds(sure, best, classes, settings.threshold, settings.balanced)
    views = [
        View(sample, number, ClassMap.of(np.where(sure >= least[best], best, IGNORE)))
        for (sample, number, _), (sure, best) in zip(places, guesses(), strict=True)
    ]
    views = [view for view in views if (view.truth.class_id != IGNORE).any()]
    return lesson_of(views, classes, target.pixels, preprocess, train) if views else None
