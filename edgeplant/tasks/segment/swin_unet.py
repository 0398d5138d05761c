"""Swin-Unet (Cao et al., 2021), from timm's Swin stages. As in the paper, both halves start from Swin-T's weights."""

from __future__ import annotations

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import PatchEmbed
from timm.models.swin_transformer import SwinTransformerBlock, SwinTransformerStage
from torch import Tensor, nn

from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks import backbones
from edgeplant.tasks.segment.segmenter import Segmenter
from edgeplant.training.network import Normalise

SWIN, PATCH, HEAD_CHANNELS = "swin_tiny_patch4_window7_224", 4, 32


class SwinUnet(Segmenter):
    lr_factor = 0.3

    def __init__(self, model: ModelSettings, classes: int) -> None:
        super().__init__()
        assert model.stages is not None
        dims = [HEAD_CHANNELS * max(1, round(3 * model.width)) << level for level in range(model.stages)]

        def stage(level: int, merging: bool) -> nn.Module:
            width, height = (side // PATCH >> (level - merging) for side in model.imgsz)
            shape = {"dim": dims[level - merging], "out_dim": dims[level], "input_resolution": (height, width)}
            heads = dims[level] // HEAD_CHANNELS
            return SwinTransformerStage(**shape, depth=2, downsample=merging, num_heads=heads, always_partition=True)  # type: ignore[arg-type]

        self.normalise = Normalise(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        self.patch_embed = PatchEmbed(None, PATCH, 3, dims[0], nn.LayerNorm, output_fmt="NHWC")
        self.layers = nn.ModuleList(stage(level, merging=level > 0) for level in range(len(dims)))
        self.norm, self.last_norm = nn.LayerNorm(dims[-1]), nn.LayerNorm(dims[0])
        self.expand = nn.ModuleList(PatchExpanding(2 * dim, dim, 2) for dim in dims[:-1])
        self.join = nn.ModuleList(nn.Linear(2 * dim, dim) for dim in dims[:-1])
        self.up_layers = nn.ModuleList(stage(level, merging=False) for level in range(len(dims) - 1))
        self.to_pixels, self.head = PatchExpanding(dims[0], dims[0], PATCH), nn.Conv2d(dims[0], classes, 1)
        self.allow_crops(PATCH << (len(dims) - 1))
        if model.pretrained:
            weights = backbones.create(SWIN, (224, 224), True).state_dict()
            self.load_partial_weights(weights | {f"up_{name}": tensor for name, tensor in weights.items()}, rows_of=())

    def train(self, mode: bool = True) -> SwinUnet:
        """Crops need attention masks of their own size; an export needs fixed ones."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, SwinTransformerBlock):
                module.dynamic_mask = mode
        return self

    def stages(self, pixels: Tensor) -> list[Tensor]:
        stages = [self.patch_embed(self.normalise(pixels))]
        for layer in self.layers:
            stages.append(layer(stages[-1]))
        return stages[1:]

    def forward(self, pixels: Tensor) -> Tensor:
        *skips, tokens = self.stages(pixels)
        tokens = self.norm(tokens)
        for level in reversed(range(len(skips))):
            tokens = self.up_layers[level](self.join[level](torch.cat([self.expand[level](tokens), skips[level]], -1)))
        return self.head(self.to_pixels(self.last_norm(tokens)).permute(0, 3, 1, 2))


class PatchExpanding(nn.Module):
    """Each token of (batch, height, width, channels) becomes `times` by `times` tokens."""

    def __init__(self, before: int, after: int, times: int) -> None:
        super().__init__()
        self.after, self.times = after, times
        self.linear, self.norm = nn.Linear(before, after * times**2, bias=False), nn.LayerNorm(after)

    def forward(self, tokens: Tensor) -> Tensor:
        height, width, times = int(tokens.shape[1]), int(tokens.shape[2]), self.times
        parts = self.linear(tokens).reshape(-1, width, times, times * self.after).transpose(1, 2)
        return self.norm(parts.reshape(-1, height * times, width * times, self.after))
