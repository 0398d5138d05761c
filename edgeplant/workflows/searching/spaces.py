"""A search's variables, from its recipe or its task's default, less what is fixed or cannot be had."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from edgeplant.compress import CONVERTERS, missing_for
from edgeplant.compress.presets import resolve_calibration
from edgeplant.data.dataset import Dataset
from edgeplant.pipeline.export.device_target import DeviceTarget
from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.runtime.units import format_size_wh, parse_size_wh
from edgeplant.search.space import Space, holds, values_of
from edgeplant.store.recipe import Recipe
from edgeplant.store.search_settings import SearchSettings, VariableSettings
from edgeplant.store.section import normal_key, validate
from edgeplant.store.shipped import find_file
from edgeplant.store.text import read_yaml
from edgeplant.tasks import TASKS, get_task
from edgeplant.workflows.searching.notes import Notes

Variables = dict[str, VariableSettings]
_NOT_VARIABLES: tuple[str, ...] = ("train.gpu", "train.cache_mb", "train.limit", "train.augmentations", "train.init")
_NOT_VARIABLES += ("model.tile", "model.tile_overlap", "classifier.healthy_crops", "export.cpu_kind", "train.teacher")
_NOT_VARIABLES += ("adapt.target",)


def with_named_space(recipe: Recipe) -> Recipe:
    """With the other search settings that its space's file has, and the task whose name that has."""
    if (name := recipe.search.space_file) is None:
        return recipe
    given = Recipe(search=_default(recipe)).flat(only_given=True)
    task = {"task": name.lower()} if name.lower() in TASKS and recipe.task is None else {}
    others = {key: value for key, value in given.items() if key not in ("search.space", "search.exclude")}
    return recipe.with_defaults(others).changed(task)


def named_space(recipe: Recipe) -> dict[str, Any]:
    """The variables of its space's file, if it names one, in the form that JSON keeps."""
    variables = (_default(recipe).space or {}) if recipe.search.space_file else {}
    return {
        "the space": {name: each.model_dump(mode="json", exclude_unset=True) for name, each in variables.items()}
        or None
    }


def variables_for(recipe: Recipe, flags: Collection[str]) -> Variables:
    """The recipe's space less the keys that flags set, or the task's default space less all that the recipe sets."""
    if recipe.search.space is None:
        given, fixed = _default(recipe).space or {}, set(recipe.flat(only_given=True))
    else:
        given, fixed = (
            recipe.search.space,
            {f"{key}.name" if key in ("model", "classifier") else normal_key(key) for key in flags},
        )
    values = recipe.flat()
    searchable = [
        k
        for k in values
        if k.startswith(("model.", "train.", "classifier.", "export.", "adapt.")) and k not in _NOT_VARIABLES
    ]
    variables = {normal_key(name): variable for name, variable in given.items()}
    for name in (*variables, *(normal_key(other) for variable in variables.values() for other in variable.when)):
        if name not in searchable:
            raise EdgeplantError(f"search.space: {name} cannot be searched. {suggest(name, searchable, 40)}")
    variables = {name: variable for name, variable in variables.items() if name not in fixed}

    resolved = {}
    for name, variable in variables.items():
        when = {normal_key(other): _as_read(recipe, other, wanted) for other, wanted in variable.when.items()}
        if all(holds(wanted, values[other]) for other, wanted in when.items() if other not in variables):
            _as_read(recipe, name, values_of(variable))
            choices = variable.choices and _as_read(recipe, name, variable.choices)
            when = {other: wanted for other, wanted in when.items() if other in variables}
            resolved[name] = variable.model_copy(update={"when": when, "choices": choices})
    Space(resolved)
    return resolved


def exclusions_for(recipe: Recipe, variables: Variables) -> list[dict[str, Any]]:
    """The recipe's, and with the default space its own. One that names a fixed setting excludes nothing."""
    rules = [*recipe.search.exclude, *(_default(recipe).exclude if recipe.search.space is None else ())]
    read = [{normal_key(name): _as_read(recipe, name, values) for name, values in rule.items()} for rule in rules]
    return [rule for rule in read if rule and rule.keys() <= variables.keys()]


def is_excluded(recipe: Recipe, settings: Mapping[str, Any]) -> bool:
    rules = recipe.search.exclude
    return any(all(name in settings and holds(rule[name], settings[name]) for name in rule) for rule in rules)


def shaped_like_photos(
    variables: Variables, recipe: Recipe, dataset: Dataset, camera_wh: tuple[int, int] | None = None
) -> Variables:
    """For a task that pads, the default sizes cut down to what tiles, the camera or nine in ten train photos fill."""
    preprocess = get_task(str(recipe.task)).preprocess(recipe.model)
    if recipe.search.space is not None or "model.imgsz" not in variables or preprocess.resize != "letterbox":
        return variables
    sizes = np.array([preprocess.tile_wh or camera_wh or sample.size_wh for sample in dataset.split("train")])
    filled = np.percentile(sizes / sizes.max(axis=1, keepdims=True), 90, axis=0, method="higher")
    choices = [
        format_size_wh(parse_size_wh([max(64, 32 * math.ceil(side * share / 32)) for share in filled]))
        for side in choices_of(variables, recipe, "model.imgsz")
    ]
    return variables | {"model.imgsz": VariableSettings.model_validate({"choices": choices, "ordered": True})}


