"""Rounding weights so that each layer's output changes least, and correcting its bias for what is left.

The rounding is GPTQ's (Frantar and others, 2023): a layer's weights are rounded one input at a time, and those of the
inputs still to come make up for the error, as far as they are correlated with it. The weights stay floats, on the steps
that the engine's quantizer will find, so it changes them no more.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from edgeplant.compress.ptq.graph import Graph
from edgeplant.compress.ptq.layers import find_layers, input_moments

_DAMPING = 0.05  # of the mean variance, added to each, so that the rounding does not fit the calibration photos alone


def round_weights(
    graph: Graph,
    inputs: Sequence[np.ndarray],
    in_float: Collection[str],
    *,
    levels: float,
    per_channel: bool,
    by_error: bool,
    correct_bias: bool,
) -> None:
    """Put each layer's weights on `levels` steps either side of zero. Without `by_error`, each goes to its nearest."""
    layers = [layer for layer in find_layers(graph) if layer.node.name not in in_float]
    for layer, moments in zip(layers, input_moments(graph, layers, inputs), strict=True):
        exact = layer.weights(graph)
        largest = np.abs(exact).max(axis=2 if per_channel else None, keepdims=True)
        step = largest.clip(min=1e-20) / levels
        if by_error and moments.rows > 1:
            bias_takes_mean = correct_bias and layer.bias is not None
            rounded = step * round_by_error(exact / step, moments.second_moments(centred=bias_takes_mean), levels)
        else:
            rounded = step * _rounded(exact / step, exact / step, levels)
        layer.set_weights(graph, rounded)
        if correct_bias:
            layer.add_to_bias(graph, np.einsum("goi,gi->go", exact - rounded, moments.mean()).ravel())


def round_by_error(steps: np.ndarray, covariance: np.ndarray, levels: float) -> np.ndarray:
    """Round weights, (groups, outputs, inputs) and measured in steps, to whole numbers.

    `covariance` is the inputs', in blocks: (groups, blocks, size, size).
    """
    groups, outputs, inputs = steps.shape
    _, blocks, size, _ = covariance.shape
    padded = np.pad(steps, ((0, 0), (0, 0), (0, blocks * size - inputs)))
    exact = np.ascontiguousarray(padded.reshape(groups, outputs, blocks, size).transpose(0, 2, 3, 1))
    variances = np.einsum("gbii->gbi", covariance)
    damping = _DAMPING * variances.mean(axis=2) + 1e-12
    damped = covariance + damping[..., None, None] * np.eye(size)
    factor = np.linalg.cholesky(np.linalg.inv(damped))
    shares = (factor / np.einsum("gbii->gbi", factor)[:, :, None, :]).astype(np.float32)

    rounded = np.empty_like(exact)  # these are (groups, blocks, size, outputs)
    errors = np.empty_like(exact)
    for index in range(size):
        passed_on = shares[:, :, index : index + 1, :index] @ errors[:, :, :index]
        wanted = exact[:, :, index] - passed_on[:, :, 0]
        rounded[:, :, index] = _rounded(exact[:, :, index], wanted, levels)
        errors[:, :, index] = wanted - rounded[:, :, index]
    return rounded.transpose(0, 3, 1, 2).reshape(groups, outputs, -1)[:, :, :inputs]


def _rounded(exact: np.ndarray, wanted: np.ndarray, levels: float) -> np.ndarray:
    """The whole numbers nearest to `wanted`. The largest weight stays, since the quantizer takes its step from it."""
    is_largest = np.abs(exact) > levels - 1e-3
    return np.where(is_largest, exact, np.round(wanted).clip(-int(levels), int(levels)))
