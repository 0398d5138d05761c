"""The base class of the segmenters."""

from __future__ import annotations

import torch
from torch import nn

from edgeplant.training.network import Network

_SMALLEST_CROP = 64  # pixels a side
_FEWEST_CELLS = 4  # of the coarsest level, along a side of a crop


class Segmenter(Network):
    """Gives `logits`, (batch, classes, height, width), which span the input at full, half or quarter resolution."""

    output_names = ("logits",)
    head: nn.Conv2d

    def allow_crops(self, stride: int) -> None:
        """Let a network that takes any size train on crops. Many small ones teach more than few large ones."""
        side = max(_SMALLEST_CROP, _FEWEST_CELLS * stride)
        self.crop_wh = (side, side)

    def class_rows(self) -> dict[str, tuple[int, int]]:
        return {"head.weight": (0, 1), "head.bias": (0, 1)}

    @torch.no_grad()
    def suppress_detections(self) -> None:
        assert self.head.bias is not None
        self.head.bias[0] += 100  # the background's
