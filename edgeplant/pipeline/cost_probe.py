"""An estimate of what an epoch takes, from a few timed steps."""

from __future__ import annotations

import math

from edgeplant.pipeline.model_io import new_network
from edgeplant.pipeline.photos import DecodedPhotos
from edgeplant.pipeline.protocols import CostProbe, EpochCost
from edgeplant.store.recipe import Recipe
from edgeplant.training.hardware import Hardware
from edgeplant.training.network import Network
from edgeplant.training.pace import seconds_per_input
from edgeplant.training.step import crops_of, with_defaults

_FORWARD_SHARE = 0.35  # a forward pass, as a share of a training step
_AUGMENT_S = 3e-4  # for each input
_EPOCH_OVERHEAD_S = 0.15  # for each epoch's score and checkpoint


class NetworkCostProbe(CostProbe):
    """The `CostProbe` of one network."""

    def __init__(self, photos: DecodedPhotos) -> None:
        self._photos = photos

    def epoch_cost(self, recipe: Recipe, hardware: Hardware) -> EpochCost:
        task = self._photos.task
        dataset = self._photos.dataset
        network = new_network(task, recipe.changed({"model.pretrained": False}), dataset.classes)
        settings = with_defaults(recipe.train, network)
        preprocess = task.preprocess(recipe.model)
        crop_wh, crops = crops_of(settings, preprocess.size_wh)
        loss_and_targets = task.dummy_loss_and_targets(settings.batch_size, crop_wh)
        step_s = seconds_per_input(network, crop_wh, loss_and_targets, settings, hardware)

        train_s = (step_s + _AUGMENT_S) * crops * task.inputs_in_epoch(dataset, preprocess)
        val_inputs = sum(len(preprocess.layout(sample.size_wh).windows) for sample in dataset.split("val"))
        val_s = _FORWARD_SHARE * step_s * val_inputs * math.prod(preprocess.size_wh) / math.prod(crop_wh)
        return EpochCost(train_s + val_s + _EPOCH_OVERHEAD_S, fixed_input_size=_has_fixed_input_size(network))


def _has_fixed_input_size(network: Network) -> bool:
    """timm marks such backbones, as most transformers are."""
    return any(getattr(module, "pretrained_cfg", {}).get("fixed_input_size") for module in network.modules())
