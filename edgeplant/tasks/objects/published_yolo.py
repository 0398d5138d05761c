"""Ultralytics' YOLOv8, v9, v10, 11 and 26, built from its own definitions or read from its checkpoints.

v10 and 26 have a second, one-to-one head that needs no suppression of overlapping boxes. Like Ultralytics by default,
we run the one-to-many head. The other, and 26's semantic branch, are not trained.
"""

from __future__ import annotations

import shutil
import tempfile
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from edgeplant.data.names import normalize_name
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks import backbones
from edgeplant.tasks.backbones import FIRST_STAGE_STRIDE, scaled
from edgeplant.tasks.base import WeightsUnavailableError
from edgeplant.tasks.objects import vendor
from edgeplant.tasks.objects.families import STRIDE, check_size, find
from edgeplant.tasks.objects.yolo import Predictions, Yolo
from edgeplant.tasks.tiling import round_up
from edgeplant.training.network import Normalise

RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.4.0"
_DEFAULT_SIDE = 640  # that Ultralytics trains at
_TASK_OF_HEAD = {
    vendor.modules.Detect: "detect",
    vendor.modules.v10Detect: "detect",
    vendor.modules.Segment: "instances",
    vendor.modules.Segment26: "instances",
}
_ATTENTION = (vendor.modules.PSA, vendor.modules.C2PSA, vendor.modules.block.PSABlock)
# For each of v9's layers, the places of its arguments that are numbers of channels.
_CHANNEL_ARGUMENTS = {
    "Conv": (0,),
    "AConv": (0,),
    "ADown": (0,),
    "CBLinear": (0,),
    "SPPELAN": (0, 1),
    "ELAN1": (0, 1, 2),
    "RepNCSPELAN4": (0, 1, 2),
    "Segment": (2,),
}


