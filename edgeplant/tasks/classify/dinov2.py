"""A classifier on DINOv2 (Oquab and others, 2023), whose head reads the class token and the mean patch."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks import backbones
from edgeplant.tasks.classify.foundation import FOUNDATION_MODELS
from edgeplant.tasks.classify.network import Classifier

STAGES = 4
_BLOCKS_IN_STAGE = 3


class DinoClassifier(Classifier):
    """Its twelve blocks count as four stages, as a ResNet has."""

    def features(self, pixels: Tensor) -> Tensor:
        return self.pool(self.backbone.forward_features(self.normalise(pixels)))

    def pool(self, maps: Tensor) -> Tensor:
        return torch.cat([maps[:, 0], maps[:, 1:].mean(dim=1)], dim=1)

    def stage_ends(self) -> list[nn.Module]:
        return list(self.backbone.blocks[_BLOCKS_IN_STAGE - 1 :: _BLOCKS_IN_STAGE])

    def _pool_stage(self, output: Tensor) -> Tensor:
        return self.pool(self.backbone.norm(output))

    def _build_backbone(self, model: ModelSettings) -> tuple[Any, int | None]:
        if model.stages is not None and model.stages > STAGES:
            raise EdgeplantError(f"{model.name} has {STAGES} stages, so model.stages cannot be {model.stages}.")
        backbone = backbones.create(
            FOUNDATION_MODELS[model.name].timm_name, model.imgsz, model.pretrained, num_classes=0
        )
        backbone.blocks = backbone.blocks[: _BLOCKS_IN_STAGE * (model.stages or STAGES)]
        return backbone, None
