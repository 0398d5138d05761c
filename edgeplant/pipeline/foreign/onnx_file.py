"""A plain ONNX file: a classifier, a segmenter, or a YOLO as Ultralytics exports it. Its outputs tell which."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.utils

from edgeplant.compress.onnx_network import OnnxNetwork, open_session, shapes_of
from edgeplant.pipeline.foreign.model import IMAGENET, ZERO_TO_255, ZERO_TO_ONE, Changes, ForeignModel
from edgeplant.pipeline.foreign.onnx_graph import Nodes, data_inputs, simplified, taking_pixels, with_outputs
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.decode.yolo import grid_cells
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.imported_settings import ImportedSettings
from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks.objects.finder import UNTUNED_CONFIDENCE

_MOST_CAUSE_CHARACTERS = 200
_QUANTIZED = {"DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear"}
# What exporters put after the logits. Our decoders do that work, and INT8 is better off without it.
_AFTER_LOGITS = {"ArgMax", "Cast", "Identity", "LogSoftmax", "Sigmoid", "Softmax", "Squeeze", "Unsqueeze"}
_LEAST_PROBABILITY = np.array(1e-30, np.float32)
_YOLO_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
_USUAL_SETTINGS: dict[str, Changes] = {
    "classify": {"resize": "stretch", "interpolation": "bilinear", **IMAGENET},
    "segment": {"resize": "stretch", "interpolation": "opencv", **IMAGENET},
}
_ULTRALYTICS_CLASSIFIER: Changes = {"resize": "crop", "interpolation": "bilinear", **ZERO_TO_ONE}
_ULTRALYTICS: Changes = {"resize": "letterbox", "interpolation": "opencv", **ZERO_TO_ONE}


@dataclass(frozen=True)
class _Graph:
    """A graph whose outputs are those of one of our tasks."""

    model: onnx.ModelProto
    task: str
    class_count: int
    postprocess: Postprocess | None = None


def read_onnx(path: Path, given: ImportedSettings) -> ForeignModel:
    if given.name:
        raise EdgeplantError(f"--model does not apply to {path}, which holds its whole network. Leave it out.")
    try:
        model = onnx.load(path)
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        shape, size_wh = _input_shape(model.graph, given.imgsz or _stated_size(metadata), path)
        model = simplified(model, shape)
    except (EdgeplantError, OSError):
        raise
    except Exception as error:  # protobuf's, ONNX's and its runtime's errors share no other base
        cause = " ".join(str(error).split())[:_MOST_CAUSE_CHARACTERS]
        raise EdgeplantError(f"{path} is damaged, or does not run on one photo ({cause}). Export it again.") from error
    if given.imgsz not in (None, size_wh):
        raise EdgeplantError(f"{path} takes only {size_wh[0]}x{size_wh[1]}. Leave --imgsz out, or export it again.")
    takes_bytes = model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8
    graph = _as_yolo(model, size_wh) or _as_logits(model, channels_first=shape[1] == 3, path=path)

    if metadata.get("author") == "Ultralytics" and graph.task == "classify":
        settings = _ULTRALYTICS_CLASSIFIER
    else:
        settings = _USUAL_SETTINGS.get(graph.task, _ULTRALYTICS)
    settings = {"name": path.stem, "imgsz": size_wh, **settings, **(ZERO_TO_255 if takes_bytes else {})}

    def network(settings: ModelSettings) -> OnnxNetwork:
        assert settings.mean and settings.std
        return OnnxNetwork(taking_pixels(graph.model, settings.mean, settings.std))

    classes = _stated_classes(metadata, graph.class_count)
    return ForeignModel(graph.task, graph.class_count, classes, settings, network, graph.postprocess)


def _input_shape(
    graph: onnx.GraphProto, size_wh: tuple[int, int] | None, path: Path
) -> tuple[list[int], tuple[int, int]]:
    """Return the shape of one photo as the graph takes it, and its size. `size_wh` is for a graph that takes any."""
    inputs = data_inputs(graph)
    shapes = [shapes_of(graph)[value.name] for value in inputs]
    if len(shapes) != 1 or len(shapes[0]) != 4 or 3 not in (shapes[0][1], shapes[0][3]):
        raise EdgeplantError(f"{path} takes inputs of the shapes {shapes}, and not one batch of colour photos.")
    is_half = inputs[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    if is_half or any(node.op_type in _QUANTIZED for node in graph.node):
        raise EdgeplantError(f"{path} is already in FP16 or INT8. Give the FP32 file, against which a bundle is gated.")
    (shape,) = shapes
    channels_first = shape[1] == 3
    height, width = shape[2:] if channels_first else shape[1:3]
    if min(height, width) <= 0:
        if size_wh is None:
            raise EdgeplantError(f"{path} takes photos of any size. Give the one that it was trained at as --imgsz.")
        width, height = size_wh
    return [1, 3, height, width] if channels_first else [1, height, width, 3], (width, height)


def _literal(metadata: Mapping[str, str], key: str) -> Any:
    try:
        return ast.literal_eval(metadata.get(key, ""))
    except (ValueError, SyntaxError, RecursionError):
        return None


def _stated_size(metadata: Mapping[str, str]) -> tuple[int, int] | None:
    size_hw = _literal(metadata, "imgsz")
    return (size_hw[1], size_hw[0]) if isinstance(size_hw, list) and len(size_hw) == 2 else None


def _stated_classes(metadata: Mapping[str, str], count: int) -> tuple[str, ...] | None:
    names = _literal(metadata, "names")
    if isinstance(names, dict):
        names = [names.get(index, index) for index in range(len(names))]
    return tuple(map(str, names)) if isinstance(names, list) and len(names) == count else None


def _as_yolo(model: onnx.ModelProto, size_wh: tuple[int, int]) -> _Graph | None:
    """Cut a YOLO where it has a box and scores for every place, which is before any selection of boxes."""
    shapes = shapes_of(model.graph)
    strides_by_places = {len(grid_cells(size_wh, strides)): strides for strides in _YOLO_STRIDES}
    joined = [node.output[0] for node in model.graph.node if node.op_type == "Concat"]
    by_place = [name for name in joined if len(shapes.get(name, ())) == 3 and shapes[name][2] in strides_by_places]
    if not by_place or len(shapes[model.graph.output[0].name]) != 3:
        return None
    table = by_place[-1]
    _, row_count, places = shapes[table]
    prototypes = [output.name for output in model.graph.output if len(shapes[output.name]) == 4]
    class_count = row_count - 4 - (shapes[prototypes[0]][1] if prototypes else 0)
    operators = {node.op_type for node in model.graph.node}
    end_to_end = "TopK" in operators and "NonMaxSuppression" not in operators

    tail = Nodes("decode")
    first, second = tail.rows(table, 0, 2), tail.rows(table, 2, 4)
    if not _holds_corners(model.graph, table):  # but the centre and the size
        half = tail.add("Mul", second, np.array(0.5, np.float32))
        first, second = tail.add("Sub", first, half), tail.add("Add", first, half)
    strides = strides_by_places[places]
    cells = grid_cells(size_wh, strides).T.astype(np.float32)
    reach = tail.add("Concat", tail.add("Sub", cells[:2], first), tail.add("Sub", second, cells[:2]), axis=1)
    outputs = {"scores": tail.rows(table, 4, 4 + class_count), "sides": tail.add("Div", reach, cells[2])}
    if prototypes:
        outputs |= {"coefficients": tail.rows(table, 4 + class_count, row_count), "prototypes": prototypes[0]}
    postprocess = Postprocess(
        "yolo",
        confidence=UNTUNED_CONFIDENCE,
        strides=strides,
        nms_iou=1.0 if end_to_end else Postprocess.nms_iou,
        best_class_only=not end_to_end,  # as Ultralytics' predict does
    )
    return _Graph(with_outputs(model, tail, outputs), "instances" if prototypes else "detect", class_count, postprocess)


def _holds_corners(graph: onnx.GraphProto, table: str) -> bool:
    """Whether a YOLO's boxes begin with a corner, which is a cell less a distance. A centre is half of a sum."""
    producers = {output: node for node in graph.node for output in node.output}
    node = producers[table]
    while node.op_type in ("Concat", "Mul") and node.input[0] in producers:
        node = producers[node.input[0]]
    return node.op_type == "Sub"


