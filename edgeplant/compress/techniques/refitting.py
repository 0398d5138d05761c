"""Making up for pruned channels by least squares (He, Zhang and Sun, 2017), so that training has less to win back.

Much of what a channel carries can be told from the others. So the channels go whose readers can best do without them
(Hassibi and Stork, 1993). Then, layer by layer in the order in which they run, each convolution is fitted to give again
what it gave before, from the inputs that it has now.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from copy import deepcopy
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgeplant.training.network import Network

_MOST_PLACES = 16384  # of a layer's outputs, to which it is fitted
_RIDGE = 0.003  # of the inputs' mean variance, towards the weights as they are
_RIDGE_FOR_FEW_PLACES = 0.1  # more of it, where there are only as many places as weights
_PIXELS_AT_ONCE = 250_000  # of the examples, in a pass that keeps its gradients
_TINY = 1e-8

# A layer that reads a group of tied channels, the indices of those among its inputs, and their indices in the group.
Inputs = tuple[nn.Module, list[int], list[int]]


class _Reader:
    """How much a convolution needs each of its input channels, given the others."""

    def __init__(self, layer: nn.Conv2d, maps: Tensor, sensitivity: Tensor) -> None:
        rows = maps.movedim(1, 3).flatten(0, 2)
        rows = rows[:: (len(rows) // _MOST_PLACES) | 1]
        covariance = torch.atleast_2d(rows.T.cov()).double()
        covariance.diagonal().add_(_RIDGE * covariance.diagonal().mean() + _TINY)
        self._precision = covariance.inverse()
        weights = layer.weight * sensitivity.sqrt().view(-1, 1, 1, 1)
        weights = weights.transpose(0, 1).flatten(1).double()
        self._products = weights @ weights.T  # (inputs, inputs), which is all that counts of them
        self._present = torch.ones(len(covariance), dtype=torch.bool)

    def losses(self) -> Tensor:
        """For each input, about how much the network's loss would grow without it."""
        return (self._products.diagonal() / self._precision.diagonal().clamp(min=_TINY**2)).float()

    def do_without(self, index: int) -> None:
        """Hand an input's weights to those from which it can be told."""
        shares = self._precision[index] / self._precision[index, index]
        self._products -= torch.outer(shares, self._products[index])
        self._products -= torch.outer(self._products[:, index], shares)
        self._precision -= torch.outer(shares, self._precision[index])
        self._present[index] = False

    def renumber(self) -> None:
        """Count the inputs as the layer does once they are removed."""
        self._precision = self._precision[self._present][:, self._present]
        self._products = self._products[self._present][:, self._present]
        self._present = self._present[self._present]


_GroupReader = tuple[_Reader, Tensor, Tensor]  # as `Inputs`


def _remove_least_missed(readers: Sequence[_GroupReader], channels: int, count: int) -> dict[int, float]:
    """Have the readers do without `count` of a group's channels. Returns those in order, each with its loss."""
    removed: dict[int, float] = {}
    for _ in range(count):
        losses = torch.zeros(channels)
        for reader, own, of_group in readers:
            losses.index_add_(0, of_group, reader.losses()[own])
        losses[list(removed)] = torch.inf
        channel = int(losses.argmin())
        removed[channel] = float(losses[channel])
        for reader, own, of_group in readers:
            for index in own[of_group == channel].tolist():
                reader.do_without(index)
    return removed