class PublishedYolo(Yolo):
    """One of Ultralytics' own models, run layer by layer up to its head's raw outputs."""

    def __init__(self, yolo: Any) -> None:
        head = yolo.model[-1]
        strides = tuple(int(stride) for stride in head.stride)
        super().__init__(strides, outlined=isinstance(head, vendor.modules.Segment))
        self.yolo = yolo
        self.normalise = Normalise(mean=(0.0, 0.0, 0.0), std=(1.0, 1.0, 1.0))
        head.end2end = head.cv2 is None  # a checkpoint that was fused for that head has no other
        head.fuse()  # drops the head that is not in use
        if head.end2end:
            self.postprocess = replace(self.postprocess, nms_iou=1.0)
        for layer in yolo.modules():
            if isinstance(layer, vendor.modules.Conv):
                layer.act = deepcopy(layer.act)  # all share one, and quantization-aware training keeps a range on each

    @property
    def head(self) -> Any:
        return self.yolo.model[-1]

    def _layers(self, pixels: Tensor, count: int) -> list[Tensor]:
        """The outputs of the first `count` layers. Each layer's `f` says which outputs it reads."""
        outputs: list[Tensor] = []
        maps = self.normalise(pixels)
        for layer in self.yolo.model[:count]:
            sources = [maps if source == -1 else outputs[source] for source in _listed(layer.f)]
            maps = layer(sources[0] if isinstance(layer.f, int) else sources)
            outputs.append(maps)
        return outputs

    def predictions(self, pixels: Tensor) -> Predictions:
        head = self.head
        outputs = self._layers(pixels, len(self.yolo.model) - 1)
        maps = [outputs[source] for source in head.f]
        predictions = head.forward_head(maps, **(head.one2one if head.end2end else head.one2many))
        if self.outlined:
            from_all_levels = isinstance(head.proto, vendor.modules.block.Proto26)
            predictions["proto"] = head.proto(maps, return_semantic=False) if from_all_levels else head.proto(maps[0])
        return predictions

    def loss_of(self, predictions: Predictions, objects: Tensor, owners: Tensor | None) -> Tensor:
        kind = vendor.loss.v8SegmentationLoss if self.outlined else vendor.loss.v8DetectionLoss
        return self.yolo_loss(kind, predictions, objects, owners)

    def stages(self, pixels: Tensor) -> list[Tensor]:
        outputs = self._layers(pixels, len(self.yolo.yaml["backbone"]))
        last_of = {pixels.shape[1] // maps.shape[2]: maps for maps in outputs if isinstance(maps, Tensor)}
        return [last_of[stride] for stride in sorted(last_of) if stride >= FIRST_STAGE_STRIDE]

    def class_rows(self) -> dict[str, tuple[int, int]]:
        last = {id(weight) for branch in self.head.cv3 for weight in branch[-1].parameters()}
        return {name: (0, 1) for name, weight in self.named_parameters() if id(weight) in last}

    def fixed_layers(self) -> list[nn.Module]:
        attending = [block for block in self.modules() if isinstance(block, _ATTENTION)]  # which reshapes its channels
        return [*super().fixed_layers(), *(layer for block in attending for layer in block.modules())]

    def for_export(self) -> PublishedYolo:
        copy = super().for_export()
        if not any(map(parametrize.is_parametrized, copy.modules())):  # as they are while they train under rounding
            copy.yolo.fuse(verbose=False)  # batch norms and parallel branches become single convolutions
        return copy


def _listed(sources: int | list[int]) -> list[int]:
    return [sources] if isinstance(sources, int) else sources


def build(model: ModelSettings, _: None, classes: int, outlined: bool) -> PublishedYolo:
    coco = _coco_weights(model.name) if model.pretrained else None
    definition = _resized(vendor.tasks.yaml_model_load(f"{model.name}.yaml"), model.width, model.depth)
    try:
        network = PublishedYolo(vendor.tasks.DetectionModel(definition, nc=classes, verbose=False))
    except (RuntimeError, ValueError, ZeroDivisionError) as error:
        raise EdgeplantError(
            f"{model.name} cannot be built at width {model.width:g} ({error}). Use a multiple of 0.25."
        ) from error
    if coco is not None:
        network.load_coco_weights(model, coco)
    return network


def _resized(definition: dict[str, Any], width: float, depth: float) -> dict[str, Any]:
    """Scale the channels and the repeats in one of Ultralytics' model definitions."""
    if "scales" in definition:
        if not definition["scale"]:  # v10b's letter is not read
            definition["scale"] = next(iter(definition["scales"]))
        own_depth, own_width, most_channels = definition["scales"][definition["scale"]]
        definition["scales"][definition["scale"]] = own_depth * depth, own_width * width, most_channels
        return definition

    def narrowed(channels: int | list[int]) -> int | list[int]:
        return [scaled(each, width) for each in channels] if isinstance(channels, list) else scaled(channels, width)

    # v9 spells out every size, inner ones included.
    for _, _, layer, arguments in (*definition["backbone"], *definition["head"]):
        if width != 1:
            for index in _CHANNEL_ARGUMENTS.get(layer, ()):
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
    yolo, _ = unpickle(path)
    return {f"yolo.{key}": weight for key, weight in yolo.state_dict().items()}


@dataclass(frozen=True)
class Checkpoint:
    """A model that Ultralytics trained."""

    yolo: Any
    name: str
    task: str
    classes: tuple[str, ...]
    size_wh: tuple[int, int]  # that it was trained at

    def network(self, size_wh: tuple[int, int]) -> PublishedYolo:
        """The network, tried out at this input size."""
        network = PublishedYolo(self.yolo)
        check_size(self.name, size_wh, max(network.postprocess.strides))
        network.postprocess = replace(network.postprocess, best_class_only=True)  # as Ultralytics' predict does
        with backbones.trying_out(self.name, size_wh) as blank:
            network.eval()(blank)
        return network

    def as_published(self, network: PublishedYolo, path: Path) -> ModelSettings:
        """The settings that build `network`, this checkpoint's, anew. One that no name builds is refused."""
        try:
            name = find(self.name, network.outlined).name
            published = vendor.tasks.yaml_model_load(f"{name}.yaml")
            depth, width = np.divide(_depth_and_width(self.yolo.yaml), _depth_and_width(published)).round(4).tolist()
            model = ModelSettings(name=name, depth=depth, width=width, imgsz=self.size_wh, pretrained=False)
            with torch.random.fork_rng([]), torch.no_grad():
                rebuilt = build(model, None, len(self.classes), network.outlined).eval()
                rebuilt.load_state_dict(network.state_dict())
                noise = torch.randint(256, (1, 2 * STRIDE, 2 * STRIDE, 3), dtype=torch.uint8)
                torch.testing.assert_close(rebuilt(noise), network(noise), equal_nan=True)
        except (EdgeplantError, RuntimeError, ValueError, AssertionError) as error:
            raise EdgeplantError(
                f"{path} is not a published YOLO as Ultralytics trains it: its layers are changed, or fused. "
                "It cannot be trained on, but `edgeplant export` takes it."
            ) from error
        return model


def _depth_and_width(definition: dict[str, Any]) -> tuple[float, float]:
    """The factors that one of Ultralytics' model definitions has for its repeats and its channels."""
    if scales := definition.get("scales"):
        depth, width, _ = scales[definition.get("scale") or next(iter(scales))]
        return depth, width
    return definition.get("depth_multiple", 1.0), definition.get("width_multiple", 1.0)


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a `.pt` file of a detect or segment model, without running anything in it."""
    yolo, settings = unpickle(path)
    kind = type(yolo.model[-1])
    if kind not in _TASK_OF_HEAD:
        raise EdgeplantError(f"{path} has a {kind.__name__} head. Only detect and segment checkpoints can be exported.")
    names = yolo.names if isinstance(yolo.names, dict) else dict(enumerate(yolo.names))
    classes = tuple(str(names.get(index, index)) for index in range(yolo.model[-1].nc))
    name = Path(str(yolo.yaml.get("yaml_file", path.name))).stem
    if len(set(map(normalize_name, classes))) < len(classes):
        raise EdgeplantError(f"{path} gives two classes one name, and classes are matched by name. Rename one in it.")
    # Its trainer makes a square of the longer side.
    side = round_up(np.max(settings.get("imgsz") or _DEFAULT_SIDE).item(), STRIDE)
    return Checkpoint(yolo, name, _TASK_OF_HEAD[kind], classes, size_wh=(side, side))


def unpickle(path: Path) -> tuple[Any, dict[str, Any]]:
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