def _as_logits(model: onnx.ModelProto, channels_first: bool, path: Path) -> _Graph:
    """Have a classifier or a segmenter give logits, with the classes as their second axis."""
    producers = {output: node for node in model.graph.node for output in node.output}
    logits = model.graph.output[0].name
    while logits in producers and producers[logits].op_type in _AFTER_LOGITS:
        logits = producers[logits].input[0]
    values = _on_noise(model, logits)
    tail = Nodes("decode")
    if values.size == max(values.shape, default=1):
        task = "classify"
        logits = tail.add("Reshape", logits, np.array([1, -1]))
        values = values.reshape(1, -1)
    elif values.ndim == 4:
        task = "segment"
        if not channels_first and values.shape[3] < values.shape[1]:
            logits = tail.add("Transpose", logits, perm=(0, 3, 1, 2))
            values = values.transpose(0, 3, 1, 2)
    else:
        raise EdgeplantError(
            f"{path} gives an output of the shape {values.shape}. edgeplant reads a classifier's (1, classes), a "
            "segmenter's (1, classes, height, width), and Ultralytics' exports of YOLOv8 and later."
        )
    if values.shape[1] == 1:  # the second of two classes, against 0 for the first
        logits = tail.add("Concat", tail.add("Mul", logits, np.array(0, np.float32)), logits, axis=1)
    elif values.min() >= 0 and np.allclose(values.sum(axis=1), 1, atol=1e-3):  # a softmax lies further up
        logits = tail.add("Log", tail.add("Max", logits, _LEAST_PROBABILITY))
    return _Graph(with_outputs(model, tail, {"logits": logits}), task, class_count=max(2, values.shape[1]))


def _on_noise(model: onnx.ModelProto, name: str) -> np.ndarray:
    """Return one of the graph's values for a random input."""
    source = model.graph.input[0]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(source.type.tensor_type.elem_type)
    noise = np.random.default_rng(0).random(shapes_of(model.graph)[source.name]).astype(dtype)
    part = onnx.utils.Extractor(model).extract_model([source.name], [name])
    return open_session(part).run(None, {source.name: noise})[0]
