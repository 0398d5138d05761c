"""How fast a network trains here."""

from __future__ import annotations

import time

import torch
from torch import nn

from edgeplant.store.model_settings import TrainSettings
from edgeplant.training.hardware import Hardware
from edgeplant.training.step import Stepper


def seconds_per_photo(network: nn.Module, size_wh: tuple[int, int], settings: TrainSettings, on: Hardware) -> float:
    """Time a real training step on noise, after one that warms up. The network's weights are spoiled."""
    stepper = Stepper(network.train(), lambda outputs, _: outputs.square().mean(), settings, on)
    inputs = torch.randint(256, (settings.batch_size, size_wh[1], size_wh[0], 3), dtype=torch.uint8)
    for _ in range(2):
        start = time.perf_counter()
        stepper.step(inputs, inputs[:, 0, 0, 0], done=0.0)
    return (time.perf_counter() - start) / len(inputs)
