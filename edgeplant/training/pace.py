"""How fast a network trains here."""

from __future__ import annotations

import time

import torch
from torch import nn

from edgeplant.store.model_settings import TrainSettings
from edgeplant.training.hardware import Hardware, reusing_memory
from edgeplant.training.step import Loss, Stepper, Targets

_ENOUGH_S = 0.3


@reusing_memory()
def seconds_per_input(
    network: nn.Module,
    size_wh: tuple[int, int],
    dummy_loss_and_targets: tuple[Loss, Targets],
    settings: TrainSettings,
    on: Hardware,
) -> float:
    """The fastest of a few real training steps on noise. The network's weights are spoiled."""
    stepper = Stepper(network.train(), dummy_loss_and_targets[0], settings, on)
    inputs = torch.randint(256, (settings.batch_size, size_wh[1], size_wh[0], 3), dtype=torch.uint8)
    seconds: list[float] = []
    while len(seconds) < 2 or (len(seconds) < 5 and sum(seconds[1:]) < _ENOUGH_S):
        start = time.perf_counter()
        stepper.step(inputs, dummy_loss_and_targets[1], done=0.0)
        seconds.append(time.perf_counter() - start)
    return min(seconds) / len(inputs)
