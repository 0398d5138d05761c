"""A classifier on any timm backbone, whole or cut after its first stages."""

from __future__ import annotations

from typing import Any

import timm
import torch
from torch import Tensor, nn

from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks import WeightsUnavailableError


class Classifier(nn.Module):
    """(batch, height, width, 3) uint8 RGB -> (batch, classes) logits. Normalisation is inside, so it is exported."""

    mean: Tensor
    scale: Tensor

    def __init__(self, model: ModelSettings, classes: int, frozen: bool = False) -> None:
        super().__init__()
        self.backbone: Any = _create_backbone(model)
        self.frozen, self.size_wh = frozen, model.imgsz
        self.last_level = None if model.stages is None else _cut(self.backbone, model.name, model.stages)
        config: Any = self.backbone.pretrained_cfg
        self.register_buffer("mean", 255 * torch.tensor(config["mean"]))
        self.register_buffer("scale", 1 / (255 * torch.tensor(config["std"])))
        width, height = model.imgsz
        try:
            with torch.no_grad():
                channels = self.eval().features(torch.zeros(1, height, width, 3, dtype=torch.uint8)).shape[1]
        except (RuntimeError, AssertionError, ValueError) as error:
            raise EdgeplantError(
                f"{model.name} cannot take {width}x{height} input ({error}). Change --imgsz."
            ) from error
        self.head = nn.Linear(channels, classes)
        self.backbone.requires_grad_(not frozen)

    def features(self, pixels: Tensor) -> Tensor:
        # Whole rows at a time: engines vectorise that, but crawl when they broadcast over three channels.
        width, height = self.size_wh
        rows = (pixels.float().reshape(-1, height, 3 * width) - self.mean.repeat(width)) * self.scale.repeat(width)
        normalised = rows.reshape(-1, height, width, 3).permute(0, 3, 1, 2)
        if self.last_level is None:
            return self.backbone(normalised)
        (maps,) = self.backbone.forward_intermediates(
            normalised, indices=[self.last_level], stop_early=True, intermediates_only=True
        )
        return nn.functional.adaptive_avg_pool2d(maps, 1).flatten(1)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.features(pixels))

    def train(self, mode: bool = True) -> Classifier:
        super().train(mode)
        self.backbone.train(mode and not self.frozen)  # frozen includes batch norm's statistics
        return self


def _create_backbone(model: ModelSettings) -> nn.Module:
    if not timm.is_model(model.name):
        raise EdgeplantError(f"timm has no model {model.name!r}. {suggest(model.name, timm.list_models())}")
    try:
        config = timm.get_pretrained_cfg(model.name)
    except RuntimeError as error:
        raise EdgeplantError(f"{model.name}: {error}") from error
    sized: dict[str, Any] = {"img_size": model.imgsz[::-1]} if config and config.fixed_input_size else {}
    try:
        return timm.create_model(model.name, pretrained=model.pretrained, num_classes=0, **sized)
    except (AssertionError, TypeError) as error:
        raise EdgeplantError(f"{model.name} cannot be built for this --imgsz: {error}") from error
    except Exception as error:  # the hub's and its HTTP client's errors share no other base
        if not model.pretrained:
            raise
        raise WeightsUnavailableError(
            f"The pretrained weights of {model.name} cannot be had ({type(error).__name__}). Check the connection to "
            "huggingface.co, choose another --model, or train from random weights with --no-pretrained."
        ) from error


def _cut(backbone: Any, name: str, stages: int) -> int:
    """Drop all that follows a stage, and return that stage's index among timm's feature levels.

    Stages are the levels from 1/4 resolution down: a ResNet's four layers, a MobileNet's four last resolutions,
    a plain transformer's blocks.
    """
    if not hasattr(backbone, "prune_intermediate_layers"):
        raise EdgeplantError(f"timm cannot cut {name} into stages. Leave model.stages out, or choose another model.")
    levels = [index for index, level in enumerate(backbone.feature_info) if level["reduction"] >= 4]
    if stages > len(levels):
        raise EdgeplantError(f"{name} has {len(levels)} stages, so model.stages cannot be {stages}.")
    backbone.prune_intermediate_layers([levels[stages - 1]], prune_norm=True)
    return levels[stages - 1]
