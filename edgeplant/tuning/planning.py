"""What a search will try on each device, checked and decided before any training."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

from edgeplant.data.dataset import Dataset
from edgeplant.data.names import normalize_name
from edgeplant.devices.device import resolve_device, resolve_text
from edgeplant.devices.link import Link, link_to
from edgeplant.devices.survey import Survey
from edgeplant.metrics.confidence import fewest_photos
from edgeplant.pipeline.data import leak_warnings
from edgeplant.pipeline.export.confidence import check_confidence, gives_one_label
from edgeplant.pipeline.export.device_target import DeviceTarget
from edgeplant.pipeline.external import pool_of, read_external, target_of
from edgeplant.pipeline.teacher import teacher_of
from edgeplant.runtime.device_info import BROWSER_TIME
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.search.algorithms import ALGORITHMS
from edgeplant.store.adapt_settings import AdaptSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.search_settings import SCORES
from edgeplant.tasks import BaseTask
from edgeplant.tuning import narrowing
from edgeplant.tuning.descendants import seeks_descendants, with_sizes_and_pruning
from edgeplant.tuning.notes import Notes
from edgeplant.tuning.variables import Variables, choices_of, exclusions_for, variables_for

_FEW_BUILDS_S = 3600.0
_BUILD_S = 120
_FULL_EPOCHS_FACTOR = 4  # a small student learns on for this many times the default epochs


@dataclass(frozen=True)
class DevicePlan:
    """The search as one device sees it."""

    name: str | None  # None if it is the only one
    recipe: Recipe  # with its defaults filled in
    variables: Variables  # that the task and the device leave
    link: Link
    survey: Survey | None  # None: it is this machine, and nothing called for a survey


def plan_devices(
    recipe: Recipe, task: BaseTask, dataset: Dataset, overrides: Mapping[str, Any], notes: Notes, stack: ExitStack
) -> list[DevicePlan]:
    """A plan for each device that the recipe names. `stack` closes their links."""
    plans: list[DevicePlan] = []
    for text in recipe.search.devices:
        link = stack.enter_context(closing(link_to(resolve_device(text))))
        own = recipe.changed({"search.device": text}) if text else recipe
        plan = _plan(own, task, dataset, overrides, link, notes)
        if len(recipe.search.devices) > 1:
            plan = replace(plan, name=_folder_name(link, [each.name for each in plans]))
        plans.append(plan)
    return plans


def _plan(
    recipe: Recipe, task: BaseTask, dataset: Dataset, overrides: Mapping[str, Any], link: Link, notes: Notes
) -> DevicePlan:
    _check_transport(recipe, overrides, link)
    recipe = recipe.changed({"task": task.name, "search.limits.min_recall": _min_recall(recipe, dataset)})
    notes.add(*leak_warnings(dataset, recipe))
    _check_search(recipe, task, dataset)
    if recipe.search.space is None and not seeks_descendants(recipe) and (recipe.train.init or recipe.adapt.target):
        # These start from a network that is fine-tuned whole.
        recipe = recipe.with_defaults({"train.mode": "finetune", "train.freeze": 0})
    variables = narrowing.shaped_like_photos(variables_for(recipe, overrides), recipe, dataset, link.device.camera)
    variables = narrowing.for_classifier(variables, recipe, dataset)
    if seeks_descendants(recipe):
        variables = with_sizes_and_pruning(variables, recipe, dataset, link.device.camera, overrides)
    _check_field_photos(recipe, variables, task, dataset, overrides, notes)
    target = _surveyed(recipe, link)  # after the checks, since it may wait for a person
    if target:
        if task.parts and not link.capabilities.runs_votes:
            raise link.transport.refusal("A vote")
        if target.survey and target.survey.machine.browser:
            notes.add(f"Each latency is from {target.survey.machine.browser}: it is {BROWSER_TIME}.")
        recipe = _with_device_settings(recipe, variables, target)
        variables = narrowing.for_device(variables, recipe, target, notes)
    recipe = _with_defaults(recipe, variables, task)
    variables = narrowing.with_usable_engines(variables, recipe, notes)
    variables = narrowing.with_usable_models(variables, recipe, notes)
    _check_memory_is_measured(recipe, variables)
    _warn_of_slow_builds(recipe, variables, notes)
    return DevicePlan(None, recipe, variables, link, target.survey if target else None)


def _check_transport(recipe: Recipe, overrides: Mapping[str, Any], link: Link) -> None:
    if "export.engine" in overrides:
        link.check_engines([recipe.export.engine])
    if "memory" in recipe.search.axes and not link.capabilities.measures_memory:
        raise EdgeplantError(f"{link.device.name} cannot measure memory. Use the objective size in its place.")


def _surveyed(recipe: Recipe, link: Link) -> DeviceTarget | None:
    """The device with its survey, where one is named or the recipe needs more than this machine's CPU."""
    asks_energy = "energy" in recipe.search.axes or recipe.search.limits.max_energy_mj
    if not (recipe.search.device or asks_energy or ENGINES[recipe.export.engine].accelerator):
        return None
    target = DeviceTarget.of(link.device, link)
    if asks_energy and target.survey and not target.survey.sensors.energy:
        raise EdgeplantError(
            f"{link.device.name} has no energy sensor that can be read. See `edgeplant devices check`."
        )
    return target


