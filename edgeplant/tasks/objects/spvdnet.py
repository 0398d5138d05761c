"""`swin-spvdnet`: our own reading of Swin-SPVDNet, a hybrid of a Swin Transformer and a CNN.

The model is published by name only, so this is not its authors' architecture, and their figures do not apply to it.
Swin-T (Liu et al., 2021) gives context, and a small CNN beside it gives the texture of spots. At each stride the two
are joined and weighed by channel attention (Hu et al., 2018), under the neck and head of `timm_yolo`.
"""

from __future__ import annotations

from itertools import pairwise

import torch
from timm.layers import SqueezeExcite
from torch import Tensor, nn

from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks.backbones import Pyramid, scaled
from edgeplant.tasks.objects import vendor
from edgeplant.tasks.objects.timm_yolo import STRIDES, TimmYolo

SWIN = "swin_tiny_patch4_window7_224"


class Hybrid(nn.Module):
    """A Swin-T beside a small CNN. Width and depth scale only the CNN, so that the pretrained weights still fit."""

    def __init__(self, model: ModelSettings) -> None:
        super().__init__()
        conv = vendor.modules.Conv
        blocks = max(1, round(2 * model.depth))
        sizes = [scaled(count, model.width) for count in (16, 32, 64, 128, 256)]
        self.swin = Pyramid(SWIN, model, STRIDES)
        self.stem = nn.Sequential(conv(3, sizes[0], k=3, s=2), conv(sizes[0], sizes[1], k=3, s=2))
        self.cnn = nn.ModuleList(
            nn.Sequential(conv(before, after, k=3, s=2), vendor.modules.C2f(after, after, blocks, shortcut=True))
            for before, after in pairwise(sizes[1:])
        )
        self.channels = [own + theirs for own, theirs in zip(sizes[2:], self.swin.channels, strict=True)]
        self.norms = nn.ModuleList(nn.BatchNorm2d(count) for count in self.swin.channels)  # Swin's grow with depth
        self.attention = nn.ModuleList(SqueezeExcite(count) for count in self.channels)

    def stages(self, pixels: Tensor) -> list[Tensor]:
        return self.swin.stages(pixels)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        texture = self.stem(self.swin.normalise(pixels))
        contexts = self.swin(pixels)
        joined = []
        for stage, context, norm, attention in zip(self.cnn, contexts, self.norms, self.attention, strict=True):
            texture = stage(texture)
            joined.append(attention(torch.cat([texture, norm(context)], 1)))
        return joined


def build(model: ModelSettings, _: None, classes: int, outlined: bool) -> TimmYolo:
    network = TimmYolo(Hybrid(model), model, classes, outlined)
    network.lr_factor = 0.3
    return network
