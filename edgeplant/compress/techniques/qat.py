"""Quantization-aware training, for no engine in particular.

The network learns under the harshest rounding that a preset uses: 7-bit weights by channel, and 8-bit activations that
are symmetric if signed. A range is either the extremes, which the gradient then pulls in, or the mean of each photo's
extremes, which clips: the two ways in which calibration finds it. What comes out is an ordinary float network.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

_WEIGHT_LEVELS = 63
# No engine fuses these into the convolution before, so their input is rounded too.
_UNFUSED = (nn.Hardswish, nn.SiLU, nn.GELU, nn.LeakyReLU)


def _rounded(values: Tensor, step: Tensor) -> Tensor:
    steps = values.detach() / step.detach()
    return values + step * (steps.round() - steps)


class _Weights(nn.Module):
    """By channel, so that folding batch norm into them later changes no rounding."""

    def forward(self, weight: Tensor) -> Tensor:
        largest = weight.abs().amax(dim=tuple(range(1, weight.ndim)), keepdim=True)
        return _rounded(weight, largest.detach().clamp(min=1e-12) / _WEIGHT_LEVELS)


class _Activations:
    """Batches take turns between the two ranges. Scoring uses the narrower, as it was of late."""

    def __init__(self, by_channel: bool) -> None:
        self._first_axis, self._batches = 1 + by_channel, 0
        self._recent: Tensor | None = None

    def __call__(self, module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        values, reach = inputs[0].float(), self._recent
        if torch.is_grad_enabled() or reach is None:
            extremes = values.abs().amax(dim=tuple(range(self._first_axis, values.ndim)), keepdim=True)
            mean, self._batches = extremes.detach().mean(dim=0, keepdim=True), self._batches + 1
            self._recent = mean if self._recent is None else torch.lerp(self._recent, mean, 0.1)
            reach = extremes.amax() if self._batches % 2 else mean
        reach = reach.to(values.device).clamp(min=1e-8)
        step = reach / torch.where(values.detach().amin() < 0, 127, 255)
        return _rounded(values.clamp(-reach.detach(), reach.detach()), step).to(inputs[0].dtype), *inputs[1:]


@contextmanager
def quantization_aware(network: nn.Module, by_channel: bool = False) -> Iterator[None]:
    """`by_channel` clips a depthwise layer's input as NNCF's average does. The network then relies on that."""
    with ExitStack() as stack:
        for module in list(network.modules()):
            if isinstance(module, nn.Conv2d | nn.Linear):
                parametrize.register_parametrization(module, "weight", _Weights())
                stack.callback(parametrize.remove_parametrizations, module, "weight", leave_parametrized=False)
            if isinstance(module, (nn.Conv2d, nn.Linear, *_UNFUSED)):
                depthwise = isinstance(module, nn.Conv2d) and module.groups == module.in_channels
                stack.enter_context(module.register_forward_pre_hook(_Activations(by_channel and depthwise)))
        yield
