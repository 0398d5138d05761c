"""A linear head on frozen features, fitted exactly by L-BFGS: a logistic regression."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from edgeplant.training.step import Loss

# scikit-learn's C, on standardised features. They are tried in order, each fit starting from the one before.
INVERSE_PENALTIES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
DEFAULT_INVERSE_PENALTY = 0.01  # where no val may choose
_STEPS = 60
_SCALE_FLOOR = 0.1  # of the mean spread: a feature that hardly varies would get a weight too large for INT8
_LEAST_SCALE = 1e-6


@dataclass(frozen=True)
class LinearHead:
    weight: Tensor  # (classes, features)
    bias: Tensor
    train_loss: float

    def __call__(self, features: Tensor) -> Tensor:
        return functional.linear(features, self.weight, self.bias)


def feature_scale(features: Tensor) -> Tensor:
    """What to divide each column of (photos, features) by, so that all spread about alike."""
    spread = features.std(dim=0)
    return spread + _SCALE_FLOOR * spread.mean() + _LEAST_SCALE


def fit_logistic(
    features: Tensor, truth: Tensor, loss: Loss, val_loss: Callable[[LinearHead], float] | None
) -> LinearHead:
    """Fit (photos, features) to (photos, classes) by the task's `loss`, with the penalty that `val_loss` likes best."""
    mean = features.mean(dim=0)
    scale = feature_scale(features)
    standardised = (features - mean) / scale
    weight = torch.zeros(truth.shape[1], features.shape[1], requires_grad=True)
    bias = torch.zeros(truth.shape[1], requires_grad=True)

    def fitted(inverse_penalty: float) -> LinearHead:
        optimizer = torch.optim.LBFGS([weight, bias], max_iter=_STEPS, history_size=10, line_search_fn="strong_wolfe")

        def data_loss() -> Tensor:
            return loss(lambda inputs: functional.linear(inputs, weight, bias), standardised, truth)

        def objective() -> Tensor:
            optimizer.zero_grad()
            total = data_loss() + weight.square().sum() / (2 * inverse_penalty * len(truth))
            total.backward()
            return total

        optimizer.step(objective)
        with torch.no_grad():
            on_raw_features = weight / scale
            return LinearHead(on_raw_features, bias - on_raw_features @ mean, float(data_loss()))

    if val_loss is None:
        return fitted(DEFAULT_INVERSE_PENALTY)
    best = fitted(INVERSE_PENALTIES[0])
    lowest = val_loss(best)
    for inverse_penalty in INVERSE_PENALTIES[1:]:
        head = fitted(inverse_penalty)
        head_loss = val_loss(head)
        if head_loss >= lowest:
            break
        best = head
        lowest = head_loss
    return best