def _with_device_settings(recipe: Recipe, variables: Variables, target: DeviceTarget) -> Recipe:
    engine = None
    if "export.engine" not in variables:
        recipe = recipe.with_defaults({"export.engine": target.engines[0]})
        engine = recipe.export.engine
    settings = target.settings(engine, recipe.export.precision)
    recipe = recipe.with_defaults(settings).changed({"export.cpu_kind": settings["export.cpu_kind"]})
    text = recipe.search.devices[0]
    return recipe.changed({"search.device": resolve_text(text) if text else None})


def _with_defaults(recipe: Recipe, variables: Variables, task: BaseTask) -> Recipe:
    changes: dict[str, Any] = {"search.exclude": exclusions_for(recipe, variables)}
    if "model.name" in variables:  # so that the model which stands for all is one of them
        changes["model.name"] = choices_of(variables, recipe, "model.name")[0]
    epochs_are_given = "train.epochs" in recipe.flat(only_given=True)
    recipe = recipe.with_defaults(task.defaults(recipe)).changed(changes)
    full_epochs = recipe.train.epochs if epochs_are_given else _FULL_EPOCHS_FACTOR * recipe.train.epochs
    return recipe.changed({"search.full_epochs": recipe.search.full_epochs or full_epochs})


def _check_memory_is_measured(recipe: Recipe, variables: Variables) -> None:
    if "memory" not in recipe.search.axes:
        return
    for name in choices_of(variables, recipe, "export.engine"):
        if ENGINES[name].accelerator:
            raise EdgeplantError(
                f"The objective memory leaves out what {ENGINES[name].title} holds on the GPU. Use size in its place."
            )


def _warn_of_slow_builds(recipe: Recipe, variables: Variables, notes: Notes) -> None:
    if recipe.search.budget >= _FEW_BUILDS_S:
        return
    for name in choices_of(variables, recipe, "export.engine"):
        if ENGINES[name].builds_on_device:
            notes.add(
                f"Every {ENGINES[name].title} trial builds a plan, which on a Jetson takes minutes. At 2 minutes each, "
                f"this budget has room for {recipe.search.budget // _BUILD_S:.0f}, too few to compare much. "
                "Give it an hour or more."
            )


def _check_search(recipe: Recipe, task: BaseTask, dataset: Dataset) -> None:
    search = recipe.search
    if ALGORITHMS[search.algorithm].keeps_niches and len(set(search.axes[1:3]) - set(SCORES)) < 2:
        raise EdgeplantError(f"{search.algorithm} lays its grid over two costs. List two in search.objectives.")
    if recipe.train.pool:
        pool_of(recipe.train.pool, dataset)
    if recipe.train.teacher:
        teacher_of(recipe, task.name, dataset.classes)
    if search.metric not in (None, *task.metrics):
        raise EdgeplantError(f"The task {task.name} has no {search.metric}. {suggest('', task.metrics)}")


def _check_field_photos(
    recipe: Recipe, variables: Variables, task: BaseTask, dataset: Dataset, overrides: Mapping[str, Any], notes: Notes
) -> None:
    """Refuse adaptation, external data and confidence settings that cannot work."""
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
    one_label = gives_one_label(task, dataset)
    check_confidence(recipe, one_label, bool(recipe.adapt.target), overrides)
    if one_label:
        read_external(recipe.external, "val", task, dataset.classes)
        _warn_of_small_val(recipe, dataset, notes)


def _warn_of_small_val(recipe: Recipe, dataset: Dataset, notes: Notes) -> None:
    max_error = recipe.confidence.max_error
    if not max_error or recipe.external.val or recipe.search.transfer:
        return
    photos = len(dataset.split("val"))
    if photos < fewest_photos(max_error):
        notes.add(
            f"--max-error {100 * max_error:g}% cannot be shown on {photos} val photos, since that takes at least "
            f"{fewest_photos(max_error)}. Allow more error, or label more photos."
        )


def _min_recall(recipe: Recipe, dataset: Dataset) -> dict[str, float]:
    """The recall limits, under the dataset's own spelling of each class."""
    in_val = {normalize_name(label): label for sample in dataset.split("val") for label in sample.labels}
    for name in recipe.search.limits.min_recall:
        if normalize_name(name) not in in_val:
            raise EdgeplantError(f"--min-recall: no val photo has the class {name!r}. {suggest(name, in_val.values())}")
    return {in_val[normalize_name(name)]: recall for name, recall in recipe.search.limits.min_recall.items()}


def _folder_name(link: Link, taken: Collection[str | None]) -> str:
    """A name for a device that can be a folder's, and that no other device of the study has."""
    stem = re.sub(r"[^\w-]+", "-", link.device.short_name).strip("-").lower()[:60] or "device"
    name = stem
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}-{number}"
    return name
