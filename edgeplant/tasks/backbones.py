"""Builds timm's models as backbones, whole or as a pyramid of feature maps."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks.base import WeightsUnavailableError
from edgeplant.training.network import Normalise, blank_batch

FIRST_STAGE_STRIDE = 4  # what is finer is a stem, and no stage
_CHANNEL_STEP = 8  # engines run multiples of this without padding


def create(name: str, size_wh: tuple[int, int], pretrained: bool, **options: Any) -> Any:
    """Build a timm model for inputs of this size. `options` go to `timm.create_model`."""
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
    _subsample_before_rgb_shortcuts(model)
    return model


def _subsample_before_rgb_shortcuts(model: nn.Module) -> None:
    """On a CPU, torch corrupts memory in the backward pass of a strided 1x1 convolution over RGB, as in a RepVGG."""
    for conv in model.modules():
        if not isinstance(conv, nn.Conv2d) or conv.in_channels != 3:
            continue
        if conv.kernel_size == (1, 1) and conv.stride == (2, 2) and conv.padding == (0, 0):
            conv.stride = (1, 1)
            conv.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :, ::2, ::2])


def has_batch_norm(network: nn.Module) -> bool:
    """Networks without it, such as transformers, forget their pretraining at the learning rate that suits a ResNet."""
    return any(isinstance(module, nn.BatchNorm2d) for module in network.modules())


@contextmanager
def trying_out(name: str, size_wh: tuple[int, int]) -> Iterator[Tensor]:
    """Yield a blank input for a first pass, whose failure is put down to the input size."""
    try:
        with torch.no_grad():
            yield blank_batch(size_wh)
    except (RuntimeError, AssertionError, ValueError) as error:
        size = f"{size_wh[0]}x{size_wh[1]}"
        raise EdgeplantError(f"{name} cannot take {size} input ({error}). Change --imgsz.") from error


def stage_levels(name: str, reductions: Sequence[int], stages: int | None) -> list[int]:
    """The indices among timm's feature levels of the first `stages`, or of all.

    Stages are the levels from 1/4 resolution down: a ResNet's four layers, a MobileNet's four last resolutions,
    a plain transformer's blocks.
    """
    levels = [index for index, reduction in enumerate(reductions) if reduction >= FIRST_STAGE_STRIDE]
    if stages is not None and stages > len(levels):
        raise EdgeplantError(f"{name} has {len(levels)} stages, so model.stages cannot be {stages}.")
    return levels[:stages]


def scaled(channels: int, width: float) -> int:
    """A number of channels times `width`, rounded to a number that engines run well."""
    return _CHANNEL_STEP * max(1, round(channels * width / _CHANNEL_STEP))


class Pyramid(nn.Module):
    """Gives a backbone's feature maps at the given strides, each (batch, channels, height, width).

    With no strides given, they run from its finest, 2 or 4, to its coarsest. A stride that the backbone lacks, since it
    is cut short or is a plain transformer, is resampled from the nearest.
    """

    def __init__(self, name: str, model: ModelSettings, strides: Sequence[int] = ()) -> None:
        super().__init__()
        finest = FIRST_STAGE_STRIDE if strides else 2
        options: dict[str, Any] = {"features_only": True}
        if model.stages is not None:
            options["out_indices"] = _out_indices(name, model, finest)
        self.body = create(name, model.imgsz, model.pretrained, **options)
        self.normalise = Normalise(self.body.pretrained_cfg["mean"], self.body.pretrained_cfg["std"])
        reductions = self.body.feature_info.reduction()
        self.levels = stage_levels(name, reductions, stages=None)
        self.channels_last = getattr(self.body, "output_fmt", None) == "NHWC"
        with trying_out(name, model.imgsz) as blank:
            shapes = [maps.shape for maps in self.eval().every_level(blank)]

        # Of levels with one resolution, the deepest stays.
        level_at = {
            model.imgsz[0] / shape[3]: level for level, shape in enumerate(shapes) if reductions[level] >= finest
        }
        if not strides:
            first_power = 1 if 2 in reductions else 2
            last_power = round(math.log2(max(level_at)))
            strides = [2**power for power in range(first_power, last_power + 1)]
        self.strides = strides
        self.sources = [level_at[_nearest_stride(level_at, stride)] for stride in strides]
        self.channels = [shapes[level][1] for level in self.sources]

    def every_level(self, pixels: Tensor) -> list[Tensor]:
        """All the maps that timm gives, with channels first."""
        levels = self.body(self.normalise(pixels))
        return [maps.permute(0, 3, 1, 2) if self.channels_last else maps for maps in levels]

    def stages(self, pixels: Tensor) -> list[Tensor]:
        levels = self.every_level(pixels)
        return [levels[level] for level in self.levels]

    def forward(self, pixels: Tensor) -> list[Tensor]:
        levels = self.every_level(pixels)
        height, width = int(pixels.shape[1]), int(pixels.shape[2])
        wanted = zip(self.sources, self.strides, strict=True)
        return [resampled(levels[level], (height // stride, width // stride)) for level, stride in wanted]


def _out_indices(name: str, model: ModelSettings, finest: int) -> tuple[int, ...]:
    """The feature levels to ask timm for: those from the `finest` stride to the last of `model.stages`."""
    levels = create(name, model.imgsz, pretrained=False, features_only=True).feature_info.get_dicts(idx=None)
    last = stage_levels(name, [level["reduction"] for level in levels], model.stages)[-1]
    return tuple(level.get("index", i) for i, level in enumerate(levels[: last + 1]) if level["reduction"] >= finest)


def _nearest_stride(strides: Iterable[float], wanted: int) -> float:
    return min(strides, key=lambda stride: max(stride / wanted, wanted / stride))


def resampled(maps: Tensor, size_hw: tuple[int, int]) -> Tensor:
    """Feature maps at another size: max-pooled where that is a whole fraction of theirs, or else repeated."""
    own_hw = int(maps.shape[2]), int(maps.shape[3])
    if own_hw == size_hw:
        return maps
    factor = own_hw[0] // size_hw[0]
    if own_hw == (factor * size_hw[0], factor * size_hw[1]):
        return functional.max_pool2d(maps, factor)
    return functional.interpolate(maps, size_hw, mode="nearest")
