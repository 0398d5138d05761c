"""Timing a network's training steps, and the making of its batches, on this machine."""

from __future__ import annotations

import time

import numpy as np
import torch
from torch import nn

from edgeplant.store.model_settings import TrainSettings
from edgeplant.training.hardware import Hardware, reusing_memory
from edgeplant.training.loop import TrainSpec, load_batches, loader_threads
from edgeplant.training.step import Loss, Stepper, Targets

_MOST_STEPS = 5
_ENOUGH_S = 0.2  # of steps after the first, which warms up
_LONG_STEP_S = 3.0  # beside which warming up takes little time


@reusing_memory()
def seconds_per_input(
    network: nn.Module,
    size_wh: tuple[int, int],
    dummy_loss_and_targets: tuple[Loss, Targets],
    settings: TrainSettings,
    on: Hardware,
) -> float:
    """Return the time per input of the fastest of a few real training steps on noise. This spoils the weights."""
    loss, targets = dummy_loss_and_targets
    stepper = Stepper(network.train(), loss, settings, on)
    width, height = size_wh
    inputs = torch.randint(256, (settings.batch_size, height, width, 3), dtype=torch.uint8)
    seconds: list[float] = []
    while len(seconds) < _MOST_STEPS and sum(seconds[1:]) < _ENOUGH_S:
        start = time.perf_counter()
        stepper.step(inputs, targets, done=0.0).item()  # which waits for a GPU
        seconds.append(time.perf_counter() - start)
        if seconds[-1] > _LONG_STEP_S and on.device.type == "cpu":
            break
    return min(seconds) / len(inputs)


def loading_seconds_per_input(spec: TrainSpec, batch_size: int, on: Hardware) -> float:
    """Return the time per input of making real batches, on as many threads as a training has for that."""
    indices = np.resize(spec.draw(np.random.default_rng(0)), batch_size)
    spec.batch(indices[:2], 0)  # which warms up
    threads = loader_threads(on)
    jobs = [(indices, seed) for seed in range(max(1, threads))]
    start = time.perf_counter()
    inputs = sum(len(batch[0]) for batch in load_batches(spec, jobs, threads))
    return (time.perf_counter() - start) / inputs
