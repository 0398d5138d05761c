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

_WEIGHT_LEVELS = 63  # on each side of zero
_SIGNED_LEVELS = 127
_UNSIGNED_LEVELS = 255
_RANGE_MOMENTUM = 0.1
# No engine fuses these into the convolution before, so their input is rounded too.
_UNFUSED = (nn.Hardswish, nn.SiLU, nn.GELU, nn.LeakyReLU)


@contextmanager
def quantization_aware(network: nn.Module, by_channel: bool = False) -> Iterator[None]:
    """Round the network's weights and activations while in this context.

    `by_channel` clips a depthwise layer's input as NNCF's average does. The network then relies on that.
    """
    with ExitStack() as stack:
        for module in list(network.modules()):
            if isinstance(module, nn.Conv2d | nn.Linear):
                parametrize.register_parametrization(module, "weight", _WeightQuantizer())
                stack.callback(parametrize.remove_parametrizations, module, "weight", leave_parametrized=False)
            if isinstance(module, (nn.Conv2d, nn.Linear, *_UNFUSED)):
                is_depthwise = isinstance(module, nn.Conv2d) and module.groups == module.in_channels
                quantizer = _InputQuantizer(by_channel=by_channel and is_depthwise)
                stack.enter_context(module.register_forward_pre_hook(quantizer))
        yield


def _fake_quantize(values: Tensor, step: Tensor) -> Tensor:
    """Round to whole steps. The gradient passes straight through to `values`, and the rounding error's to `step`."""
    steps = values.detach() / step.detach()
    return values + step * (steps.round() - steps)


class _WeightQuantizer(nn.Module):
    """Rounds a weight by channel, so that folding batch norm into it later changes no rounding."""

    def forward(self, weight: Tensor) -> Tensor:
        largest = weight.abs().amax(dim=tuple(range(1, weight.ndim)), keepdim=True)
        return _fake_quantize(weight, largest.detach().clamp(min=1e-12) / _WEIGHT_LEVELS)


class _InputQuantizer:
    """A forward pre-hook that rounds a layer's input.

    Training batches take turns between the two ranges. Scoring uses a running average of the narrower.
    """

    def __init__(self, by_channel: bool) -> None:
        self._first_reduced_axis = 2 if by_channel else 1
        self._batches = 0
        self._running_limit: Tensor | None = None

    def __call__(self, module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        values = inputs[0].float()
        limit = self._running_limit
        if limit is None or torch.is_grad_enabled():
            limit = self._observe(values)
        limit = limit.to(values.device).clamp(min=1e-8)
        levels = torch.where(values.detach().amin() < 0, _SIGNED_LEVELS, _UNSIGNED_LEVELS)
        step = limit / levels
        rounded = _fake_quantize(values.clamp(-limit.detach(), limit.detach()), step)
        return (rounded.to(inputs[0].dtype), *inputs[1:])

    def _observe(self, values: Tensor) -> Tensor:
        """Update the running range, and return the largest magnitude that this batch is allowed."""
        extremes = values.abs().amax(dim=tuple(range(self._first_reduced_axis, values.ndim)), keepdim=True)
        mean_extreme = extremes.detach().mean(dim=0, keepdim=True)
        if self._running_limit is None:
            self._running_limit = mean_extreme
        else:  # a hook is no part of its module, so it does not move with the network
            self._running_limit = self._running_limit.to(values.device).lerp(mean_extreme, _RANGE_MOMENTUM)
        self._batches += 1
        if self._batches % 2 == 1:
            return extremes.amax()
        return mean_extreme
