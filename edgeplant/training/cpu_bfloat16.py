"""Training in bfloat16 on a CPU, around the gradients that oneDNN has no fast kernels for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


@contextmanager
def training_in_bfloat16() -> Iterator[None]:
    """The context for the forward pass of a training step."""
    with torch.autocast("cpu", torch.bfloat16), _SlowConvolutionsInFloat():
        yield


class _SlowConvolutionsInFloat(TorchFunctionMode):
    """A depthwise layer with a stride or a kernel over 3x3 takes 4 to 50 times as long backwards as it does in FP32."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.conv2d or kwargs or not _is_slow(*args):
            return func(*args, **(kwargs or {}))
        with torch.autocast("cpu", enabled=False):
            return func(args[0].float(), *args[1:]).to(args[0].dtype)


def _is_slow(maps: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Any = 1, *_: Any) -> bool:
    learns = torch.is_grad_enabled() and (maps.requires_grad or weight.requires_grad)
    return learns and weight.shape[1] == 1 and (weight.shape[2] > 3 or stride not in (1, (1, 1)))
