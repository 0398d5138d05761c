"""The models that find objects, by name. A new family is a module with a `build`, and a row of FAMILIES."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.errors import EdgeplantError, require, suggest
from edgeplant.store.model_settings import ModelSettings
from edgeplant.store.recipe import Recipe
from edgeplant.tasks.settings import refuse_keys
from edgeplant.tasks.tiling import round_up

if TYPE_CHECKING:
    from edgeplant.tasks.objects.finder import Finder

STRIDE = 32  # of the coarsest grid
_LAST_WITH_V = 10  # Ultralytics writes yolov10, and then yolo11


@dataclass(frozen=True)
class Family:
    """Models that one module builds."""

    module: str
    detect: tuple[str, ...]  # its names for each task; * stands for any timm model
    instances: tuple[str, ...]
    on_timm: bool = False  # it has a timm backbone that its name does not tell
    has_class_head: bool = False  # of its own, apart from the finding of objects, which a teacher of crops can teach
    detect_has_depth: bool = True  # whether its `detect` models have blocks for `model.depth` to repeat
    dynamic_outputs: bool = False  # their size varies from photo to photo, which not every engine takes
    refused: Mapping[tuple[str, str], str] = field(default_factory=dict)  # the reason for each recipe key and value

    def names(self, outlined: bool) -> tuple[str, ...]:
        return self.instances if outlined else self.detect


class Model(NamedTuple):
    """What a model's name stands for."""

    family: Family
    name: str  # as the family spells it
    backbone: str | None  # the timm model that the name holds


def _sizes(stem: str, letters: str, ending: str = "") -> tuple[str, ...]:
    return tuple(f"{stem}{letter}{ending}" for letter in letters)


FAMILIES = (
    Family(
        "published_yolo",
        detect=(
            *_sizes("yolov8", "nsmlx"),
            *_sizes("yolov9", "tsmce"),
            *_sizes("yolov10", "nsmblx"),
            *_sizes("yolo11", "nsmlx"),
            *_sizes("yolo26", "nsmlx"),
        ),
        instances=(
            *_sizes("yolov8", "nsmlx", "-seg"),
            *_sizes("yolov9", "ce", "-seg"),
            *_sizes("yolo11", "nsmlx", "-seg"),
            *_sizes("yolo26", "nsmlx", "-seg"),
        ),
    ),
    Family("timm_yolo", detect=("yolo-*",), instances=("yolo-*-seg",), has_class_head=True),
    Family("spvdnet", detect=("swin-spvdnet",), instances=(), on_timm=True, has_class_head=True),
    Family(
        "rcnn",
        detect=("faster-rcnn", "faster-rcnn-*"),
        instances=("mask-rcnn", "mask-rcnn-*"),
        detect_has_depth=False,
        dynamic_outputs=True,
        refused={
            ("export.calibration.method", "percentile"): "neither quantizer takes percentiles over a varying number "
            "of boxes. Use minmax or average.",
        },
    ),
)


def find(name: str, outlined: bool) -> Model:
    """Look a name up among the models of `instances`, if `outlined`, or else among those of `detect`."""
    spelled = _spelled(name)
    model = _match(spelled, outlined)
    if model is None and outlined:
        model = _match(f"{spelled}-seg", outlined=True)  # the task already says what that ending would
    if model is not None:
        return model
    if _match(spelled, not outlined):
        task, other = ("instances", "detect") if outlined else ("detect", "instances")
        raise EdgeplantError(f"{name} is a model for --task {other}, and this task is {task}. Change one of them.")
    names = [each for family in FAMILIES for each in family.names(outlined)]
    hint = suggest(spelled, [each for each in names if "*" not in each], most_listed=0)
    if not hint:
        patterns = " or ".join(each for each in names if "*" in each)
        hint = f"Use one such as {names[0]}, or {patterns} with a timm model for *."
    raise EdgeplantError(f"There is no model {name!r} for finding {'instances' if outlined else 'boxes'}. {hint}")


def task_of(name: str) -> str | None:
    """`detect` or `instances`, if the name is that of a model for one."""
    spelled = _spelled(name)
    if _match(spelled, outlined=True):
        return "instances"
    if _match(spelled, outlined=False):
        return "detect"
    return None


def _spelled(name: str) -> str:
    """A name as FAMILIES spells it, from the ways in which people write it."""

    def yolo_version(found: re.Match[str]) -> str:
        return f"yolov{found[1]}" if int(found[1]) <= _LAST_WITH_V else f"yolo{found[1]}"

    spelled = re.sub(r"^yolov?(\d+)", yolo_version, name.strip().lower())
    return re.sub(r"^(faster|mask)[-_ ]?r-?cnn", r"\1-rcnn", spelled)


def _match(name: str, outlined: bool) -> Model | None:
    for family in FAMILIES:
        for pattern in family.names(outlined):
            if found := re.fullmatch(pattern.replace("*", r"([\w.]+)"), name):
                return Model(family, name, backbone=found[1] if "*" in pattern else None)
    return None


def check(recipe: Recipe, outlined: bool) -> None:
    """Refuse a name that is unknown, and the settings that the named model cannot have."""
    family, name, backbone = find(recipe.model.name, outlined)
    check_size(name, recipe.model.imgsz)
    if backbone is None and not family.on_timm:
        refuse_keys(recipe, ["model.stages"], f"{name}, which has no timm backbone to cut")
    if not family.has_class_head:
        refuse_keys(recipe, ["train.crop_teacher"], f"{name}, but only to a yolo-BACKBONE's class head")
    if not outlined and not family.detect_has_depth:
        refuse_keys(recipe, ["model.depth"], f"{name}, which has no repeated blocks of its own")
    if family.dynamic_outputs and not recipe.export.nms_across_classes:
        refuse_keys(recipe, ["export.iou"], f"{name}, which thins out each class's boxes in its own graph")
    for (key, value), reason in family.refused.items():
        if recipe.flat()[key] == value:
            raise EdgeplantError(f"{name} cannot be exported with {key} {value}: {reason}")
    engine = ENGINES[recipe.export.engine]
    if family.dynamic_outputs and not engine.dynamic_outputs:
        raise EdgeplantError(
            f"{name} cannot be exported with export.engine {engine.name}: its outputs vary in size, and our "
            f"{engine.title} buffers do not. Use a YOLO."
        )


def check_size(name: str, size_wh: tuple[int, int], stride: int = STRIDE) -> None:
    """Refuse an input size that is not a whole number of the coarsest grid's cells, at least two each way."""
    if any(side % stride or side < 2 * stride for side in size_wh):
        width, height = (max(2 * stride, round_up(side, stride)) for side in size_wh)
        raise EdgeplantError(
            f"{name} takes sides that are multiples of {stride}, from {2 * stride}, and not {size_wh[0]}x{size_wh[1]}. "
            f"Use --imgsz {width}x{height}: a photo keeps its shape, and the rest is padded."
        )


def build(model: ModelSettings, classes: int, outlined: bool) -> Finder:
    """Build the named network, by its family's module."""
    family, name, backbone = find(model.name, outlined)
    check_size(name, model.imgsz)
    module = require(f"{__package__}.{family.module}")
    return module.build(model.model_copy(update={"name": name}), backbone, classes, outlined)
