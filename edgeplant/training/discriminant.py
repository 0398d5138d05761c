"""Linear heads by Fisher's discriminant analysis, which with few photos often beats a logistic regression.

It assumes that all classes scatter alike about their means, so every photo helps to estimate that one scatter.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from edgeplant.training.logistic import LinearHead, feature_scale

SHRINKAGES = (0.1, 0.2, 0.35, 0.5, 0.7)  # the share of the covariance that is replaced by its diagonal
_ABSENT = 1e-30  # the prior of a class that has no photo


def discriminant_heads(
    features: Tensor, truth: Tensor, balanced: bool, shrinkages: Sequence[float] = SHRINKAGES
) -> Iterator[LinearHead]:
    """Yield a head for each shrinkage, from (photos, features) and one-hot (photos, classes).

    With `balanced`, a rare class is taken to be as likely as any other. The heads are too sure, until they are given a
    temperature.
    """
    counts = truth.sum(dim=0)
    log_priors = (counts.clamp(max=1) if balanced else counts).clamp(min=_ABSENT).log()
    centre = features.mean(dim=0)
    means = truth.T @ (features - centre) / counts.clamp(min=1)[:, None]
    scatter = features - centre - truth @ means
    scale = feature_scale(scatter)
    scatter = (scatter / scale).double()
    covariance = scatter.T @ scatter / len(scatter)
    identity = torch.eye(len(covariance), dtype=torch.double)
    for shrinkage in shrinkages:
        shrunk = (1 - shrinkage) * covariance + shrinkage * identity
        weight = torch.linalg.solve(shrunk, (means / scale).double().T).T.float() / scale
        bias = log_priors - (weight * means).sum(dim=1) / 2 - weight @ centre
        yield LinearHead(
            weight, bias, float(functional.cross_entropy(functional.linear(features, weight, bias), truth))
        )
