"""Distillation for networks that find objects: of scores, of boxes and of features.

The teacher sees the student's own batch, so that their grids lie on one another.
"""

from __future__ import annotations

from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional

from edgeplant.compress.techniques.distillation import Teacher
from edgeplant.tasks.objects.finder import Dense, Finder, reach_of
from edgeplant.training.loop import TrainSpec

# The weights of the three losses, which together are then about as large as a YOLO's own.
SCORE_GAIN = 1.0
BOX_GAIN = 7.5
FEATURE_GAIN = 4.0
_RIDGE = 1e-3  # of the features' mean variance
_MOST_PLACES = 4096  # of a batch's feature maps, that are compared
_TINY = 1e-6


def distilling_objects(spec: TrainSpec, teacher: Teacher, share: float) -> TrainSpec:
    """Return a spec in which `share` of the loss is the distance from what the teacher makes of the batch."""

    def loss(network: Any, pixels: Tensor, *targets: Tensor) -> Tensor:
        hard_loss, ours = network.loss_and_dense(pixels, *targets)
        with torch.no_grad():
            finder = cast(Finder, teacher.network).eval()
            theirs = finder.to(pixels.device, memory_format=torch.channels_last).dense(pixels)  # type: ignore[call-overload]
        with torch.autocast(pixels.device.type, enabled=False):
            return share * distance(ours, theirs, list(teacher.rows)) + (1 - share) * hard_loss

    return TrainSpec(spec.draw, spec.batch, loss)


def distance(student: Dense, teacher: Dense, rows: list[int]) -> Tensor:
    """How far the student is from the teacher, in whose scores its classes have these `rows`.

    Scores and boxes count where both have them on the same grids. An R-CNN has none, so there only features do.
    """
    shared = [stride for stride in student.features if stride in teacher.features]
    unexplained = [unexplained_share(student.features[stride], teacher.features[stride]) for stride in shared]
    total = FEATURE_GAIN * torch.stack(unexplained).mean()
    if student.scores is None or teacher.scores is None or student.scores.shape[2] != teacher.scores.shape[2]:
        return total
    assert student.sides is not None and teacher.sides is not None
    wanted = teacher.scores[:, rows].float()
    weights = wanted.amax(dim=1).square()  # the teacher's boxes mean something only where it sees an object
    overlaps = _overlaps(reach_of(student.sides), reach_of(teacher.sides))
    box_loss = (weights * (1 - overlaps)).sum() / weights.sum().clamp(min=1)
    score_loss = _binary_divergence(student.scores.float(), wanted).sum() / wanted.sum().clamp(min=1)
    return total + SCORE_GAIN * score_loss + BOX_GAIN * box_loss


def unexplained_share(student: Tensor, teacher: Tensor) -> Tensor:
    """The share of the variance of the teacher's feature maps that no linear map of the student's can give.

    That map is solved for on each batch, so the two may have any numbers of channels, and nothing is added to train.
    """
    ours, theirs = _centred_rows(student), _centred_rows(teacher)
    with torch.no_grad():
        gram = ours.T @ ours
        ridge = (_RIDGE * gram.diagonal().mean() + _TINY) * torch.eye(len(gram), device=gram.device)
        projection = torch.linalg.solve(gram + ridge, ours.T @ theirs)
    return (ours @ projection - theirs).square().sum() / theirs.square().sum().clamp(min=_TINY)


def _centred_rows(maps: Tensor) -> Tensor:
    """Feature maps as (places, channels), evenly thinned out."""
    rows = maps.permute(0, 2, 3, 1).flatten(0, 2)
    step = (len(rows) // _MOST_PLACES) | 1  # odd, or it would keep to the same columns
    rows = rows[::step].float()
    return rows - rows.mean(dim=0)


def _overlaps(first: Tensor, second: Tensor) -> Tensor:
    """The IoU of two boxes around each place, given by their reach: (batch, places)."""

    def area(reach: Tensor) -> Tensor:
        return (reach[:, 0] + reach[:, 2]) * (reach[:, 1] + reach[:, 3])

    both = area(torch.minimum(first, second))
    return both / (area(first) + area(second) - both + _TINY)


def _binary_divergence(student: Tensor, teacher: Tensor) -> Tensor:
    student, teacher = (each.clamp(_TINY, 1 - _TINY) for each in (student, teacher))
    entropy = functional.binary_cross_entropy(teacher, teacher, reduction="none")
    return functional.binary_cross_entropy(student, teacher, reduction="none") - entropy
