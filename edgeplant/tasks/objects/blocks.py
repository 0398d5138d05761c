"""Ultralytics' C2f block in a form that can be pruned, and that OpenVINO runs wholly in INT8.

The original cuts one convolution's output in two, which ties the halves' widths, and which OpenVINO does in float.
"""

from __future__ import annotations

from copy import deepcopy
from typing import Any

from torch import Tensor, cat, nn

from edgeplant.tasks.objects import vendor


class SplitC2f(nn.Module):
    """Gives what a C2f block gives, with a convolution for each half."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.cv1 = nn.ModuleList(_half(block.cv1, index) for index in (0, 1))
        self.m = block.m
        self.cv2 = block.cv2
        self.f = getattr(block, "f", -1)  # in one of Ultralytics' own models, the layer that it reads
        self.train(block.training)

    def forward(self, maps: Tensor) -> Tensor:
        parts = [half(maps) for half in self.cv1]
        for inner in self.m:
            parts.append(inner(parts[-1]))
        return self.cv2(cat(parts, 1))


def split_c2f_blocks(network: nn.Module) -> None:
    """Put a SplitC2f in the place of each block that runs as a C2f does."""
    for name, child in network.named_children():
        split_c2f_blocks(child)
        if type(child).forward is vendor.modules.C2f.forward:
            setattr(network, name, SplitC2f(child))


def _half(layer: Any, index: int) -> Any:
    """A copy of a convolution, with any batch norm, that gives the first or the second half of its channels."""
    half = deepcopy(layer)
    for tensor in (*half.parameters(), *half.buffers()):
        if tensor.ndim:
            tensor.data = tensor.data.chunk(2)[index].clone()
    half.conv.out_channels //= 2
    if hasattr(half, "bn"):
        half.bn.num_features //= 2
    return half
