"""Fitting a search's variables to its photos, its device, and what is installed or can be downloaded."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from edgeplant.data.dataset import Dataset
from edgeplant.pipeline.export.device_target import DeviceTarget
from edgeplant.runtime.engines.table import ENGINES, fp16_pays
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.units import format_size_wh, parse_size_wh
from edgeplant.store.recipe import Recipe
from edgeplant.store.search_settings import VariableSettings
from edgeplant.tasks import get_task
from edgeplant.tasks.classify.foundation import FOUNDATION_MODELS
from edgeplant.tuning.executors.client import WorkerClient
from edgeplant.tuning.executors.messages import CheckWeights
from edgeplant.tuning.notes import Notes
from edgeplant.tuning.variables import Variables, candidate_recipe, choices_of, export_refusal, without_choices

_STRIDE = 32
_LEAST_SIDE = 64
_USUAL_SIDE = 224  # which pretrained networks expect, however small the photos are
_MOST_ENLARGED = 1.2


def shaped_like_photos(
    variables: Variables, recipe: Recipe, dataset: Dataset, camera_wh: tuple[int, int] | None = None
) -> Variables:
    """For a task that pads, cut the default sizes down to what tiles, the camera or nine in ten train photos fill."""
    preprocess = get_task(str(recipe.task)).preprocess(recipe.model)
    if recipe.search.space is not None or "model.imgsz" not in variables or preprocess.resize != "letterbox":
        return variables
    sizes = np.array([preprocess.tile_wh or camera_wh or sample.size_wh for sample in dataset.split("train")])
    filled = np.percentile(sizes / sizes.max(axis=1, keepdims=True), 90, axis=0, method="higher")
    choices = []
    for side in choices_of(variables, recipe, "model.imgsz"):
        size_wh = [max(_LEAST_SIDE, _STRIDE * math.ceil(side * share / _STRIDE)) for share in filled]
        choices.append(format_size_wh(parse_size_wh(size_wh)))
    return variables | {"model.imgsz": VariableSettings.model_validate({"choices": choices, "ordered": True})}


def for_classifier(variables: Variables, recipe: Recipe, dataset: Dataset) -> Variables:
    """Leave out of the default space what would waste time on these photos and settings."""
    if recipe.search.space is not None or not get_task(str(recipe.task)).has_logistic_mode:
        return variables
    if "model.name" in variables and "logistic" not in choices_of(variables, recipe, "train.mode"):
        variables = without_choices(variables, "model.name", FOUNDATION_MODELS)
    if "model.imgsz" in variables:
        photo_side = np.median([max(sample.size_wh) for sample in dataset.split("train")])
        sizes = choices_of(variables, recipe, "model.imgsz")
        enlarging = [size for size in sizes if max(parse_size_wh(size)) > max(_USUAL_SIDE, _MOST_ENLARGED * photo_side)]
        if len(enlarging) < len(sizes):
            variables = without_choices(variables, "model.imgsz", enlarging)
    if recipe.train.pool and "train.distill" in variables:
        variables = without_choices(variables, "train.distill", [0.0])
    return variables


def for_hardware(variables: Variables, recipe: Recipe, on_gpu: bool) -> Variables:
    """Without a GPU, leave out of the default space the foundation models that need one."""
    if on_gpu or recipe.search.space is not None or "model.name" not in variables:
        return variables
    return without_choices(variables, "model.name", [name for name, row in FOUNDATION_MODELS.items() if row.needs_gpu])


def for_device(variables: Variables, recipe: Recipe, target: DeviceTarget, notes: Notes) -> Variables:
    """Give the default space the device's engines, in 16 bits too where that is fast. Of another's, it needs one."""
    is_default = recipe.search.space is None
    if "export.engine" not in variables:
        target.check(recipe)
    elif is_default:
        variables = variables | {"export.engine": VariableSettings(choices=list(target.engines))}
    else:
        variables = _without_absent_engines(variables, recipe, target, notes)
    engines = choices_of(variables, recipe, "export.engine")
    fast = _fast_precisions(engines, target)
    if is_default and "export.precision" in variables and fast:
        variables = variables | {"export.precision": VariableSettings(choices=["fp32", *fast, "int8"])}
    return variables


def _fast_precisions(engines: Sequence[str], target: DeviceTarget) -> list[str]:
    """Those between FP32 and INT8 for which the device has the hardware."""
    if fp16_pays(engines, target.device.provider):
        return ["fp16"]
    if target.survey is None:
        return []
    return [
        precision
        for engine in engines
        for precision in ENGINES[engine].cpu_precisions
        if precision in (target.survey.packages[engine].precisions or ())
    ]


def with_usable_engines(variables: Variables, recipe: Recipe, notes: Notes) -> Variables:
    """Leave out an engine that works in none of the precisions, as when it is not installed.

    One that lacks only some stays, with a note. The scheduler passes over the candidates that need those.
    """
    engines = choices_of(variables, recipe, "export.engine")
    unusable: dict[str, EdgeplantError] = {}
    lines = []
    for engine in engines:
        refusals = _refusals_by_precision(engine, variables, recipe)
        errors = {precision: error for precision, error in refusals.items() if error}
        if len(errors) == len(refusals):
            unusable[engine] = list(errors.values())[-1]
            lines.append(f"{engine} is left out. {unusable[engine]}")
        else:
            lines += [f"{engine} in {precision} is left out. {error}" for precision, error in errors.items()]
    if len(unusable) == len(engines):
        raise next(iter(unusable.values()))
    notes.add(*lines)
    return without_choices(variables, "export.engine", unusable)


def with_usable_models(variables: Variables, recipe: Recipe, notes: Notes) -> Variables:
    """Leave out a model that its task refuses at every size, engine and precision, and note each refusal."""
    task = get_task(str(recipe.task))
    keys = ("model.name", "export.engine", "export.precision", "model.imgsz")
    usable = set()
    errors = []
    for values in itertools.product(*(choices_of(variables, recipe, key) for key in keys)):
        settings = dict(zip(keys, values, strict=True))
        try:
            task.check(recipe.changed(settings))
        except EdgeplantError as error:
            errors.append(error)
        else:
            usable.add(settings["model.name"])
    if not usable:
        raise errors[0]
    notes.add(*dict.fromkeys(f"Left out: {error}" for error in errors))
    return without_choices(variables, "model.name", set(choices_of(variables, recipe, "model.name")) - usable)


def with_available_weights(variables: Variables, recipe: Recipe, worker: WorkerClient, notes: Notes) -> Variables:
    """Leave out the models whose pretrained weights cannot be had. If that is all of them, the search is refused."""
    if recipe.train.init:
        return variables
    for key, others in _pretrained_models(variables, recipe):
        names = choices_of(variables, recipe, key)
        absent = [name for name in names if not worker.call(CheckWeights({key: name, **others}))]
        if absent == names:
            raise EdgeplantError(
                f"The pretrained weights of {', '.join(absent)} cannot be had. Check the connection, choose another "
                "--model, or search from random weights with --no-pretrained."
            )
        notes.add(*(f"{name} is left out: its pretrained weights cannot be had." for name in absent))
        variables = without_choices(variables, key, absent)
    return variables


def _refusals_by_precision(engine: str, variables: Variables, recipe: Recipe) -> dict[str, EdgeplantError | None]:
    """For each searched precision that the engine has, or for all if it has none, why it cannot be exported to."""
    precisions = choices_of(variables, recipe, "export.precision")
    offered = [each for each in precisions if each in ENGINES[engine].precisions]
    refusals = {}
    for precision in offered or precisions:
        settings = {"export.engine": engine}
        if "export.precision" in variables:
            settings["export.precision"] = precision
        refusals[precision] = export_refusal(candidate_recipe(recipe, settings))
    return refusals


def _without_absent_engines(variables: Variables, recipe: Recipe, target: DeviceTarget, notes: Notes) -> Variables:
    engines = choices_of(variables, recipe, "export.engine")
    problems = {}
    for engine in engines:
        if problem := target.problem(engine):
            problems[engine] = problem
    if len(problems) == len(engines):
        raise EdgeplantError(next(iter(problems.values())))
    notes.add(*(f"{engine} is left out. {problem}" for engine, problem in problems.items()))
    return without_choices(variables, "export.engine", problems)


def _pretrained_models(variables: Variables, recipe: Recipe) -> Iterator[tuple[str, dict[str, bool]]]:
    """The key that names each model which may need weights, with the settings under which only that one does."""
    model_is_pretrained = True in choices_of(variables, recipe, "model.pretrained")
    if model_is_pretrained:
        yield "model.name", {"model.pretrained": True, "classifier.pretrained": False}
    own = choices_of(variables, recipe, "classifier.pretrained")
    if get_task(str(recipe.task)).parts and (True in own or (model_is_pretrained and None in own)):
        yield "classifier.name", {"model.pretrained": False, "classifier.pretrained": True}
