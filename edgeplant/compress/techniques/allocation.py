"""Which layers give up channels: those that lose least accuracy for the time saved (Liu and others, 2021)."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from torch import nn

# An output's activation, rounding and way through memory take about as long as so many multiplications.
_COST_OF_OUTPUT = 128


@dataclass(frozen=True)
class TiedChannels:
    """A group of channels that can only be removed together, and the layers that they run through."""

    losses: Mapping[int, float]  # for each width that it may have, its present one included: the harm of pruning to it
    writers: Mapping[nn.Conv2d, int]  # how many outputs each of these loses with one channel
    readers: Mapping[nn.Conv2d, int]  # and how many inputs each of these

    @property
    def width(self) -> int:
        return max(self.losses)


class _Layers:
    """The sizes that a network's convolutions would have, and their time in multiplications."""

    def __init__(self, places: Mapping[nn.Conv2d, int]) -> None:
        self._places = places
        self._outputs = {layer: layer.out_channels for layer in places}
        self._inputs = {layer: layer.in_channels // layer.groups for layer in places}

    def cost(self, layers: Iterable[nn.Conv2d]) -> int:
        total = 0
        for layer in layers:
            each_output = math.prod(layer.kernel_size) * self._inputs[layer] + _COST_OF_OUTPUT
            total += self._places[layer] * self._outputs[layer] * each_output
        return total

    def remove(self, group: TiedChannels, channels: int) -> None:
        for layer, count in group.writers.items():
            self._outputs[layer] -= count * channels
        for layer, count in group.readers.items():
            self._inputs[layer] -= count * channels

    def saving(self, group: TiedChannels, channels: int) -> int:
        touched = {*group.writers, *group.readers}
        before = self.cost(touched)
        self.remove(group, channels)
        after = self.cost(touched)
        self.remove(group, -channels)
        return before - after


def allocate(groups: Sequence[TiedChannels], even_widths: Sequence[int], places: Mapping[nn.Conv2d, int]) -> list[int]:
    """Return a width for each group, such that the network takes no longer than at the `even_widths`.

    `places` has the size of each convolution's output.
    """
    even = _Layers(places)
    for group, width in zip(groups, even_widths, strict=True):
        even.remove(group, group.width - width)
    most_cost = even.cost(places)

    layers = _Layers(places)
    widths = [group.width for group in groups]
    while layers.cost(places) > most_cost:
        steps = []
        for index, (group, width) in enumerate(zip(groups, widths, strict=True)):
            if narrower := max((each for each in group.losses if each < width), default=None):
                harm = group.losses[narrower] - group.losses[width]
                steps.append((harm / max(1, layers.saving(group, width - narrower)), index, narrower))
        if not steps:
            break
        _, index, narrower = min(steps)
        layers.remove(groups[index], widths[index] - narrower)
        widths[index] = narrower
    return widths
