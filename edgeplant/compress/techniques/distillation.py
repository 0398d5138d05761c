"""Learning from a teacher's answers as well as from the labels (Hinton and others, 2015).

The teacher sees each photo as the student does, augmented alike, but at its own input size.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgeplant.training.loop import Batch, TrainSpec

_STRIDE = 32


@dataclass(frozen=True)
class Teacher:
    network: nn.Module
    rows: Sequence[int]  # each of the student's classes among its own
    inputs: Callable[[Tensor, np.ndarray, int], Tensor]  # (the student's batch, its indices and seed) -> the teacher's
    multi_label: bool
    blends: bool = False  # it also teaches on blends of two photos, which it has not learned by heart


def distilling(spec: TrainSpec, teacher: Teacher, share: float, temperature: float) -> TrainSpec:
    """`share` of the loss is the distance from the teacher's softened answer, for a photo or for each pixel."""

    def batch(indices: np.ndarray, seed: int) -> Batch:
        inputs, targets = spec.batch(indices, seed)
        tensors, rng = (inputs, teacher.inputs(inputs, indices, seed), *targets), np.random.default_rng([seed, 2])
        if teacher.blends and rng.random() < 0.5:
            own = rng.uniform(0.5, 1)
            blends = (torch.lerp(each.roll(1, 0).float(), each.float(), own) for each in tensors)
            tensors = tuple(
                new if old.is_floating_point() else new.round().byte() for new, old in zip(blends, tensors, strict=True)
            )
        return tensors[0], tensors[1:]

    def loss(network: nn.Module, inputs: Tensor, shown: Tensor, *targets: Tensor) -> Tensor:
        logits = network(inputs).float()
        with torch.no_grad():
            taught = teacher.network.eval().to(shown.device)(shown).float()[:, list(teacher.rows)]
            if taught.shape != logits.shape:
                taught = functional.interpolate(taught, logits.shape[2:], mode="bilinear", antialias=True)
        ours, theirs = logits / temperature, taught / temperature
        if teacher.multi_label:  # each class is then a choice between two
            ours, theirs = (torch.stack([each, torch.zeros_like(each)], 1) for each in (ours, theirs))
        apart = functional.kl_div(ours.log_softmax(1), theirs.log_softmax(1), reduction="none", log_target=True).sum(1)
        soft = temperature**2 * (apart.sum(1) if teacher.multi_label else apart).mean()
        return share * soft + (1 - share) * spec.loss(lambda _: logits, inputs, *targets)

    return TrainSpec(spec.draw, batch, loss)


def enlarged(inputs: Tensor, scale: float) -> Tensor:
    """A batch, (batch, height, width, 3) uint8, about `scale` times as large, in a size that any segmenter takes."""
    size_hw = [max(1, round(side * scale / _STRIDE)) * _STRIDE for side in inputs.shape[1:3]]
    if size_hw == list(inputs.shape[1:3]):
        return inputs
    planes = functional.interpolate(inputs.permute(0, 3, 1, 2), size_hw, mode="bilinear", antialias=True)
    return planes.permute(0, 2, 3, 1)
