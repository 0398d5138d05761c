"""Rounding by error, and the view of a layer as a matrix on which it rests."""

import numpy as np
import pytest
import torch
from onnx import helper

from edgeplant.compress.ptq.layers import InputMoments, Layer
from edgeplant.compress.ptq.rounding import round_by_error


@pytest.mark.parametrize("seed", range(10))
def test_weights_times_rows_is_torchs_convolution(seed):
    rng = np.random.default_rng(seed)
    groups, kernel, stride, dilation, pad = (int(each) for each in rng.integers((1, 1, 1, 1, 0), (4, 4, 3, 3, 3)))
    weight = rng.normal(size=(2 * groups, 3, kernel, kernel))
    tensor = rng.normal(size=(1, 3 * groups, 7, 9))
    node = helper.make_node("Conv", ["x", "w"], ["y"], strides=[stride] * 2, dilations=[dilation] * 2, pads=[pad] * 4)
    rows = Layer(node, weight.shape, None, groups).sample_rows(tensor, 10_000, rng)
    outputs = np.einsum("goi,gpi->gop", weight.reshape(groups, 2, -1), rows)
    expected = torch.conv2d(torch.from_numpy(tensor), torch.from_numpy(weight), None, stride, pad, dilation, groups)
    np.testing.assert_allclose(outputs.ravel(), expected.numpy().ravel(), atol=1e-9)


def test_the_moments_are_numpys():
    rows = np.random.default_rng(0).normal(loc=3, size=(1, 700, 20))
    moments = InputMoments(groups=1, inputs=20)
    for part in np.split(rows, 7, axis=1):
        moments.add(part)
    np.testing.assert_allclose(moments.mean()[0], rows[0].mean(axis=0))
    np.testing.assert_allclose(moments.second_moments(centred=True)[0, 0], np.cov(rows[0].T, bias=True), atol=1e-9)


@pytest.mark.parametrize("inputs", [9, 128, 301])
def test_on_correlated_inputs_it_beats_the_nearest_step_and_keeps_the_largest_weight(inputs):
    rng = np.random.default_rng(inputs)
    rows = rng.normal(size=(2, 2000, 3)) @ rng.normal(size=(2, 3, inputs)) + 0.1 * rng.normal(size=(2, 2000, inputs))
    steps = rng.normal(size=(2, 16, inputs))
    steps *= 63 / np.abs(steps).max(axis=2, keepdims=True)
    moments = InputMoments(groups=2, inputs=inputs)
    moments.add(rows)
    rounded = round_by_error(steps, moments.second_moments(centred=False), levels=63)

    def output_error(weights):
        return np.linalg.norm(rows @ (weights - steps).transpose(0, 2, 1))

    np.testing.assert_allclose(rounded, rounded.round(), atol=1e-9)
    np.testing.assert_allclose(np.abs(rounded).max(axis=2), 63)
    assert output_error(rounded) < 0.8 * output_error(steps.round())
