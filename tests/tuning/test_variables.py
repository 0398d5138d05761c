"""Which variables a search has, given its recipe and what is installed."""

import itertools

import pytest

from edgeplant.search.mopso import Mopso
from edgeplant.search.space import Space
from edgeplant.store.recipe import Recipe
from edgeplant.tasks import get_task
from edgeplant.training.augment import check_steps, flips_and_light, steps_for
from edgeplant.tuning.narrowing import with_usable_engines
from edgeplant.tuning.notes import Notes
from edgeplant.tuning.variables import candidate_recipe, export_refusal, variables_for, with_named_space


def test_a_fixed_setting_leaves_the_default_space_with_what_depends_on_it():
    recipe = Recipe().changed({"task": "classify", "model.imgsz": 64, "export.engine": "onnxruntime"})
    names = list(variables_for(recipe, []))
    assert "export.calibration.method" in names
    assert not {"model.imgsz", "export.engine", "export.calibration.bias_correction"} & set(names)
    assert "train.lr" in names
    assert "train.lr" not in variables_for(recipe.changed({"model": "vit_tiny_patch16_224"}), [])


def test_fixed_calibration_settings_keep_fp32_in_the_search_and_name_the_engine_that_they_rule_out():
    recipe, notes = Recipe().changed({"task": "classify", "export.calibration.bias_correction": "full"}), Notes()
    variables = with_usable_engines(variables_for(recipe, []), recipe, notes)
    assert variables["export.engine"].choices == ["openvino"]
    assert "onnxruntime is left out" in notes.lines[0]
    assert export_refusal(candidate_recipe(recipe, {"export.engine": "openvino", "export.precision": "fp32"})) is None


@pytest.mark.parametrize("name", ["training", "joint", "classify", "segment", "preprocessing", "adaptation"])
def test_a_shipped_space_gives_recipes_that_its_task_takes(name):
    recipe = with_named_space(Recipe().changed({"search.space": name, "search.transfer": "field"})).with_defaults(
        {"task": "classify"}
    )
    recipe = recipe.with_defaults((task := get_task(recipe.task)).defaults(recipe))
    swarm = Mopso(Space(variables_for(recipe, [])), 20, seed=0)
    for proposal in itertools.islice(iter(swarm.ask, None), 20):
        task.check(tried := candidate_recipe(recipe, proposal.settings))
        check_steps(steps_for(tried.train, flips_and_light((32, 32))), (32, 32))
    assert recipe.search.objective == {"training": "score", "preprocessing": "score", "adaptation": "transfer"}.get(
        name, "latency"
    )
