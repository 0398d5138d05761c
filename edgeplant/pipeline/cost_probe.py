"""An estimate of what an epoch takes, from a few timed steps and a real batch."""

from __future__ import annotations

import math
from functools import partial

from edgeplant.data.pixels import PixelCache
from edgeplant.data.subsets import limit_train
from edgeplant.pipeline.model_io import new_network
from edgeplant.pipeline.photos import DecodedPhotos
from edgeplant.pipeline.protocols import CostProbe, EpochCost
from edgeplant.store.model_settings import TrainSettings
from edgeplant.store.recipe import Recipe
from edgeplant.training.hardware import Hardware
from edgeplant.training.loop import loader_threads
from edgeplant.training.network import Network
from edgeplant.training.pace import loading_seconds_per_input, seconds_per_input
from edgeplant.training.step import crops_of, with_defaults

_FORWARD_SHARE = 0.35  # a forward pass, as a share of a training step
_TIMED_PHOTOS = 4  # that the timed batch is made of
_CACHE_MB = 100
_EPOCH_OVERHEAD_S = 0.15  # for each epoch's score and checkpoint


class NetworkCostProbe(CostProbe):
    """The `CostProbe` of one network."""

    def __init__(self, photos: DecodedPhotos) -> None:
        self._photos = photos
        self._cache = PixelCache(_CACHE_MB)  # its own, since the photos are loaded only at the sizes that it admits

    def epoch_cost(self, recipe: Recipe, hardware: Hardware) -> EpochCost:
        task = self._photos.task
        dataset = self._photos.dataset
        network = new_network(task, recipe.changed({"model.pretrained": False}), dataset.classes)
        settings = with_defaults(recipe.train, network)
        preprocess = task.preprocess(recipe.model)
        crop_wh, crops = crops_of(settings, preprocess.size_wh)
        loss_and_targets = task.dummy_loss_and_targets(settings.batch_size, crop_wh)
        step_s = seconds_per_input(network, crop_wh, loss_and_targets, settings, hardware)
        loading_s = self._loading_s(recipe, settings, hardware)
        # Beside a GPU, batches are made while it works.
        input_s = max(step_s, loading_s) if loader_threads(hardware) else step_s + loading_s

        train_s = input_s * crops * task.inputs_in_epoch(dataset, preprocess)
        val_inputs = sum(len(preprocess.layout(sample.size_wh).windows) for sample in dataset.split("val"))
        val_s = _FORWARD_SHARE * step_s * val_inputs * math.prod(preprocess.size_wh) / math.prod(crop_wh)
        return EpochCost(train_s + val_s + _EPOCH_OVERHEAD_S, fixed_input_size=_has_fixed_input_size(network))

    def _loading_s(self, recipe: Recipe, settings: TrainSettings, hardware: Hardware) -> float:
        """The seconds per input of making a batch from a few train photos, with the recipe's augmentation."""
        task = self._photos.task
        preprocess = task.preprocess(recipe.model)
        few = limit_train(self._photos.dataset, _TIMED_PHOTOS)
        few = few.without(self._cache.preload(few.split("train"), [preprocess]))
        if not few.split("train"):  # which is reported when all the photos are loaded
            return 0.0
        pixels = partial(self._cache.get, preprocess=preprocess)
        spec = task.make_train_spec(few, pixels, preprocess, settings, recipe.model)
        return loading_seconds_per_input(spec, settings.batch_size, hardware)


def _has_fixed_input_size(network: Network) -> bool:
    """timm marks such backbones, as most transformers are."""
    return any(getattr(module, "pretrained_cfg", {}).get("fixed_input_size") for module in network.modules())
