"""What a detector learns from unlabelled photos: its own surest boxes."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from edgeplant.data.dataset import Dataset, Sample, Shape
from edgeplant.data.masks import patch_rle
from edgeplant.runtime.results import Boxes
from edgeplant.store.adapt_settings import AdaptSettings
from edgeplant.store.model_settings import TrainSettings
from edgeplant.tasks.objects.train_spec import make_train_spec
from edgeplant.training.adaptation import Unlabelled, class_thresholds
from edgeplant.training.loop import TrainSpec
from edgeplant.training.network import Network


def self_taught(
    network: Network, target: Unlabelled, settings: AdaptSettings, train: TrainSettings, outlined: bool
) -> TrainSpec | None:
    """A photo with no sure box is left out, since nothing says that it is empty."""
    assert settings.threshold is not None and target.postprocess.confidence is not None
    post = replace(target.postprocess, confidence=min(target.postprocess.confidence, settings.threshold))
    outputs, found = network.infer(target.inputs(), train.batch_size), []
    for sample in target.samples:
        layout = target.preprocess.layout(sample.size_wh)
        boxes = post(islice(outputs, len(layout.windows)), target.classes, layout).boxes
        assert boxes is not None
        found.append(boxes)
    every = Boxes.joined(found)
    least = class_thresholds(
        every.confidence, every.class_id, len(target.classes), settings.threshold, settings.balanced
    )
    sure = (boxes.take(boxes.confidence >= least[boxes.class_id]) for boxes in found)
    samples = tuple(
        _with(sample, boxes, target.classes) for sample, boxes in zip(target.samples, sure, strict=True) if boxes
    )
    if not samples:
        return None
    return make_train_spec(
        Dataset(Path(), "", "shapes", target.classes, samples), target.pixels, target.preprocess, train, outlined
    )


def _with(sample: Sample, boxes: Boxes, classes: tuple[str, ...]) -> Sample:
    shapes = []
    for index, (left, top, right, bottom) in enumerate(np.asarray(boxes.xyxy, float).tolist()):
        mask = boxes.masks[index] if boxes.masks else None
        rle = None if mask is None else patch_rle(mask.patch(), mask.corner_xy, sample.size_wh)
        shapes.append(Shape(classes[boxes.class_id[index]], (left, top, right, bottom), rle=rle))
    return replace(sample, split="train", shapes=tuple(shapes))
