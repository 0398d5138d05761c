"""What the segmenters have in common."""

from __future__ import annotations

import torch
from torch import nn

from edgeplant.training.network import Network


class Segmenter(Network):
    """Its `logits`, (batch, classes, height, width), span the input, at its resolution or a half or quarter of it."""

    output_names = ("logits",)
    head: nn.Conv2d

    def allow_crops(self, stride: int) -> None:
        """For a network that takes any size. Many small crops teach more than few large ones, down to four cells."""
        self.crop_wh = (max(64, 4 * stride),) * 2

    def class_rows(self) -> dict[str, tuple[int, int]]:
        return {"head.weight": (0, 1), "head.bias": (0, 1)}

    @torch.no_grad()
    def suppress_detections(self) -> None:
        assert self.head.bias is not None
        self.head.bias[0] += 100
