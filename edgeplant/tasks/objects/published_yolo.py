"""Ultralytics' YOLOv8, v9, v10, 11 and 26, built from its own definitions or read from its checkpoints.

v10 and 26 have a second, one-to-one head that needs no suppression of overlapping boxes. Like Ultralytics by default,
we run the one-to-many head. The other, and 26's semantic branch, are not trained.
"""

from __future__ import annotations

import math
import shutil
import tempfile
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, cat, nn

from edgeplant.data.names import normalize_name
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks import WeightsUnavailableError, backbones
from edgeplant.tasks.backbones import scaled
from edgeplant.tasks.objects import vendor
from edgeplant.tasks.objects.families import check_size
from edgeplant.tasks.objects.yolo import Predictions, Yolo
from edgeplant.training.network import Normalise

RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.4.0"


class PublishedYolo(Yolo):
    def __init__(self, yolo: Any, size_wh: tuple[int, int]) -> None:
        head = yolo.model[-1]
        super().__init__(tuple(int(stride) for stride in head.stride), isinstance(head, vendor.modules.Segment))
        self.yolo, self.normalise = yolo, Normalise((0.0,) * 3, (1.0,) * 3)
        head.end2end = head.cv2 is None  # a checkpoint that was fused for that head has no other
        head.fuse()  # drops the head that is not in use
        if head.end2end:
            self.postprocess = replace(self.postprocess, nms_iou=1.0)

    def _layers(self, pixels: Tensor, count: int) -> list[Tensor]:
        """What each of the first layers gives."""
        outputs: list[Tensor] = []
        maps = self.normalise(pixels)
        for layer in self.yolo.model[:count]:
            sources = [maps if source == -1 else outputs[source] for source in _listed(layer.f)]
            outputs.append(maps := layer(sources[0] if isinstance(layer.f, int) else sources))
        return outputs

    def predictions(self, pixels: Tensor) -> Predictions:
        head, outputs = self.yolo.model[-1], self._layers(pixels, -1)
        maps = [outputs[source] for source in head.f]
        predictions = head.forward_head(maps, **(head.one2one if head.end2end else head.one2many))
        if self.outlined:
            from_all_levels = isinstance(head.proto, vendor.modules.block.Proto26)
            predictions["proto"] = head.proto(maps, return_semantic=False) if from_all_levels else head.proto(maps[0])
        return predictions

    def loss(self, pixels: Tensor, objects: Tensor, owners: Tensor | None = None) -> Tensor:
        kind = vendor.loss.v8SegmentationLoss if self.outlined else vendor.loss.v8DetectionLoss
        return self.yolo_loss(kind, self.yolo.model[-1], self.predictions(pixels), objects, owners)

    def stages(self, pixels: Tensor) -> list[Tensor]:
        outputs = self._layers(pixels, len(self.yolo.yaml["backbone"]))
        last_of = {pixels.shape[1] // maps.shape[2]: maps for maps in outputs if isinstance(maps, Tensor)}
        return [last_of[stride] for stride in sorted(last_of) if stride >= 4]

    def class_rows(self) -> dict[str, tuple[int, int]]:
        last = {id(weight) for branch in self.yolo.model[-1].cv3 for weight in branch[-1].parameters()}
        return {name: (0, 1) for name, weight in self.named_parameters() if id(weight) in last}

    def for_export(self) -> PublishedYolo:
        copy: Any = super().for_export()
        copy.yolo.fuse(verbose=False)  # batch norms and parallel branches become single convolutions
        for block in list(copy.modules()):
            if type(block).forward is vendor.modules.C2f.forward:
                block.cv1, block.forward = _halved(block.cv1), partial(_without_split, block)
        return copy


def _halved(layer: Any) -> nn.ModuleList:
    """A fused convolution with its activation as two, which each give half of its channels."""
    halves = nn.ModuleList([deepcopy(layer), deepcopy(layer)])
    for half, weight, bias in zip(halves, layer.conv.weight.chunk(2), layer.conv.bias.chunk(2), strict=True):
        conv: Any = half.conv
        conv.weight, conv.bias = (nn.Parameter(each.detach().clone()) for each in (weight, bias))
        conv.out_channels = len(weight)
    return halves


def _without_split(block: Any, maps: Tensor) -> Tensor:
    """What a C2f block gives. Its own way splits one output in two, which OpenVINO does in float."""
    parts = [half(maps) for half in block.cv1]
    for inner in block.m:
        parts.append(inner(parts[-1]))
    return block.cv2(cat(parts, 1))


def _listed(sources: int | list[int]) -> list[int]:
    return [sources] if isinstance(sources, int) else sources


def build(model: ModelSettings, _: None, classes: int, outlined: bool) -> PublishedYolo:
    coco = _coco_weights(model.name) if model.pretrained else None
    definition = _resized(vendor.tasks.yaml_model_load(f"{model.name}.yaml"), model.width, model.depth)
    try:
        network = PublishedYolo(vendor.tasks.DetectionModel(definition, nc=classes, verbose=False), model.imgsz)
    except (RuntimeError, ValueError, ZeroDivisionError) as error:
        raise EdgeplantError(
            f"{model.name} cannot be built at width {model.width:g} ({error}). Use a multiple of 0.25."
        ) from error
    if coco is not None:
        network.take_coco(model.name, coco, (model.width, model.depth) == (1, 1))
    return network


def _resized(definition: dict[str, Any], width: float, depth: float) -> dict[str, Any]:
    if "scales" in definition:
        definition["scale"] = definition["scale"] or next(iter(definition["scales"]))  # v10b's letter is not read
        own_depth, own_width, most_channels = definition["scales"][definition["scale"]]
        definition["scales"][definition["scale"]] = own_depth * depth, own_width * width, most_channels
        return definition

    def narrowed(channels: int | list[int]) -> int | list[int]:
        return [scaled(each, width) for each in channels] if isinstance(channels, list) else scaled(channels, width)

    # v9 spells out every size, inner ones included. Layer -> how many of its first arguments are channels.
    channel_arguments = {"Conv": 1, "AConv": 1, "ADown": 1, "CBLinear": 1, "SPPELAN": 2, "ELAN1": 3, "RepNCSPELAN4": 3}
    for _, _, layer, arguments in (*definition["backbone"], *definition["head"]):
        if width != 1:
            for index in [2] if layer == "Segment" else range(channel_arguments.get(layer, 0)):
                arguments[index] = narrowed(arguments[index])
        if layer == "RepNCSPELAN4" and len(arguments) > 3:
            arguments[3] = max(1, round(arguments[3] * depth))
    return definition


def _coco_weights(name: str) -> dict[str, Tensor]:
    path = vendor.CACHE / f"{name}.pt"
    if not path.is_file():
        try:
            vendor.downloads.safe_download(f"{RELEASE}/{name}.pt", path, unzip=False, min_bytes=1e5, progress=False)
        except OSError as error:
            raise WeightsUnavailableError(name, f"github.com (or save the file as {path})", error) from error
    return {f"yolo.{key}": weight for key, weight in _unpickle(path)[0].state_dict().items()}


@dataclass(frozen=True)
class Checkpoint:
    """A model that Ultralytics trained."""

    yolo: Any
    name: str
    task: str
    classes: tuple[str, ...]
    size_wh: tuple[int, int]  # that it was trained at

    def network(self, size_wh: tuple[int, int]) -> PublishedYolo:
        network = PublishedYolo(self.yolo, size_wh)
        check_size(self.name, size_wh, max(network.postprocess.strides))
        network.postprocess = replace(network.postprocess, best_class_only=True)  # as Ultralytics' predict does
        with backbones.trying_out(self.name, size_wh) as blank:
            network.eval()(blank)
        return network


def read_checkpoint(path: Path) -> Checkpoint:
    yolo, settings = _unpickle(path)
    heads = {vendor.modules.Detect: "detect", vendor.modules.v10Detect: "detect"}
    heads |= {vendor.modules.Segment: "instances", vendor.modules.Segment26: "instances"}
    if (kind := type(yolo.model[-1])) not in heads:
        raise EdgeplantError(f"{path} has a {kind.__name__} head. Only detect and segment checkpoints can be exported.")
    names = yolo.names if isinstance(yolo.names, dict) else dict(enumerate(yolo.names))
    classes = tuple(str(names.get(index, index)) for index in range(yolo.model[-1].nc))
    name = Path(str(yolo.yaml.get("yaml_file", path.name))).stem
    if len(set(map(normalize_name, classes))) < len(classes):
        raise EdgeplantError(f"{path} gives two classes one name, and classes are matched by name. Rename one in it.")
    side = 32 * math.ceil(np.max(settings.get("imgsz") or 640) / 32)  # its trainer makes a square of the longer side
    return Checkpoint(yolo, name, heads[kind], classes, (side, side))


def _unpickle(path: Path) -> tuple[Any, dict[str, Any]]:
    """A checkpoint's model and training settings. Only tensors and known layers are made, and nothing in it is run."""
    try:
        # Ultralytics drops quotes from a path and renames some files, so it is handed a plain name of ours.
        with tempfile.TemporaryDirectory() as folder:
            checkpoint, _ = vendor.tasks.torch_safe_load(shutil.copy(path, Path(folder, "model.pt")), safe_only=True)
    except OSError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise EdgeplantError(
            f"{path} is damaged, or holds more than an Ultralytics model's own layers. Loading anything else could run "
            "code, so it is refused. Use the best.pt of a YOLOv8 or later."
        ) from error
    yolo = checkpoint.get("ema") or checkpoint.get("model")
    if not isinstance(yolo, vendor.tasks.BaseModel):
        raise EdgeplantError(f"{path} holds no Ultralytics model. Use the best.pt that its training wrote.")
    return yolo.float(), checkpoint.get("train_args") or {}
