"""What a search will try, settled before any process starts."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from edgeplant.data.dataset import Dataset
from edgeplant.data.names import normalize_name
from edgeplant.devices.device import resolve_device, resolve_text
from edgeplant.devices.link import Link, Survey, link_to
from edgeplant.pipeline.data import leak_warnings
from edgeplant.pipeline.export.confidence import check_confidence
from edgeplant.pipeline.export.device_target import DeviceTarget
from edgeplant.pipeline.external import read_external, target_of
from edgeplant.runtime.errors import EdgeplantError, require, suggest
from edgeplant.store.adapt_settings import AdaptSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.search_settings import SCORES
from edgeplant.tasks import BaseTask, TwoStageTask
from edgeplant.workflows.searching import spaces
from edgeplant.workflows.searching.notes import Notes

_FEW_BUILDS_S = 3600.0


@dataclass(frozen=True)
class Part:
    """The search as one device sees it."""

    name: str | None  # None if it is the only one
    recipe: Recipe
    variables: spaces.Variables
    link: Link
    survey: Survey | None


def plan_all(
    recipe: Recipe, task: BaseTask, dataset: Dataset, overrides: Mapping[str, Any], notes: Notes, stack: ExitStack
) -> list[Part]:
    """`stack` closes the links."""
    parts: list[Part] = []
    for text in (texts := recipe.search.devices):
        link = stack.enter_context(closing(link_to(resolve_device(text))))
        own = recipe.changed({"search.device": text}) if text else recipe
        own, variables, survey = plan(own, task, dataset, overrides, link, notes)
        stem = re.sub(r"[^\w-]+", "-", link.device.name.removeprefix("ssh://")).strip("-").lower()[:60] or "device"
        names = (stem + f"-{number}" * (number > 1) for number in itertools.count(1))
        name = next(name for name in names if name not in [part.name for part in parts])
        parts.append(Part(name if len(texts) > 1 else None, own, variables, link, survey))
    return parts


def plan(
    recipe: Recipe, task: BaseTask, dataset: Dataset, overrides: Mapping[str, Any], link: Link, notes: Notes
) -> tuple[Recipe, spaces.Variables, Survey | None]:
    """The recipe with its defaults, the variables that the task and the device leave, and what the device reported."""
    asks_energy = "energy" in recipe.search.axes or recipe.search.limits.max_energy_mj
    needs_survey = recipe.search.device or asks_energy or recipe.export.engine == "tensorrt"
    target = DeviceTarget.of(link.device, link) if needs_survey else None
    survey = target.survey if target else None
    if asks_energy and survey and not survey.sensors["energy"]:
        raise EdgeplantError(
            f"{link.device.name} has no energy sensor that can be read. See `edgeplant devices check`."
        )
    recipe = recipe.changed({"task": task.name, "search.limits.min_recall": _min_recall(recipe, dataset)})
    notes.add(*leak_warnings(dataset, recipe))
    if recipe.search.algorithm == "qd" and len(set(recipe.search.axes[1:3]) - set(SCORES)) < 2:
        raise EdgeplantError("qd lays its grid over two costs. List two in search.objectives.")
    if recipe.train.teacher:
        require("edgeplant.pipeline.distill").teacher_of(recipe, task.name, dataset.classes)
    if recipe.search.metric not in (None, *task.metrics):
        raise EdgeplantError(f"The task {task.name} has no {recipe.search.metric}. {suggest('', task.metrics)}")
    variables = spaces.shaped_like_photos(spaces.variables_for(recipe, overrides), recipe, dataset, link.device.camera)
    _check_field(recipe, variables, task, dataset, overrides, notes)
    if target:
        if isinstance(task, TwoStageTask) and not link.runs_the_runtime:
            raise EdgeplantError("A vote needs our runtime on the phone. Reach it through Termux and SSH, and not adb.")
        engine = None if "export.engine" in variables else recipe.export.engine
        recipe = recipe.with_defaults({"export.engine": target.engines[0]} if engine else {})
        settings = target.settings(engine and recipe.export.engine, recipe.export.precision)
        recipe = recipe.with_defaults(settings).changed({"export.cpu_kind": settings["export.cpu_kind"]})
        recipe = recipe.changed({"search.device": (text := recipe.search.devices[0]) and resolve_text(text)})
        variables = spaces.for_device(variables, recipe, target, notes)
    defaults: dict[str, Any] = {"search.exclude": spaces.exclusions_for(recipe, variables)}
    if "model.name" in variables:  # so that the model which stands for all is one of them
        defaults["model.name"] = spaces.choices_of(variables, recipe, "model.name")[0]
    times = 1 if "train.epochs" in recipe.flat(only_given=True) else 4  # a small student learns on for that long
    recipe = recipe.with_defaults(task.defaults(recipe)).changed(defaults)
    recipe = recipe.changed({"search.full_epochs": recipe.search.full_epochs or times * recipe.train.epochs})
    variables = spaces.with_usable_models(spaces.with_usable_engines(variables, recipe, notes), recipe, notes)
    if "tensorrt" in spaces.choices_of(variables, recipe, "export.engine") and recipe.search.budget < _FEW_BUILDS_S:
        notes.add(
            f"Every TensorRT trial builds a plan, which on a Jetson takes minutes. At 2 minutes each, this budget has "
            f"room for {recipe.search.budget // 120:.0f}, too few to compare much. Give it an hour or more."
        )
    return recipe, variables, survey


def _check_field(
    recipe: Recipe,
    variables: spaces.Variables,
    task: BaseTask,
    dataset: Dataset,
    overrides: Mapping[str, Any],
    notes: Notes,
) -> None:
    if recipe.external.test:
        raise EdgeplantError(
            "A search looks at test once, so it takes no external.test. Use --transfer, or eval afterwards."
        )
    searched = any(name.startswith("adapt.") for name in variables)
    if recipe.adapt.target is None and (searched or recipe.adapt != AdaptSettings()):
        raise EdgeplantError("Adaptation needs unlabelled photos. Give --uda IMAGES.")
    if recipe.adapt.target:
        target_of(recipe.adapt.target, dataset)
        if not recipe.search.transfer:
            notes.add("The source's val chooses, and says little of the field. --transfer names labelled field photos.")
    one_label = task.name == "classify" and not dataset.multi_label
    check_confidence(recipe, one_label, bool(recipe.adapt.target), overrides)
    if one_label:
        read_external(recipe.external, "val", task, dataset.classes)


def _min_recall(recipe: Recipe, dataset: Dataset) -> dict[str, float]:
    """The recall limits, under the dataset's own spelling of each class."""
    in_val = {normalize_name(label): label for sample in dataset.split("val") for label in sample.labels}
    for name in recipe.search.limits.min_recall:
        if normalize_name(name) not in in_val:
            raise EdgeplantError(f"--min-recall: no val photo has the class {name!r}. {suggest(name, in_val.values())}")
    return {in_val[normalize_name(name)]: recall for name, recall in recipe.search.limits.min_recall.items()}
