"""timm's models as backbones."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks.base import WeightsUnavailableError
from edgeplant.training.network import Normalise


def create(name: str, size_wh: tuple[int, int], pretrained: bool, **options: Any) -> Any:
    if not timm.is_model(name):
        raise EdgeplantError(f"timm has no model {name!r}. {suggest(name, timm.list_models())}")
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise EdgeplantError(f"{name}: {error}") from error
    if config and config.fixed_input_size:
        options["img_size"] = size_wh[::-1]
    try:
        model = timm.create_model(name, pretrained=pretrained, **options)
    except (AssertionError, TypeError) as error:
        raise EdgeplantError(f"{name} cannot be built for this task and --imgsz: {error}") from error
    except Exception as error:  # the hub's and its HTTP client's errors share no other base
        if not pretrained:
            raise EdgeplantError(f"{name} cannot be built for this task: {error}") from error
        raise WeightsUnavailableError(name, "huggingface.co", error) from error
    # On a CPU, torch corrupts memory in the backward pass of a strided 1x1 convolution over RGB, as in a RepVGG.
    for conv in (module for module in model.modules() if isinstance(module, nn.Conv2d)):
        if (conv.in_channels, conv.kernel_size, conv.stride, conv.padding) == (3, (1, 1), (2, 2), (0, 0)):
            conv.stride = 1, 1
            conv.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :, ::2, ::2])
    return model


@contextmanager
def trying_out(name: str, size_wh: tuple[int, int]) -> Iterator[Tensor]:
    """Yield a blank input for a first pass, whose failure is put down to the input size."""
    try:
        with torch.no_grad():
            yield torch.zeros(1, size_wh[1], size_wh[0], 3, dtype=torch.uint8)
    except (RuntimeError, AssertionError, ValueError) as error:
        size = f"{size_wh[0]}x{size_wh[1]}"
        raise EdgeplantError(f"{name} cannot take {size} input ({error}). Change --imgsz.") from error


def stage_levels(name: str, reductions: Sequence[int], stages: int | None) -> list[int]:
    """The indices among timm's feature levels of the first `stages`, or of all.

    Stages are the levels from 1/4 resolution down: a ResNet's four layers, a MobileNet's four last resolutions,
    a plain transformer's blocks.
    """
    levels = [index for index, reduction in enumerate(reductions) if reduction >= 4]
    if stages is not None and stages > len(levels):
        raise EdgeplantError(f"{name} has {len(levels)} stages, so model.stages cannot be {stages}.")
    return levels[:stages]


def scaled(channels: int, width: float) -> int:
    """In steps of 8, which engines run without padding."""
    return max(8, round(channels * width / 8) * 8)


class Pyramid(nn.Module):
    """Pixels -> a backbone's feature maps at the given strides, each (batch, channels, height, width).

    With no strides given, they run from its finest, 2 or 4, to its coarsest. A stride that the backbone lacks, since it
    is cut short or is a plain transformer, is resampled from the nearest.
    """

    def __init__(self, name: str, model: ModelSettings, strides: Sequence[int] = ()) -> None:
        super().__init__()
        finest, options = 4 if strides else 2, dict[str, Any](features_only=True)
        if model.stages is not None:
            every = create(name, model.imgsz, False, **options).feature_info.get_dicts(idx=None)
            last = stage_levels(name, [level["reduction"] for level in every], model.stages)[-1]
            kept = (each.get("index", i) for i, each in enumerate(every[: last + 1]) if each["reduction"] >= finest)
            options["out_indices"] = tuple(kept)
        self.body = create(name, model.imgsz, model.pretrained, **options)
        self.normalise = Normalise(self.body.pretrained_cfg["mean"], self.body.pretrained_cfg["std"])
        reductions = self.body.feature_info.reduction()
        self.levels = stage_levels(name, reductions, None)
        self.channels_last = getattr(self.body, "output_fmt", None) == "NHWC"
        with trying_out(name, model.imgsz) as blank:
            shapes = [maps.shape for maps in self.eval().every_level(blank)]
        # Of levels with one resolution, the deepest.
        by_stride = {model.imgsz[0] / shape[3]: i for i, shape in enumerate(shapes) if reductions[i] >= finest}
        powers = range(1 if 2 in reductions else 2, round(math.log2(max(by_stride))) + 1)
        self.strides = strides or [2**power for power in powers]
        self.sources = [by_stride[min(by_stride, key=lambda own: max(own / s, s / own))] for s in self.strides]
        self.channels = [shapes[level][1] for level in self.sources]

    def every_level(self, pixels: Tensor) -> list[Tensor]:
        return [maps.permute(0, 3, 1, 2) if self.channels_last else maps for maps in self.body(self.normalise(pixels))]

    def stages(self, pixels: Tensor) -> list[Tensor]:
        levels = self.every_level(pixels)
        return [levels[level] for level in self.levels]

    def forward(self, pixels: Tensor) -> list[Tensor]:
        levels, height, width = self.every_level(pixels), int(pixels.shape[1]), int(pixels.shape[2])
        wanted = zip(self.sources, self.strides, strict=True)
        return [resampled(levels[level], (height // stride, width // stride)) for level, stride in wanted]


def resampled(maps: Tensor, size_hw: tuple[int, int]) -> Tensor:
    own_hw = int(maps.shape[2]), int(maps.shape[3])
    if own_hw == size_hw:
        return maps
    if (factor := own_hw[0] // size_hw[0]) and own_hw == (factor * size_hw[0], factor * size_hw[1]):
        return functional.max_pool2d(maps, factor)
    return functional.interpolate(maps, size_hw, mode="nearest")
