"""The .tflite format: tensors and the operators between them, written and read by LiteRT's own schema."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

_SCHEMA_VERSION = 3
_FILE_IDENTIFIER = b"TFL3"
_DEFAULT_SIGNATURE = "serving_default"
_ABSENT = -1  # in place of an optional input
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL")


@dataclass(frozen=True)
class Steps:
    """What a tensor's integers stand for: `scale` times their distance from `zero_point`."""

    scale: float
    zero_point: int


@dataclass(frozen=True)
class Tensor:
    index: int
    shape: tuple[int, ...]
    steps: Steps | None = None  # None: it is not INT8


class ModelWriter:
    """Collects one graph. Operators run in the order in which they are added."""

    def __init__(self) -> None:
        self.scope = ""  # names the tensors that are added next
        self._tensors: list[Any] = []
        self._operators: list[Any] = []
        self._buffers = [schema.BufferT()]  # the first is empty, for every tensor that is computed
        self._opcodes: dict[tuple[str, int], int] = {}

    def pixels(self, shape: Sequence[int]) -> Tensor:
        """Add a uint8 input whose integers stand for themselves."""
        return self._add(shape, "UINT8", _quantization([1.0], zero_point=0))

    def floats(self, values: Any) -> Tensor:
        return self._constant(np.asarray(values, np.float32))

    def integers(self, values: Any) -> Tensor:
        return self._constant(np.asarray(values, np.int32))

    def quantized(self, integers: np.ndarray, scales: np.ndarray, axis: int = 0) -> Tensor:
        """Add weights or a bias, with one scale, or one for each channel on `axis`."""
        return self._constant(integers, _quantization(scales.tolist(), zero_point=0, axis=axis))

    def operator(
        self,
        kind: str,
        inputs: Sequence[Tensor | None],
        shape: Sequence[int],
        steps: Steps | None = None,
        options: Any = None,
        version: int = 1,
    ) -> Tensor:
        """Add a built-in operator, and return its output: INT8 with `steps`, and otherwise float."""
        if steps is None:
            output = self._add(shape, "FLOAT32")
        else:
            output = self._add(shape, "INT8", _quantization([steps.scale], steps.zero_point))
        operator = schema.OperatorT(
            opcodeIndex=self._opcodes.setdefault((kind, version), len(self._opcodes)),
            inputs=[_ABSENT if tensor is None else tensor.index for tensor in inputs],
            outputs=[output.index],
        )
        if options is not None:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
            operator.builtinOptions = options
        self._operators.append(operator)
        return Tensor(output.index, output.shape, steps)

    def to_bytes(self, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> bytes:
        for name, tensor in (*inputs.items(), *outputs.items()):
            self._tensors[tensor.index].name = name
        graph = schema.SubGraphT(
            tensors=self._tensors,
            inputs=[tensor.index for tensor in inputs.values()],
            outputs=[tensor.index for tensor in outputs.values()],
            operators=self._operators,
        )
        signature = schema.SignatureDefT(
            inputs=[schema.TensorMapT(name, tensor.index) for name, tensor in inputs.items()],
            outputs=[schema.TensorMapT(name, tensor.index) for name, tensor in outputs.items()],
            signatureKey=_DEFAULT_SIGNATURE,
        )
        model = schema.ModelT(
            version=_SCHEMA_VERSION,
            operatorCodes=[_opcode(kind, version) for kind, version in self._opcodes],
            subgraphs=[graph],
            description="edgeplant",
            buffers=self._buffers,
            signatureDefs=[signature],
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=_FILE_IDENTIFIER)
        return bytes(builder.Output())

    def _constant(self, values: np.ndarray, quantization: Any = None) -> Tensor:
        self._buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        return self._add(values.shape, values.dtype.name.upper(), quantization, buffer=len(self._buffers) - 1)

    def _add(self, shape: Sequence[int], type_name: str, quantization: Any = None, buffer: int = 0) -> Tensor:
        tensor = Tensor(len(self._tensors), tuple(map(int, shape)))
        self._tensors.append(
            schema.TensorT(
                shape=list(tensor.shape),
                type=getattr(schema.TensorType, type_name),
                buffer=buffer,
                name=None if buffer else f"{self.scope}:{tensor.index}",
                quantization=quantization,
                hasRank=True,
            )
        )
        return tensor


def weighted_layers(model_bytes: bytes) -> Iterator[tuple[str, str]]:
    """Yield the name and the precision of each convolution and matrix product, attention's included."""
    model = schema.Model.GetRootAs(model_bytes)
    graph = model.Subgraphs(0)
    weighted = {getattr(schema.BuiltinOperator, kind) for kind in _WEIGHTED}
    for operator in map(graph.Operators, range(graph.OperatorsLength())):
        if model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode() in weighted:
            is_int8 = graph.Tensors(operator.Inputs(1)).Type() == schema.TensorType.INT8
            yield graph.Tensors(operator.Outputs(0)).Name().decode(), "int8" if is_int8 else "fp32"


def _quantization(scales: Sequence[float], zero_point: int, axis: int = 0) -> Any:
    return schema.QuantizationParametersT(scale=scales, zeroPoint=[zero_point] * len(scales), quantizedDimension=axis)


def _opcode(kind: str, version: int) -> Any:
    code = getattr(schema.BuiltinOperator, kind)
    in_one_byte = min(code, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)  # the field that came first
    return schema.OperatorCodeT(deprecatedBuiltinCode=in_one_byte, builtinCode=code, version=version)