class Refitter:
    """Notes what a network's layers give for some `examples`, (batch, height, width, 3) uint8, before it is pruned."""

    def __init__(self, network: Network, examples: Tensor) -> None:
        self._network = network
        self._examples = examples
        self._outputs: dict[nn.Module, Tensor] = {}  # of each convolution: (places, channels)
        self._moments: dict[nn.Module, Tensor] = {}  # of each batch norm's input: its variance and mean, (2, channels)
        self._readers: dict[nn.Module, _Reader] = {}
        self.places: dict[nn.Conv2d, int] = {}  # the size of each convolution's output
        self._sensitivities = self._measure_sensitivities()
        self._run(self._note)

    def losses(self, inputs: Sequence[Inputs], channels: int, count: int) -> list[float] | None:
        """The harm of removing each number of a group's channels, from 0 to `count`. None: it cannot tell."""
        readers = deepcopy(self._readers_of(inputs))
        if not readers:
            return None
        return list(accumulate(_remove_least_missed(readers, channels, count).values(), initial=0.0))

    def choose(self, inputs: Sequence[Inputs], channels: int, count: int) -> list[int] | None:
        """The `count` of a group's channels that are least missed, which must then be removed. None: it cannot tell."""
        readers = self._readers_of(inputs)
        if not readers:
            return None
        chosen = _remove_least_missed(readers, channels, count)
        for reader, _, _ in readers:
            reader.renumber()
        return sorted(chosen)

    def refit(self, kept: Mapping[nn.Module, list[int]]) -> None:
        """Fit the pruned network. `kept` has, for each layer that lost outputs, the indices of those that stay."""

        def fit(layer: nn.Module, maps: Tensor) -> None:
            channels = kept.get(layer, slice(None))
            if isinstance(layer, nn.Conv2d):
                _fit_convolution(layer, maps, self._outputs[layer][:, channels])
            else:
                _follow_moments(layer, self._moments[layer][:, channels], _moments(maps))

        self._run(fit)

    def _readers_of(self, inputs: Sequence[Inputs]) -> list[_GroupReader]:
        return [
            (self._readers[layer], torch.tensor(own), torch.tensor(of_group))
            for layer, own, of_group in inputs
            if layer in self._readers
        ]

    def _measure_sensitivities(self) -> dict[nn.Module, Tensor]:
        """For each convolution, how much the loss grows with noise in each of its outputs: their Fisher information."""
        layers = [layer for layer in self._network.modules() if isinstance(layer, nn.Conv2d)]
        sums: dict[nn.Module, Tensor] = {layer: torch.zeros(layer.out_channels) for layer in layers}
        maps: dict[nn.Conv2d, Tensor] = {}
        generator = torch.Generator().manual_seed(0)

        def keep(layer: nn.Conv2d, _: object, output: Tensor) -> Tensor:
            maps[layer] = output
            return output.clone()  # an activation may overwrite it

        with ExitStack() as hooks, torch.enable_grad():
            for layer in layers:
                hooks.enter_context(layer.register_forward_hook(keep))
            for batch in self._examples.split(max(1, _PIXELS_AT_ONCE // self._examples.shape[1:3].numel())):
                outputs = self._network.eval().weighted_outputs(batch)
                signs = [torch.randint(2, each.shape, generator=generator) * 2.0 - 1 for each in outputs]
                gradients = torch.autograd.grad(outputs, list(maps.values()), signs, materialize_grads=True)
                for layer, gradient in zip(maps, gradients, strict=True):
                    sums[layer] += gradient.square().sum(dim=(0, 2, 3))
        self.places = {layer: output.shape[2:].numel() for layer, output in maps.items()}
        return sums

    def _note(self, layer: nn.Module, maps: Tensor) -> None:
        if isinstance(layer, nn.Conv2d):
            self._outputs[layer] = functional.linear(_patches(layer, maps), layer.weight.flatten(1), layer.bias)
            self._readers[layer] = _Reader(layer, maps, self._sensitivities[layer])
        else:
            self._moments[layer] = _moments(maps)

    @torch.no_grad()
    def _run(self, before_layer: Callable[[nn.Module, Tensor], None]) -> None:
        with ExitStack() as hooks:
            for layer in self._network.modules():
                if isinstance(layer, nn.BatchNorm2d) or _mixes_channels(layer):
                    hooks.enter_context(layer.register_forward_pre_hook(lambda each, given: before_layer(each, *given)))
            self._network.eval().prunable_outputs(self._examples)


def _mixes_channels(layer: nn.Module) -> bool:
    """Whether it is a plain convolution. A depthwise one loses nothing with its channels, and nor does the first."""
    return type(layer) is nn.Conv2d and layer.groups == 1 and layer.dilation == (1, 1) and layer.in_channels > 3


def _patches(layer: Any, maps: Tensor) -> Tensor:
    """What the layer reads at some of its places, which are the same ones each time: (places, weights of a filter)."""
    rows, columns = layer.padding
    windows = functional.pad(maps, (columns, columns, rows, rows))
    for axis, side, stride in zip((2, 3), layer.kernel_size, layer.stride, strict=True):
        windows = windows.unfold(axis, side, stride)
    windows = windows.movedim(1, 3)
    places = windows.shape[:3]
    chosen = torch.randperm(places.numel(), generator=torch.Generator().manual_seed(0))[:_MOST_PLACES]
    return windows[torch.unravel_index(chosen, places)].flatten(1)


def _fit_convolution(layer: nn.Conv2d, maps: Tensor, wanted: Tensor) -> None:
    """Without a bias of its own, the layer leaves its mean to the batch norm that follows."""
    patches = _patches(layer, maps)
    centred = patches - patches.mean(dim=0)
    gram = (centred.T @ centred).double()
    ridge = (_RIDGE + _RIDGE_FOR_FEW_PLACES * len(gram) / len(patches)) * gram.diagonal().mean()
    if ridge > 0:
        gram.diagonal().add_(ridge)
        lacking = wanted - patches @ layer.weight.flatten(1).T
        change = torch.linalg.solve(gram, (centred.T @ (lacking - lacking.mean(dim=0))).double())
        layer.weight.add_(change.T.reshape(layer.weight.shape).float())
    if layer.bias is not None:
        layer.bias.copy_((wanted - patches @ layer.weight.flatten(1).T).mean(dim=0))


def _moments(maps: Tensor) -> Tensor:
    return torch.stack(torch.var_mean(maps, dim=(0, 2, 3)))


def _follow_moments(norm: Any, before: Tensor, now: Tensor) -> None:
    """Take out the shift of the input's mean, and keep a training step from scaling its lesser variance up again."""
    variance = norm.running_var * (now[0] + norm.eps) / (before[0] + norm.eps)
    norm.weight.mul_(((variance + norm.eps) / (norm.running_var + norm.eps)).sqrt())
    norm.running_var.copy_(variance)
    norm.running_mean.add_(now[1] - before[1])
