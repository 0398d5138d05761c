"""UNet (Ronneberger et al., 2015) and Attention UNet (Oktay et al., 2018), with padding and batch norm.

segmentation-models-pytorch has neither, but their blocks are its own.
"""

from __future__ import annotations

from itertools import pairwise

import torch
from segmentation_models_pytorch.base.modules import Conv2dReLU
from segmentation_models_pytorch.decoders.unet.decoder import UnetCenterBlock as DoubleConv
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional

from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks.backbones import scaled
from edgeplant.tasks.segment.segmenter import Segmenter
from edgeplant.training.network import Normalise


class Unet(Segmenter):
    """The classic UNet. Level 0 is at the input's resolution, and each further one at half of that before."""

    channels: tuple[int, ...] = (64, 128, 256, 512, 1024)

    def __init__(self, model: ModelSettings, classes: int) -> None:
        super().__init__()
        assert model.stages is not None
        widths = [scaled(count, model.width) for count in self.channels[: model.stages + 2]]
        steps = list(enumerate(pairwise(widths)))
        self.normalise = Normalise(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        self.down = nn.ModuleList(
            self.block(level, before, after) for level, (before, after) in enumerate(pairwise([3, *widths]))
        )
        self.enlarge = nn.ModuleList(self.enlarging(coarse, fine) for _, (fine, coarse) in steps)
        self.up = nn.ModuleList(self.block(level, 2 * fine, fine) for level, (fine, _) in steps)
        self.head = nn.Conv2d(widths[0], classes, 1)
        self.allow_crops(2 ** len(steps))

    def block(self, level: int, before: int, after: int) -> nn.Module:
        """The convolutions of one level, from `before` channels to `after`."""
        return DoubleConv(before, after)

    def enlarging(self, coarse: int, fine: int) -> nn.Module:
        """The layer that doubles a level's resolution, from `coarse` channels to `fine`."""
        return nn.ConvTranspose2d(coarse, fine, 2, stride=2)

    def passed(self, level: int, skip: Tensor, coarser: Tensor) -> Tensor:
        """What the decoder gets of a skip connection."""
        return skip

    def levels(self, pixels: Tensor) -> list[Tensor]:
        """The encoder's feature maps, finest first."""
        levels = [self.down[0](self.normalise(pixels))]
        for block in self.down[1:]:
            levels.append(block(functional.max_pool2d(levels[-1], 2)))
        return levels

    def stages(self, pixels: Tensor) -> list[Tensor]:
        return self.levels(pixels)[2:]

    def forward(self, pixels: Tensor) -> Tensor:
        *skips, maps = self.levels(pixels)
        for level in reversed(range(len(skips))):
            maps = self.enlarge[level](maps)
            maps = self.up[level](torch.cat([self.passed(level, skips[level], maps), maps], 1))
        return self.head(maps)


class SmallUnet(Unet):
    """A UNet half as wide, and less at its coarsest levels, with no transposed convolution."""

    channels = (32, 64, 128, 224, 256)

    def enlarging(self, coarse: int, fine: int) -> nn.Module:
        return nn.Sequential(Conv2dReLU(coarse, fine, 1), nn.Upsample(scale_factor=2))


class AttentionUnet(Unet):
    """A UNet whose coarser features weigh each place of a skip. As in most 2D versions, they are enlarged first."""

    def __init__(self, model: ModelSettings, classes: int) -> None:
        super().__init__(model, classes)
        widths = [scaled(count, model.width) for count in self.channels[: len(self.up)]]
        self.gates = nn.ModuleList(
            nn.Sequential(Conv2dReLU(2 * width, width // 2, 1), nn.Conv2d(width // 2, 1, 1), nn.Sigmoid())
            for width in widths
        )

    def enlarging(self, coarse: int, fine: int) -> nn.Module:
        return nn.Sequential(nn.Upsample(scale_factor=2), Conv2dReLU(coarse, fine, 3, padding=1))

    def passed(self, level: int, skip: Tensor, coarser: Tensor) -> Tensor:
        return self.gates[level](torch.cat([skip, coarser], 1)) * skip
