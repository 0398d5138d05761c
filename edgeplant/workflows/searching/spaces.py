"""A search's variables, from its recipe or its task's default, less what is fixed or cannot be had."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping
from typing import Any

from edgeplant.compress import missing_for
from edgeplant.compress.presets import resolve_calibration
from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.search.space import Space, holds, values_of
from edgeplant.store.recipe import Recipe
from edgeplant.store.search_settings import SearchSettings, VariableSettings
from edgeplant.store.section import normal_key, validate
from edgeplant.store.shipped import shipped
from edgeplant.store.text import read_yaml
from edgeplant.workflows.searching.notes import Notes

Variables = dict[str, VariableSettings]
_NOT_VARIABLES = ("train.gpu", "train.cache_mb", "train.limit", "train.augmentations")


def variables_for(recipe: Recipe, flags: Collection[str]) -> Variables:
    """The recipe's space less the keys that flags set, or the task's default space less all that the recipe sets."""
    if recipe.search.space is None:
        path = shipped("recipes/spaces")[str(recipe.task)]
        given, fixed = validate(SearchSettings, read_yaml(path), path).space or {}, set(recipe.flat(only_given=True))
    else:
        given, fixed = recipe.search.space, {"model.name" if key == "model" else normal_key(key) for key in flags}
    values = recipe.flat()
    searchable = [k for k in values if k.startswith(("model.", "train.", "export.")) and k not in _NOT_VARIABLES]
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


def choices_of(variables: Variables, recipe: Recipe, name: str) -> list[Any]:
    """The values that a key can take in this search, searched or not."""
    return values_of(variables[name]) if name in variables else [recipe.flat()[name]]


def without_choices(variables: Variables, name: str, gone: Collection[Any]) -> Variables:
    if not gone:
        return variables
    kept = [choice for choice in values_of(variables[name]) if choice not in gone]
    return variables | {name: variables[name].model_copy(update={"choices": kept})}


def with_usable_engines(variables: Variables, recipe: Recipe, notes: Notes) -> Variables:
    """Leave out an engine that is not installed, or that the recipe's own calibration settings rule out."""
    engines, precisions = (choices_of(variables, recipe, f"export.{key}") for key in ("engine", "precision"))
    errors = {}
    for engine, precision in itertools.product(engines, precisions):
        searched = {"export.precision": precision} if "export.precision" in variables else {}
        if error := missing_for(engine, precision) or can_export(
            candidate(recipe, searched | {"export.engine": engine})
        ):
            errors[engine] = error
    if len(errors) == len(engines):
        raise next(iter(errors.values()))
    notes.add(*(f"{engine} is left out. {error}" for engine, error in errors.items()))
    return without_choices(variables, "export.engine", errors)


def candidate(recipe: Recipe, settings: Mapping[str, Any]) -> Recipe:
    """The recipe with a candidate's settings. Where precision is searched, calibration concerns INT8 alone."""
    unquantized = settings.get("export.precision", "int8") != "int8"
    return recipe.changed({**settings, "export.calibration": {}} if unquantized else settings)


def can_export(recipe: Recipe) -> EdgeplantError | None:
    """Why a candidate's export settings do not go together, if they do not."""
    try:
        resolve_calibration(recipe.export)
    except EdgeplantError as error:
        return error
    return None


def _as_read(recipe: Recipe, name: str, values: Any) -> list[Any]:
    """Values as the recipe reads them, so that `INT8` is `int8`; a value that it refuses is an error now."""
    values = values if isinstance(values, list) else [values]
    return [recipe.changed({name: value}, "search.space").flat()[normal_key(name)] for value in values]
