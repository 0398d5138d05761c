"""The segmenters, by name. A new one is a `Segmenter` class, and a row of FAMILIES."""

from __future__ import annotations

import logging
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from edgeplant.runtime.errors import EdgeplantError, require, suggest
from edgeplant.store.model_settings import ModelSettings
from edgeplant.store.recipe import Recipe
from edgeplant.tasks.objects.families import task_of
from edgeplant.tasks.settings import refuse_keys
from edgeplant.tasks.tiling import round_up

if TYPE_CHECKING:
    from edgeplant.tasks.segment.segmenter import Segmenter

log = logging.getLogger("edgeplant")


@dataclass(frozen=True)
class Family:
    """Where a segmenter is built, and what it allows."""

    module: str
    class_name: str
    stages: int  # of the whole network, whose coarsest features are at 1 / 2 ** (stages + 1)
    pretrained: bool  # whether there are weights to start from
    encoder: str | None = None  # the timm model that its name holds


FAMILIES = {
    "unet": Family("unets", "Unet", stages=3, pretrained=False),
    "attention-unet": Family("unets", "AttentionUnet", stages=3, pretrained=False),
    "unet-small": Family("unets", "SmallUnet", stages=3, pretrained=False),
    "swin-unet": Family("swin_unet", "SwinUnet", stages=4, pretrained=True),
    "fdunet-lrsa": Family("fdunet", "FdUnetLrsa", stages=3, pretrained=False),
}
LIGHT = Family("lightweight", "LightUnet", stages=4, pretrained=True)  # `unet-ENCODER`, or the encoder's name alone


def find(name: str) -> Family:
    """Look a segmenter up by its name, however that is spelled."""
    spelled = re.sub(r"u[-_]net", "unet", name.strip().lower())
    if family := FAMILIES.get(re.sub("[_ ]", "-", spelled)):
        return family
    if other := task_of(name):
        raise EdgeplantError(f"{name} is a model for --task {other}, and this task is segment. Change one of them.")
    if match := re.fullmatch(r"(?:unet[-_])?(?!.*unet)([\w.]+)", spelled):
        return replace(LIGHT, encoder=match[1])
    hint = suggest(spelled, FAMILIES, most_listed=0)
    if not hint:
        hint = f"Use {', '.join(FAMILIES)}, or unet-* with a timm model for *."
    raise EdgeplantError(f"There is no segmenter {name!r}. {hint}")


def check(recipe: Recipe) -> None:
    """Refuse a name that is unknown, and the settings that the named segmenter cannot have."""
    model = recipe.model
    family = find(model.name)
    stages = family.stages if model.stages is None else model.stages
    refuse_keys(recipe, ["model.depth"], "a segmenter, whose depth is set by --stages")
    if family.encoder is None and stages > family.stages:
        raise EdgeplantError(f"{model.name} has {family.stages} stages, so model.stages cannot be {model.stages}.")
    if family.encoder is None and family.pretrained and model.pretrained and model.width != 1:
        raise EdgeplantError(f"{model.name}'s pretrained weights fit only width 1. Add --no-pretrained.")
    stride = 2 ** (min(stages, family.stages) + 1)
    for flag, size_wh in (("--imgsz ", model.imgsz), ("--set train.crop=", recipe.train.crop)):
        if isinstance(size_wh, tuple) and any(side % stride for side in size_wh):
            width, height = (round_up(side, stride) for side in size_wh)
            raise EdgeplantError(
                f"{model.name} takes sides that are multiples of {stride}. Use {flag}{width}x{height}."
            )


def build(model: ModelSettings, classes: int) -> Segmenter:
    family = find(model.name)
    if model.pretrained and not family.pretrained:
        log.warning("%s has no pretrained weights, so it starts from random ones.", model.name)
    if family.encoder:
        model = model.model_copy(update={"name": family.encoder})
    elif model.stages is None:
        model = model.model_copy(update={"stages": family.stages})
    module = require(f"{__package__}.{family.module}")
    return getattr(module, family.class_name)(model, classes)