def choices_of(variables: Variables, recipe: Recipe, name: str) -> list[Any]:
    """The values that a key can take in this search, searched or not."""
    return values_of(variables[name]) if name in variables else [recipe.flat()[name]]


def without_choices(variables: Variables, name: str, gone: Collection[Any]) -> Variables:
    if not gone:
        return variables
    kept = [choice for choice in values_of(variables[name]) if choice not in gone]
    return variables | {name: variables[name].model_copy(update={"choices": kept})}


def for_device(variables: Variables, recipe: Recipe, target: DeviceTarget, notes: Notes) -> Variables:
    """The default space's engines are the device's, in FP16 too where that is fast. Of others, it must have one."""
    if "export.engine" not in variables:
        target.check(recipe)
    elif recipe.search.space is None:
        variables = variables | {"export.engine": VariableSettings(choices=list(target.engines))}
    else:
        problems = {
            name: why for name in choices_of(variables, recipe, "export.engine") if (why := target.problem(name))
        }
        if not (variables := without_choices(variables, "export.engine", problems))["export.engine"].choices:
            raise EdgeplantError(next(iter(problems.values())))
        notes.add(*(f"{name} is left out. {why}" for name, why in problems.items()))
    accelerated = (target.device.provider or "").upper().startswith(("GPU", "NPU"))
    on_gpu = accelerated or "tensorrt" in choices_of(variables, recipe, "export.engine")
    if on_gpu and recipe.search.space is None and "export.precision" in variables:
        variables = variables | {"export.precision": VariableSettings(choices=["fp32", "fp16", "int8"])}
    return variables


def with_usable_engines(variables: Variables, recipe: Recipe, notes: Notes) -> Variables:
    """Leave out an engine that is not installed, or that the recipe's own calibration settings rule out."""
    engines, precisions = (choices_of(variables, recipe, f"export.{key}") for key in ("engine", "precision"))
    errors = {}
    for engine in engines:
        for precision in [each for each in precisions if each in CONVERTERS[engine][1]] or precisions:
            searched = {"export.precision": precision} if "export.precision" in variables else {}
            if error := can_export(candidate(recipe, searched | {"export.engine": engine})):
                errors[engine] = error
    if len(errors) == len(engines):
        raise next(iter(errors.values()))
    notes.add(*(f"{engine} is left out. {error}" for engine, error in errors.items()))
    return without_choices(variables, "export.engine", errors)


def with_usable_models(variables: Variables, recipe: Recipe, notes: Notes) -> Variables:
    """Refuse what the task cannot take, and name the models that some of the engines or precisions rule out."""
    task, keys = get_task(str(recipe.task)), ("model.name", "export.engine", "export.precision")
    errors, combinations = {}, list(itertools.product(*(choices_of(variables, recipe, key) for key in keys)))
    for combination, size in itertools.product(combinations, choices_of(variables, recipe, "model.imgsz")):
        try:
            task.check(recipe.changed({**dict(zip(keys, combination, strict=True)), "model.imgsz": size}))
        except EdgeplantError as error:
            errors[combination] = error
    if len(errors) == len(combinations):
        raise next(iter(errors.values()))
    notes.add(*dict.fromkeys(f"Left out: {error}" for error in errors.values()))
    names = {name for name, *_ in combinations}
    return without_choices(variables, "model.name", names - {each[0] for each in combinations if each not in errors})


def candidate(recipe: Recipe, settings: Mapping[str, Any]) -> Recipe:
    """The recipe with a candidate's settings. Where precision is searched, calibration concerns INT8 alone."""
    unquantized = settings.get("export.precision", "int8") != "int8"
    return recipe.changed({**settings, "export.calibration": {}, "export.mixed": False} if unquantized else settings)


def can_export(recipe: Recipe) -> EdgeplantError | None:
    """Why a candidate's export settings do not go together, if they do not."""
    try:
        resolve_calibration(recipe.export)
    except EdgeplantError as error:
        return error
    return missing_for(recipe.export.engine, recipe.export.precision)


def is_refused(recipe: Recipe) -> bool:
    try:
        get_task(str(recipe.task)).check(recipe)
    except EdgeplantError:
        return True
    return can_export(recipe) is not None


def _default(recipe: Recipe) -> SearchSettings:
    path = find_file(recipe.search.space_file or str(recipe.task), "recipes/spaces", "space")
    values, transfer = read_yaml(path), recipe.search.transfer  # which the file's objective may need
    values = {"transfer": transfer} | values if transfer and isinstance(values, dict) else values
    return validate(SearchSettings, values, path, path.parent)


def _as_read(recipe: Recipe, name: str, values: Any) -> list[Any]:
    """Values as the recipe reads them, so that `INT8` is `int8`; a value that it refuses is an error now."""
    values = values if isinstance(values, list) else [values]
    return [recipe.changed({name: value}, "search.space").flat()[normal_key(name)] for value in values]
