"""The models that find objects, by name. A new family is a module with a `build`, and a row of FAMILIES."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from edgeplant.runtime.errors import EdgeplantError, require, suggest
from edgeplant.store.model_settings import ModelSettings
from edgeplant.store.recipe import Recipe
from edgeplant.tasks.settings import refuse_keys

if TYPE_CHECKING:
    from edgeplant.tasks.objects.finder import Finder

STRIDE = 32  # of the coarsest grid


@dataclass(frozen=True)
class Family:
    module: str
    detect: tuple[str, ...]  # its names for each task; * stands for any timm model
    instances: tuple[str, ...]
    on_timm: bool = False  # it has a timm backbone that its name does not tell
    refused: Mapping[tuple[str, str], str] = field(default_factory=dict)  # (recipe key, value) -> why


def _scales(stem: str, letters: str, ending: str = "") -> tuple[str, ...]:
    return tuple(f"{stem}{letter}{ending}" for letter in letters)


FAMILIES = (
    Family(
        "published_yolo",
        detect=(
            *(*_scales("yolov8", "nsmlx"), *_scales("yolov9", "tsmce"), *_scales("yolov10", "nsmblx")),
            *(*_scales("yolo11", "nsmlx"), *_scales("yolo26", "nsmlx")),
        ),
        instances=(
            *(*_scales("yolov8", "nsmlx", "-seg"), *_scales("yolov9", "ce", "-seg")),
            *(*_scales("yolo11", "nsmlx", "-seg"), *_scales("yolo26", "nsmlx", "-seg")),
        ),
    ),
    Family("timm_yolo", detect=("yolo-*",), instances=("yolo-*-seg",)),
    Family("spvdnet", detect=("swin-spvdnet",), instances=(), on_timm=True),
    Family(
        "rcnn",
        detect=("faster-rcnn", "faster-rcnn-*"),
        instances=("mask-rcnn", "mask-rcnn-*"),
        refused={
            ("export.calibration.method", "percentile"): "neither quantizer takes percentiles over a varying number "
            "of boxes. Use minmax or average.",
            ("export.engine", "tensorrt"): "its outputs vary in size, and our TensorRT buffers do not. Use a YOLO.",
        },
    ),
)


def find(name: str, outlined: bool) -> tuple[Family, str, str | None]:
    """A model's family, its name as the family spells it, and the timm backbone that the name holds, if any."""
    spelled = _spelled(name)
    if found := _match(spelled, outlined) or (outlined and spelled[:4] == "yolo" and _match(f"{spelled}-seg", True)):
        return found
    if _match(spelled, not outlined):
        task, other = ("instances", "detect") if outlined else ("detect", "instances")
        raise EdgeplantError(f"{name} is a model for --task {other}, and this task is {task}. Change one of them.")
    names = [each for family in FAMILIES for each in (family.instances if outlined else family.detect)]
    hint = suggest(spelled, (each for each in names if "*" not in each), 0) or (
        f"Use one such as {names[0]}, or {' or '.join(each for each in names if '*' in each)} with a timm model for *."
    )
    raise EdgeplantError(f"There is no model {name!r} for finding {'instances' if outlined else 'boxes'}. {hint}")


def task_of(name: str) -> str | None:
    """`detect` or `instances`, if the name is that of a model for one."""
    return "instances" if _match(_spelled(name), True) else "detect" if _match(_spelled(name), False) else None


def _spelled(name: str) -> str:
    spelled = re.sub(r"^yolov?(\d+)", lambda m: f"yolo{'v' * (int(m[1]) <= 10)}{m[1]}", name.strip().lower())
    return re.sub(r"^(faster|mask)[-_ ]?r-?cnn", r"\1-rcnn", spelled)


def _match(name: str, outlined: bool) -> tuple[Family, str, str | None] | None:
    for family in FAMILIES:
        for pattern in family.instances if outlined else family.detect:
            if found := re.fullmatch(pattern.replace("*", r"([\w.]+)"), name):
                return family, name, next(iter(found.groups()), None)
    return None


def check(recipe: Recipe, outlined: bool) -> None:
    family, name, backbone = find(recipe.model.name, outlined)
    check_size(name, recipe.model.imgsz)
    if backbone is None and not family.on_timm:
        refuse_keys(recipe, ["model.stages"], f"{name}, which has no timm backbone to cut")
    if name.startswith("faster-rcnn"):
        refuse_keys(recipe, ["model.depth"], f"{name}, which has no repeated blocks of its own")
    for (key, value), reason in family.refused.items():
        if recipe.flat()[key] == value:
            raise EdgeplantError(f"{name} cannot be exported with {key} {value}: {reason}")


def check_size(name: str, size_wh: tuple[int, int], stride: int = STRIDE) -> None:
    if any(side % stride or side < 2 * stride for side in size_wh):
        width, height = (max(2 * stride, -(-side // stride) * stride) for side in size_wh)
        raise EdgeplantError(
            f"{name} takes sides that are multiples of {stride}, from {2 * stride}, and not {size_wh[0]}x{size_wh[1]}. "
            f"Use --imgsz {width}x{height}: a photo keeps its shape, and the rest is padded."
        )


def build(model: ModelSettings, classes: int, outlined: bool) -> Finder:
    family, name, backbone = find(model.name, outlined)
    check_size(name, model.imgsz)
    module = require(f"{__package__}.{family.module}")
    return module.build(model.model_copy(update={"name": name}), backbone, classes, outlined)
