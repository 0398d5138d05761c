"""A classifier on any timm backbone, whole or cut after its first stages."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks import backbones
from edgeplant.training.network import Network, Normalise


class Classifier(Network):
    """A timm backbone under a linear head. Its output is `logits`, (batch, classes)."""

    output_names = ("logits",)

    def __init__(self, model: ModelSettings, classes: int) -> None:
        super().__init__()
        self.backbone = backbones.create(model.name, model.imgsz, model.pretrained, num_classes=0)
        self.last_level = None if model.stages is None else _cut(self.backbone, model.name, model.stages)
        self.frozen = False
        config = self.backbone.pretrained_cfg
        self.normalise = Normalise(config["mean"], config["std"])
        self.eval()
        with backbones.trying_out(model.name, model.imgsz) as blank:
            channels = self.features(blank).shape[1]
        self.head = nn.Linear(channels, classes)
        if not backbones.has_batch_norm(self):
            self.lr_factor = 0.1

    def features(self, pixels: Tensor) -> Tensor:
        """What the head reads: (batch, channels)."""
        if self.last_level is None:
            return self.backbone(self.normalise(pixels))
        return nn.functional.adaptive_avg_pool2d(self.cut_maps(pixels), 1).flatten(1)

    def cut_maps(self, pixels: Tensor) -> Tensor:
        """The last stage's feature maps, (batch, channels, height, width), of a backbone that is cut."""
        (maps,) = self.backbone.forward_intermediates(
            self.normalise(pixels), indices=[self.last_level], stop_early=True, intermediates_only=True
        )
        return maps

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.features(pixels))

    def class_rows(self) -> dict[str, tuple[int, int]]:
        return {"head.weight": (0, 1), "head.bias": (0, 1)}

    def freeze(self, stages: int | None, size_wh: tuple[int, int]) -> None:
        """Freeze the whole backbone, whatever `stages` says: the task refuses `train.freeze`."""
        self.backbone.requires_grad_(False)
        self.frozen = True
        self.lr_factor = 10.0

    def train(self, mode: bool = True) -> Classifier:
        super().train(mode)
        self.backbone.train(mode and not self.frozen)  # no dropout either
        return self


def _cut(backbone: Any, name: str, stages: int) -> int:
    """Drop all that follows a stage, and return that stage's index among timm's feature levels."""
    if not hasattr(backbone, "prune_intermediate_layers"):
        raise EdgeplantError(f"timm cannot cut {name} into stages. Leave model.stages out, or choose another model.")
    last = backbones.stage_levels(name, [level["reduction"] for level in backbone.feature_info], stages)[-1]
    backbone.prune_intermediate_layers([last], prune_norm=True)
    return last
