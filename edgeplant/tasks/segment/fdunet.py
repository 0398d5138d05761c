"""`fdunet-lrsa`: our own reading of FDUNet-LRSA.

The model is published by name only, so this is not its authors' architecture, and their figures do not apply to it.
It is a UNet whose second convolution at each level is frequency-dynamic, with local-region self-attention from a
quarter of the resolution down. The frequency bands come from blurring and not from an FFT, which engines lack.
"""

from __future__ import annotations

import math

import torch
from segmentation_models_pytorch.base.modules import Conv2dReLU
from torch import Tensor, nn
from torch.nn import functional

from edgeplant.tasks.segment.unets import Unet

REGION = 8  # the side of the squares within which places attend to one another
HEAD_CHANNELS = 32
_FIRST_ATTENDING_LEVEL = 2


class FdUnetLrsa(Unet):
    """A UNet with frequency-dynamic convolutions, and attention at its coarser levels."""

    def block(self, level: int, before: int, after: int) -> nn.Module:
        attention = [RegionAttention(after)] if level >= _FIRST_ATTENDING_LEVEL else []
        return nn.Sequential(Conv2dReLU(before, after, 3, padding=1), FrequencyDynamicConv(after), *attention)


class FrequencyDynamicConv(nn.Module):
    """A convolution whose gain in the low, middle and high band is chosen at each place, from its input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gains = nn.Conv2d(channels, 3, 3, padding=1)
        self.conv = Conv2dReLU(channels, channels, 3, padding=1)

    def forward(self, maps: Tensor) -> Tensor:
        blurred = functional.avg_pool2d(functional.pad(maps, (1, 1, 1, 1)), 3, stride=1)
        low = functional.avg_pool2d(functional.pad(blurred, (2, 2, 2, 2)), 5, stride=1)
        gains = torch.sigmoid(self.gains(maps)).chunk(3, dim=1)
        return self.conv(gains[0] * low + gains[1] * (blurred - low) + gains[2] * (maps - blurred))


class RegionAttention(nn.Module):
    """Self-attention among the places of each square region, added to its input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heads = max(1, channels // (2 * HEAD_CHANNELS))
        self.qkv = nn.Conv2d(channels, 3 * self.heads * HEAD_CHANNELS, 1)
        self.out = nn.Conv2d(self.heads * HEAD_CHANNELS, channels, 1, bias=False)
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, maps: Tensor) -> Tensor:
        height, width = int(maps.shape[2]), int(maps.shape[3])
        rows, columns = math.ceil(height / REGION), math.ceil(width / REGION)
        qkv = functional.pad(self.qkv(maps), (0, columns * REGION - width, 0, rows * REGION - height))
        query, key, value = (
            part.reshape(-1, HEAD_CHANNELS, rows, REGION, columns, REGION)
            .permute(0, 2, 4, 3, 5, 1)
            .reshape(-1, rows * columns, REGION**2, HEAD_CHANNELS)
            for part in qkv.chunk(3, dim=1)
        )
        mixed = functional.scaled_dot_product_attention(query, key, value)
        mixed = mixed.reshape(-1, rows, columns, REGION, REGION, HEAD_CHANNELS).permute(0, 5, 1, 3, 2, 4)
        mixed = mixed.reshape(-1, self.heads * HEAD_CHANNELS, rows * REGION, columns * REGION)
        return maps + self.norm(self.out(mixed[:, :, :height, :width]))
