"""The command line cannot import the settings in a base install, so it repeats their choices. They must stay equal."""

from typing import Literal, get_args, get_origin

import click
import pytest

from edgeplant.cli import main
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.search.algorithms import ALGORITHMS
from edgeplant.store.recipe import Recipe
from edgeplant.tasks import TASKS

ALIASES = {"model__clahe": {"off"}}  # which the recipe turns into one of its own choices


def choice_options(command):
    for parameter in command.params:
        if isinstance(parameter.type, click.Choice):
            yield parameter
    for subcommand in getattr(command, "commands", {}).values():
        yield from choice_options(subcommand)


def annotation_of(name):
    """The type of the recipe key that an option such as `train__mode` sets, or None if it sets none."""
    annotation = Recipe
    for part in name.split("__"):
        field = getattr(annotation, "model_fields", {}).get(part)
        if field is None:
            return None
        annotation = field.annotation
    return annotation


def literal_values(annotation):
    if get_origin(annotation) is Literal:
        return {str(value) for value in get_args(annotation)}
    return {value for member in get_args(annotation) for value in literal_values(member)}


OPTIONS = list(choice_options(main))
RECIPE_KEYS = sorted({option.name for option in OPTIONS if annotation_of(option.name)})


def test_the_options_that_set_recipe_keys_are_found():
    assert {"task", "train__mode", "export__precision", "search__algorithm", "search__objective"} <= set(RECIPE_KEYS)


@pytest.mark.parametrize("name", RECIPE_KEYS)
def test_an_option_offers_the_choices_of_its_recipe_key(name):
    expected = literal_values(annotation_of(name)) | ALIASES.get(name, set())
    for option in OPTIONS:
        if option.name == name:
            assert set(option.type.choices) == expected


@pytest.mark.parametrize(("flag", "table"), [("--task", TASKS), ("--engine", ENGINES), ("--algorithm", ALGORITHMS)])
def test_an_option_offers_the_rows_of_its_table(flag, table):
    assert {frozenset(option.type.choices) for option in OPTIONS if flag in option.opts} == {frozenset(table)}
