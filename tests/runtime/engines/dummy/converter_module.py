"""The dummy engine's converter. FP32 comes from the torch module, and INT8 from the ONNX file."""

import torch

from edgeplant.compress.converters import onnxruntime as onnx_converter

FILES = ("model.dummy",)
quantize = onnx_converter.quantize
layer_precisions = onnx_converter.layer_precisions


def convert(source, target, precision):
    torch.onnx.export(source.torch_module(), (source.example_input(),), target, dynamo=False)
