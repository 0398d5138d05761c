"""Distillation: learning from a teacher's answers as well as from the labels (Hinton and others, 2015).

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

_SEGMENTER_STRIDE = 32  # every segmenter takes sizes that are multiples of this
_MIXUP_PROBABILITY = 0.5
_MIXUP_STREAM = 2  # keeps mixup's random numbers apart from the augmentation's, which come from the same seed


@dataclass(frozen=True)
class Teacher:
    """A trained network, and how to show it a student's batch."""

    network: nn.Module
    rows: Sequence[int]  # the index of each of the student's classes among its own
    inputs: Callable[[Tensor, np.ndarray, int], Tensor]  # (the student's batch, its indices and seed) -> the teacher's
    multi_label: bool
    blends: bool = False  # it also teaches on blends of two photos (mixup), which it has not learned by heart
    finds_objects: bool = False  # see `object_distillation`


def distilling(spec: TrainSpec, teacher: Teacher, share: float, temperature: float) -> TrainSpec:
    """Return a spec in which `share` of the loss is the distance from the teacher's softened answer."""

    def batch(indices: np.ndarray, seed: int) -> Batch:
        inputs, targets = spec.batch(indices, seed)
        tensors = [inputs, teacher.inputs(inputs, indices, seed), *targets]
        rng = np.random.default_rng([seed, _MIXUP_STREAM])
        if teacher.blends and rng.random() < _MIXUP_PROBABILITY:
            own_share = rng.uniform(0.5, 1)
            tensors = [_mixup(tensor, own_share) for tensor in tensors]
        return tensors[0], tuple(tensors[1:])

    def loss(network: nn.Module, inputs: Tensor, teacher_inputs: Tensor, *targets: Tensor) -> Tensor:
        logits = network(inputs).float()
        teacher_logits = _teacher_logits(teacher, teacher_inputs, logits.shape)
        soft_loss = temperature**2 * _divergence(
            logits / temperature, teacher_logits / temperature, teacher.multi_label
        )
        hard_loss = spec.loss(lambda _: logits, inputs, *targets)
        return share * soft_loss + (1 - share) * hard_loss

    return TrainSpec(spec.draw, batch, loss)


def enlarged(inputs: Tensor, scale: float) -> Tensor:
    """Resize a batch, (batch, height, width, 3) uint8, by about `scale`, to a size that any segmenter takes."""
    size_hw = [max(1, round(side * scale / _SEGMENTER_STRIDE)) * _SEGMENTER_STRIDE for side in inputs.shape[1:3]]
    if size_hw == list(inputs.shape[1:3]):
        return inputs
    planes = functional.interpolate(inputs.permute(0, 3, 1, 2), size_hw, mode="bilinear", antialias=True)
    return planes.permute(0, 2, 3, 1)


def _mixup(batch: Tensor, own_share: float) -> Tensor:
    """Blend each row of a batch of pixels or targets with the row before it."""
    blend = torch.lerp(batch.roll(1, 0).float(), batch.float(), own_share)
    if batch.is_floating_point():
        return blend
    return blend.round().byte()


@torch.no_grad()
def _teacher_logits(teacher: Teacher, inputs: Tensor, shape: torch.Size) -> Tensor:
    """Return the teacher's logits for the student's classes, and for a segmenter at the student's resolution."""
    network = teacher.network.eval().to(inputs.device)
    logits = network(inputs).float()[:, list(teacher.rows)]
    if logits.shape != shape:
        return functional.interpolate(logits, shape[2:], mode="bilinear", antialias=True)
    return logits


def _divergence(student: Tensor, teacher: Tensor, multi_label: bool) -> Tensor:
    """Return the Kullback-Leibler divergence between two sets of logits, averaged over photos or pixels."""
    if multi_label:  # each class is then a choice between two
        student = torch.stack([student, torch.zeros_like(student)], dim=1)
        teacher = torch.stack([teacher, torch.zeros_like(teacher)], dim=1)
    terms = functional.kl_div(student.log_softmax(1), teacher.log_softmax(1), reduction="none", log_target=True)
    divergence = terms.sum(dim=1)
    if multi_label:
        divergence = divergence.sum(dim=1)
    return divergence.mean()
