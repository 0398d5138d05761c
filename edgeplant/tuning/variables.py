"""A search's variables, from its recipe or its task's default space, and the recipe that a candidate stands for."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from edgeplant.compress import missing_for, techniques
from edgeplant.compress.presets import resolve_calibration
from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.search.space import Space, holds, values_of
from edgeplant.store.recipe import Recipe
from edgeplant.store.search_settings import SearchSettings, VariableSettings
from edgeplant.store.section import normal_key, validate
from edgeplant.store.shipped import find_file
from edgeplant.store.text import read_yaml
from edgeplant.tasks import TASKS, get_task

Variables = dict[str, VariableSettings]
_SEARCHABLE = ("model.", "train.", "classifier.", "export.", "adapt.")
_NOT_SEARCHABLE = (
    "model.tile",
    "model.tile_overlap",
    "train.gpu",
    "train.cache_mb",
    "train.limit",
    "train.augmentations",
    "train.init",
    "train.teacher",
    "train.pool",
    "train.pool_limit",
    "classifier.healthy_crops",
    "export.cpu_kind",
    "adapt.target",
)


def with_named_space(recipe: Recipe) -> Recipe:
    """The recipe with the other search settings of the space that it names, and with the task of that name."""
    name = recipe.search.space_file
    if name is None:
        return recipe
    given = Recipe(search=_space_file(recipe)).flat(only_given=True)
    recipe = recipe.with_defaults({k: v for k, v in given.items() if k not in ("search.space", "search.exclude")})
    if recipe.task is None and name.lower() in TASKS:
        return recipe.changed({"task": name.lower()})
    return recipe


def named_space(recipe: Recipe) -> dict[str, Any] | None:
    """The variables of the space that a recipe names, in the form that JSON keeps. None if it names none."""
    variables = _space_file(recipe).space if recipe.search.space_file else None
    if not variables:
        return None
    return {name: variable.model_dump(mode="json", exclude_unset=True) for name, variable in variables.items()}


def variables_for(recipe: Recipe, flags: Collection[str]) -> Variables:
    """The recipe's space less the keys that flags set, or the task's default space less all that the recipe sets."""
    if recipe.search.space is None:
        given = _space_file(recipe).space or {}
        fixed = set(recipe.flat(only_given=True))
    else:
        given = recipe.search.space
        fixed = {f"{key}.name" if key in ("model", "classifier") else normal_key(key) for key in flags}
    values = recipe.flat()
    variables = {normal_key(name): variable for name, variable in given.items()}
    _check_searchable(variables, values)
    variables = {name: variable for name, variable in variables.items() if name not in fixed}
    resolved = {}
    for name, variable in list(variables.items()):
        when = {normal_key(other): _as_read(recipe, other, wanted) for other, wanted in variable.when.items()}
        if not all(holds(wanted, values[other]) for other, wanted in when.items() if other not in variables):
            del variables[name]  # a fixed setting rules it out, so it is fixed for those that depend on it
            continue
        _as_read(recipe, name, values_of(variable))  # which refuses a range that leaves what the key can take
        choices = _as_read(recipe, name, variable.choices) if variable.choices else None
        when = {other: wanted for other, wanted in when.items() if other in variables}
        resolved[name] = variable.model_copy(update={"when": when, "choices": choices})
    try:
        Space(resolved)
    except ValueError as error:
        raise EdgeplantError(f"search.space: {error}") from error
    return resolved


def exclusions_for(recipe: Recipe, variables: Variables) -> list[dict[str, Any]]:
    """The recipe's rules of exclusion, and the default space's. One that names a fixed setting excludes nothing."""
    rules = list(recipe.search.exclude)
    if recipe.search.space is None:
        rules += _space_file(recipe).exclude
    read = [{normal_key(name): _as_read(recipe, name, values) for name, values in rule.items()} for rule in rules]
    return [rule for rule in read if rule and rule.keys() <= variables.keys()]


def is_excluded(recipe: Recipe, settings: Mapping[str, Any]) -> bool:
    """Whether a rule of `search.exclude` matches these settings."""
    rules = recipe.search.exclude
    return any(all(name in settings and holds(rule[name], settings[name]) for name in rule) for rule in rules)


def choices_of(variables: Variables, recipe: Recipe, name: str) -> list[Any]:
    """The values that a key can take in this search, whether it is searched or not."""
    return values_of(variables[name]) if name in variables else [recipe.flat()[name]]


def without_choices(variables: Variables, name: str, gone: Collection[Any]) -> Variables:
    if not gone:
        return variables
    kept = [choice for choice in values_of(variables[name]) if choice not in gone]
    return variables | {name: variables[name].model_copy(update={"choices": kept})}


def with_variables(recipe: Recipe, variables: Variables) -> Recipe:
    """The recipe with this space."""
    return recipe.model_copy(update={"search": recipe.search.model_copy(update={"space": variables})})


def candidate_recipe(recipe: Recipe, settings: Mapping[str, Any]) -> Recipe:
    """The recipe with a candidate's settings. Where precision is searched, calibration concerns INT8 alone."""
    if settings.get("export.precision", "int8") == "int8":
        return recipe.changed(settings)
    return recipe.changed({**settings, "export.calibration": {}, "export.mixed": False})


def export_refusal(recipe: Recipe) -> EdgeplantError | None:
    """Why a candidate's export settings do not go together or cannot be had, or None if they can."""
    try:
        resolve_calibration(recipe.export)
    except EdgeplantError as error:
        return error
    return missing_for(recipe.export.engine, recipe.export.precision)


def refusal_of(recipe: Recipe) -> EdgeplantError | None:
    """Why a candidate cannot be trained and exported, or None if nothing is known against it."""
    try:
        get_task(str(recipe.task)).check(recipe)
        techniques.check_export(recipe)
    except EdgeplantError as error:
        return error
    return export_refusal(recipe)


def _check_searchable(variables: Variables, keys: Collection[str]) -> None:
    searchable = [key for key in keys if key.startswith(_SEARCHABLE) and key not in _NOT_SEARCHABLE]
    conditions = [normal_key(other) for variable in variables.values() for other in variable.when]
    for name in (*variables, *conditions):
        if name not in searchable:
            raise EdgeplantError(f"search.space: {name} cannot be searched. {suggest(name, searchable, 40)}")


def _space_file(recipe: Recipe) -> SearchSettings:
    """The settings in the space's file that the recipe names, or else in its task's."""
    path = find_file(recipe.search.space_file or str(recipe.task), "recipes/spaces", "space")
    values = read_yaml(path)
    if recipe.search.transfer and isinstance(values, dict):  # which the file's objective may need
        values = {"transfer": recipe.search.transfer} | values
    return validate(SearchSettings, values, path, path.parent)


def _as_read(recipe: Recipe, name: str, values: Any) -> list[Any]:
    """Values as the recipe reads them, so that `INT8` is `int8`. A value that it refuses is an error at once."""
    values = values if isinstance(values, list) else [values]
    return [recipe.changed({name: value}, "search.space").flat()[normal_key(name)] for value in values]
