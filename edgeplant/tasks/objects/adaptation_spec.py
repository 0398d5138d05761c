"""A detector learns from unlabelled photos by training on its own surest boxes."""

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


def pseudo_labelled(
    network: Network, target: Unlabelled, settings: AdaptSettings, train: TrainSettings, outlined: bool
) -> TrainSpec | None:
    """Label the target with the network's sure boxes. A photo with none is left out: it may not be empty."""
    assert settings.threshold is not None and target.postprocess.confidence is not None
    post = replace(target.postprocess, confidence=min(target.postprocess.confidence, settings.threshold))
    outputs = network.infer(target.inputs(), train.batch_size)
    found = []
    for sample in target.samples:
        layout = target.preprocess.layout(sample.size_wh)
        boxes = post(islice(outputs, len(layout.windows)), target.classes, layout).boxes
        assert boxes is not None
        found.append(boxes)
    every = Boxes.joined(found)
    least = class_thresholds(
        every.confidence, every.class_id, len(target.classes), settings.threshold, settings.balanced
    )
    samples = []
    for sample, boxes in zip(target.samples, found, strict=True):
        if sure := boxes.take(boxes.confidence >= least[boxes.class_id]):
            samples.append(_labelled(sample, sure, target.classes))
    if not samples:
        return None
    dataset = Dataset(root=Path(), format="", kind="shapes", classes=target.classes, samples=tuple(samples))
    return make_train_spec(dataset, target.pixels, target.preprocess, train, outlined)


def _labelled(sample: Sample, boxes: Boxes, classes: tuple[str, ...]) -> Sample:
    shapes = []
    for index, (left, top, right, bottom) in enumerate(np.asarray(boxes.xyxy, float).tolist()):
        rle = None
        if boxes.masks:
            mask = boxes.masks[index]
            rle = patch_rle(mask.patch(), mask.corner_xy, sample.size_wh)
        shapes.append(Shape(classes[boxes.class_id[index]], (left, top, right, bottom), rle=rle))
    return replace(sample, split="train", shapes=tuple(shapes))
