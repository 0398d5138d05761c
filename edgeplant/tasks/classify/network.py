"""A classifier on any timm backbone, whole or cut after its first stages."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks import backbones
from edgeplant.training.network import Network, Normalise, blank_batch


class _StopEarlyError(Exception):
    """Carries a stage's output out of a forward pass."""


class Classifier(Network):
    """A timm backbone under a linear head. Its output is `logits`, (batch, classes)."""

    output_names = ("logits",)

    def __init__(self, model: ModelSettings, classes: int) -> None:
        super().__init__()
        self.backbone, self.last_level = self._build_backbone(model)
        self.size_wh = model.imgsz
        self.frozen = False  # the whole backbone
        self.frozen_stages = 0
        config = self.backbone.pretrained_cfg
        self.normalise = Normalise(model.mean or config["mean"], model.std or config["std"])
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

    def pool(self, maps: Tensor) -> Tensor:
        """What the head reads, from the last feature maps of a whole backbone."""
        return self.backbone.forward_head(maps)

    def stage_ends(self) -> list[nn.Module]:
        """The module that ends each of the stages that the backbone has kept."""
        levels = list(getattr(self.backbone, "feature_info", ()))
        if self.last_level is not None:
            levels = levels[: self.last_level + 1]
        names = [level["module"] for level in levels if level["reduction"] >= backbones.FIRST_STAGE_STRIDE]
        modules = dict(self.backbone.named_modules())
        return [modules[name] for name in names] if all(name in modules for name in names) else []

    def stages(self, pixels: Tensor) -> list[Tensor]:
        outputs, _ = self._tapped(pixels, lambda output: output)
        return outputs

    def features_by_stage(self, pixels: Tensor) -> list[Tensor]:
        """From one pass, what the head would read were the backbone cut after each stage. The last is `features`."""
        shallower, features = self._tapped(pixels, self._pool_stage)
        return [*shallower[:-1], features]

    def run_frozen_stages(self, pixels: Tensor) -> Tensor:
        """The output of the last stage that is frozen. The others do not run."""

        def stop(module: nn.Module, inputs: object, output: Tensor) -> None:
            raise _StopEarlyError(output)

        with self.stage_ends()[self.frozen_stages - 1].register_forward_hook(stop):
            try:
                self.features(pixels)
            except _StopEarlyError as stopped:
                return stopped.args[0]
        raise EdgeplantError("This backbone does not run its stages in turn, so train.freeze does not apply.")

    def run_after_frozen_stages(self, outputs: Tensor) -> Tensor:
        """The logits, from `run_frozen_stages`'s outputs.

        timm cannot start in the middle, so one blank photo goes through the frozen stages, and is replaced after them.
        """
        if outputs.ndim == 4:
            outputs = outputs.contiguous(memory_format=torch.channels_last)
        with self.stage_ends()[self.frozen_stages - 1].register_forward_hook(lambda *_: outputs):
            return self(blank_batch(self.size_wh).to(outputs.device))

    @torch.no_grad()
    def can_skip_frozen_stages(self) -> bool:
        """Whether all that later stages need goes through the frozen ones' output, as it does in a chain of stages."""
        width, height = self.size_wh
        noise = torch.randint(256, (2, height, width, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
        noise = noise.to(self.eval().head.weight.device)
        try:
            return torch.allclose(self.run_after_frozen_stages(self.run_frozen_stages(noise)), self(noise), atol=1e-3)
        except (RuntimeError, AttributeError):
            return False

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.features(pixels))

    def class_rows(self) -> dict[str, tuple[int, int]]:
        return {"head.weight": (0, 1), "head.bias": (0, 1)}

    def freeze(self, stages: int | None, size_wh: tuple[int, int]) -> None:
        if stages is not None:
            super().freeze(stages, size_wh)
            self.frozen_stages = stages
            return
        self.backbone.requires_grad_(False)
        self.frozen = True
        self.lr_factor = 10.0

    def train(self, mode: bool = True) -> Classifier:
        super().train(mode)
        if self.frozen:
            self.backbone.eval()  # no dropout either
        return self

    def _build_backbone(self, model: ModelSettings) -> tuple[Any, int | None]:
        """The backbone, and if it is cut, its last level among timm's."""
        backbone = backbones.create(model.name, model.imgsz, model.pretrained, num_classes=0)
        return backbone, None if model.stages is None else _cut(backbone, model.name, model.stages)

    def _pool_stage(self, output: Tensor) -> Tensor:
        return output.mean(dim=(2, 3)) if output.ndim == 4 else output.mean(dim=1)

    def _tapped(self, pixels: Tensor, read: Callable[[Tensor], Tensor]) -> tuple[list[Tensor], Tensor]:
        """Run the backbone. Returns what `read` makes of each stage's output, and the features."""
        outputs: list[Tensor] = []

        def tap(module: nn.Module, inputs: object, output: object) -> None:
            if isinstance(output, Tensor):
                outputs.append(read(output))

        with ExitStack() as hooks:
            for module in self.stage_ends():
                hooks.enter_context(module.register_forward_hook(tap))
            features = self.features(pixels)
        return outputs, features


def _cut(backbone: Any, name: str, stages: int) -> int:
    """Drop all that follows a stage, and return that stage's index among timm's feature levels."""
    if not hasattr(backbone, "prune_intermediate_layers"):
        raise EdgeplantError(f"timm cannot cut {name} into stages. Leave model.stages out, or choose another model.")
    last = backbones.stage_levels(name, [level["reduction"] for level in backbone.feature_info], stages)[-1]
    backbone.prune_intermediate_layers([last], prune_norm=True)
    return last
