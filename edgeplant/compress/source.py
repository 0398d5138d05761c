"""What a converter starts from: a torch network and its ONNX file."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from edgeplant.runtime.engines.spec import PIXELS, InputFormat
from edgeplant.training.network import Network

_NCHW_TO_NHWC = (0, 2, 3, 1)


@dataclass(frozen=True)
class ExportSource:
    """One FP32 model in two forms, `onnx_file` and `torch_module()`. Both take one input in `input_format`."""

    network: Network  # as it was trained, which may be on a GPU
    onnx_file: Path
    input_format: InputFormat = PIXELS

    def torch_module(self) -> nn.Module:
        """A copy of the network to trace: on the CPU, in eval mode, and free to be changed."""
        module = self.network.for_export()
        if self.input_format.channels_first:
            return _ChannelsFirst(module).eval()
        return module

    def example_input(self) -> Tensor:
        """A blank input, with its batch axis, for tracing `torch_module()`."""
        shape = _shape_of(onnx.load(self.onnx_file).graph.input[0])
        return torch.from_numpy(np.zeros(shape, self.input_format.dtype))

    @contextmanager
    def with_input_format(self, input_format: InputFormat) -> Iterator[ExportSource]:
        """Yield the same model for another dtype or layout, with a temporary ONNX file. This one must take pixels."""
        if input_format == self.input_format:
            yield self
            return
        assert self.input_format == PIXELS
        # Editing the graph keeps the names of its nodes, by which layers are left in float. A new export would not.
        model = onnx.load(self.onnx_file)
        _change_input(model.graph, input_format)
        with tempfile.TemporaryDirectory(dir=self.onnx_file.parent) as folder:
            onnx_file = Path(folder, self.onnx_file.name)
            onnx.save(model, onnx_file)
            yield replace(self, onnx_file=onnx_file, input_format=input_format)


class _ChannelsFirst(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Any:
        return self.network(pixels.permute(_NCHW_TO_NHWC))


def _change_input(graph: onnx.GraphProto, input_format: InputFormat) -> None:
    """Edit a graph that takes pixels. Every network starts with a cast to float, so the dtype needs no node."""
    name = graph.input[0].name
    shape = _shape_of(graph.input[0])
    if input_format.channels_first:
        batch, height, width, channels = shape
        shape = [batch, channels, height, width]
        transposed = f"{name}_nhwc"
        for node in graph.node:
            node.input[:] = [transposed if each == name else each for each in node.input]
        graph.node.insert(0, onnx.helper.make_node("Transpose", [name], [transposed], transposed, perm=_NCHW_TO_NHWC))
    element_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(input_format.dtype))
    graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info(name, element_type, shape))


def _shape_of(value: onnx.ValueInfoProto) -> list[int]:
    return [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]
