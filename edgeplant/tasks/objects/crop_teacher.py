"""DINOv2's opinion of each labelled box, from which a detector's class head learns which diseases look alike.

A linear head on DINOv2 names a cut-out leaf far better than a small detector does. It sees each box once.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgeplant.data.dataset import Sample
from edgeplant.data.outlines import pixel_box
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.progress import track
from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks.classify.dinov2 import DinoClassifier
from edgeplant.training.hardware import Hardware
from edgeplant.training.logistic import fit_logistic
from edgeplant.training.memory import map_batches

_CROP = Preprocess((112, 112))
_BATCH_SIZE = 32


@functools.lru_cache(maxsize=1)  # a search asks again for each training
def crop_logits(
    samples: tuple[Sample, ...], classes: tuple[str, ...], teacher: str, hardware: Hardware
) -> dict[Sample, np.ndarray]:
    """For each photo, the logits of its shapes, (shapes, classes), by a linear head that is fitted to all of them."""
    features = _features(samples, teacher, hardware)
    class_ids = torch.tensor([classes.index(shape.label) for sample in samples for shape in sample.shapes])
    truth = functional.one_hot(class_ids, len(classes)).float()
    head = fit_logistic(features, truth, _cross_entropy, val_loss=None)
    ends = np.cumsum([len(sample.shapes) for sample in samples])
    return dict(zip(samples, np.split(head(features).detach().numpy(), ends[:-1]), strict=True))


def _cross_entropy(head: nn.Module, features: Tensor, truth: Tensor) -> Tensor:
    return functional.cross_entropy(head(features), truth)


def _features(samples: Sequence[Sample], teacher: str, hardware: Hardware) -> Tensor:
    with torch.random.fork_rng([]):  # the run must not depend on whether the logits were cached
        network = DinoClassifier(ModelSettings(name=teacher, imgsz=_CROP.size_wh), 2).eval().to(hardware.device)

    def run(crops: list[np.ndarray]) -> Tensor:
        return network.features(torch.from_numpy(np.stack(crops)).to(hardware.device)).float().cpu()

    with torch.no_grad(), hardware.frozen_autocast():
        return torch.cat(list(map_batches(run, _crops(samples), _BATCH_SIZE)))


def _crops(samples: Sequence[Sample]) -> Iterator[np.ndarray]:
    for sample in track(samples, "Showing the boxes to DINOv2", len(samples)):
        if not sample.shapes:
            continue
        photo = read_photo(sample.path)
        for shape in sample.shapes:
            left, top, right, bottom = pixel_box(shape.xyxy, sample.size_wh)
            yield _CROP(photo[top:bottom, left:right])[0]
