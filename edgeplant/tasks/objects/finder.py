"""The base class of the networks that find objects."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from edgeplant.runtime.decode import Postprocess
from edgeplant.store.model_settings import ModelSettings
from edgeplant.training.network import Network

log = logging.getLogger("edgeplant")
UNTUNED_CONFIDENCE = 0.25


@dataclass(frozen=True)
class Dense:
    """What a network makes of every place of a batch, before any is picked out. A student learns it from a teacher."""

    features: Mapping[int, Tensor]  # the maps that its heads read, by stride
    scores: Tensor | None = None  # these two as `runtime.decode.yolo` describes them; an R-CNN has neither
    sides: Tensor | None = None


def reach_of(sides: Tensor) -> Tensor:
    """How far each place's box reaches to each side, in cells: (batch, 4, places)."""
    bins = sides.shape[1] // 4
    if bins == 1:
        return sides.float().clamp(min=0)
    shares = sides.float().unflatten(1, (4, bins)).softmax(dim=2)
    return torch.arange(bins, device=sides.device, dtype=torch.float) @ shares


class Finder(Network):
    """A network that finds objects. It brings its own loss, and says how its outputs are decoded."""

    postprocess: Postprocess  # how its outputs are decoded, before a threshold is chosen

    def loss(self, pixels: Tensor, objects: Tensor, owners: Tensor | None = None) -> Tensor:
        """The mean loss over a batch.

        `objects`, (batch, n, 5), holds a class and a box in the input's pixels; rows of class -1 pad it at the end.
        With `train.crop_teacher`, each row goes on with that teacher's logit for each class.
        `owners`, (batch, height, width), gives each pixel the row of its object, counted from 1, or 0.
        """
        return self.loss_and_dense(pixels, objects, owners)[0]

    def loss_and_dense(self, pixels: Tensor, objects: Tensor, owners: Tensor | None = None) -> tuple[Tensor, Dense]:
        """The `loss` and the `dense` outputs, from one pass."""
        raise NotImplementedError

    def dense(self, pixels: Tensor) -> Dense:
        raise NotImplementedError

    def load_coco_weights(self, model: ModelSettings, weights: Mapping[str, Tensor]) -> None:
        """Start from the published weights, and warn if they had to be cut to fit."""
        share = self.load_partial_weights(weights, rows_of=())
        if model.width != 1 or model.depth != 1:
            log.warning(
                "At this width and depth, %s's COCO weights are cut to fit, and give %.0f%% of the network's. "
                "Expect a slower start than at its published size.",
                model.name,
                100 * share,
            )
