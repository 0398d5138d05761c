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

SWIN = "swin_tiny_patch4_window7_224"
PATCH = 4  # pixels a side
HEAD_CHANNELS = 32
FIRST_HEADS = 3  # of attention, in the first stage at width 1


class SwinUnet(Segmenter):
    """A UNet of Swin stages, each with twice the channels of the one before."""

    lr_factor = 0.3

    def __init__(self, model: ModelSettings, classes: int) -> None:
        super().__init__()
        assert model.stages is not None
        first_dim = HEAD_CHANNELS * max(1, round(FIRST_HEADS * model.width))
        dims = [first_dim * 2**level for level in range(model.stages)]

        def stage(level: int, merging: bool) -> nn.Module:
            """A level's blocks. If `merging`, they start by halving the resolution of the level before."""
            source = level - 1 if merging else level
            width, height = (side // (PATCH * 2**source) for side in model.imgsz)
            return SwinTransformerStage(
                dim=dims[source],
                out_dim=dims[level],
                input_resolution=(height, width),
                depth=2,
                downsample=merging,
                num_heads=dims[level] // HEAD_CHANNELS,
                always_partition=True,
            )

        self.normalise = Normalise(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        self.patch_embed = PatchEmbed(
            img_size=None, patch_size=PATCH, embed_dim=dims[0], norm_layer=nn.LayerNorm, output_fmt="NHWC"
        )
        self.layers = nn.ModuleList(stage(level, merging=level > 0) for level in range(len(dims)))
        self.norm = nn.LayerNorm(dims[-1])
        self.last_norm = nn.LayerNorm(dims[0])
        self.expand = nn.ModuleList(PatchExpanding(2 * dim, dim, times=2) for dim in dims[:-1])
        self.join = nn.ModuleList(nn.Linear(2 * dim, dim) for dim in dims[:-1])
        self.up_layers = nn.ModuleList(stage(level, merging=False) for level in range(len(dims) - 1))
        self.to_pixels = PatchExpanding(dims[0], dims[0], times=PATCH)
        self.head = nn.Conv2d(dims[0], classes, 1)
        self.allow_crops(PATCH * 2 ** (len(dims) - 1))
        if model.pretrained:
            weights = backbones.create(SWIN, (224, 224), pretrained=True).state_dict()
            self.load_partial_weights(weights | {f"up_{name}": tensor for name, tensor in weights.items()}, rows_of=())

    def train(self, mode: bool = True) -> SwinUnet:
        """Switch the attention masks too: crops need masks of their own size, and an export needs fixed ones."""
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
            both = torch.cat([self.expand[level](tokens), skips[level]], -1)
            tokens = self.up_layers[level](self.join[level](both))
        return self.head(self.to_pixels(self.last_norm(tokens)).permute(0, 3, 1, 2))


class PatchExpanding(nn.Module):
    """Each token of (batch, height, width, channels) becomes `times` by `times` tokens."""

    def __init__(self, before: int, after: int, times: int) -> None:
        super().__init__()
        self.after = after
        self.times = times
        self.linear = nn.Linear(before, after * times**2, bias=False)
        self.norm = nn.LayerNorm(after)

    def forward(self, tokens: Tensor) -> Tensor:
        height, width = int(tokens.shape[1]), int(tokens.shape[2])
        times = self.times
        parts = self.linear(tokens).reshape(-1, width, times, times * self.after).transpose(1, 2)
        return self.norm(parts.reshape(-1, height * times, width * times, self.after))
