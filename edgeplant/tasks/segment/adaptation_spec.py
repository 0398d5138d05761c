"""A segmenter learns from unlabelled photos by training on its own surest pixels."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import cv2
import numpy as np
from scipy.special import softmax

from edgeplant.runtime.segments import ClassMap
from edgeplant.store.adapt_settings import AdaptSettings
from edgeplant.store.model_settings import TrainSettings
from edgeplant.tasks.segment.train_spec import IGNORE, View, spec_of_views
from edgeplant.training.adaptation import Unlabelled, class_thresholds
from edgeplant.training.loop import TrainSpec
from edgeplant.training.network import Network

# The thresholds come from a sample of the pixels: every `_STEP`th each way, of the first `_SURVEYED` inputs.
_SURVEYED = 128
_STEP = 3


def pseudo_labelled(
    network: Network, target: Unlabelled, settings: AdaptSettings, train: TrainSettings
) -> TrainSpec | None:
    """Label the target with the network's sure pixels, and ignore the rest. None if it is sure of no pixel."""
    assert settings.threshold is not None
    preprocess = target.preprocess
    classes = len(target.classes)
    places = [
        (sample, number, window)
        for sample in target.samples
        for number, window in enumerate(preprocess.layout(sample.size_wh).windows)
    ]

    def guesses() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each input's confidences and classes, with IGNORE in its padding."""
        for (_, _, window), outputs in zip(places, network.infer(target.inputs(), train.batch_size), strict=True):
            chances = softmax([cv2.resize(plane, preprocess.size_wh) for plane in outputs[0][0]], axis=0)
            x, y = window.corner_xy
            width, height = window.size_wh
            best = np.full(chances.shape[1:], IGNORE, np.uint8)
            best[y : y + height, x : x + width] = chances[:, y : y + height, x : x + width].argmax(axis=0)
            yield chances.max(axis=0), best

    surveyed_sure = []
    surveyed_best = []
    for sure, best in islice(guesses(), _SURVEYED):
        surveyed_sure.append(sure[::_STEP, ::_STEP].flatten())
        surveyed_best.append(best[::_STEP, ::_STEP].flatten())
    least = np.ones(IGNORE + 1)
    least[:classes] = class_thresholds(
        np.concatenate(surveyed_sure), np.concatenate(surveyed_best), classes, settings.threshold, settings.balanced
    )

    views = []
    for (sample, number, _), (sure, best) in zip(places, guesses(), strict=True):
        truth = ClassMap.of(np.where(sure >= least[best], best, IGNORE))
        if (truth.class_id != IGNORE).any():
            views.append(View(sample, number, truth))
    if not views:
        return None
    return spec_of_views(views, classes, target.pixels, preprocess, train)
