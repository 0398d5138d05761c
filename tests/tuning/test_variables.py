"""Which variables a search has, given its recipe and what is installed."""

import itertools
import sys

import pytest

from edgeplant import EdgeplantError
from edgeplant.pipeline.protocols import EpochCost
from edgeplant.search.mopso import Mopso
from edgeplant.search.space import Space
from edgeplant.store.recipe import Recipe
from edgeplant.tasks import get_task
from edgeplant.training.augment import check_steps, flips_and_light, steps_for
from edgeplant.tuning.epoch_costs import Architecture, measure_epoch_costs
from edgeplant.tuning.executors.messages import WorkerHardware
from edgeplant.tuning.narrowing import with_usable_engines, with_usable_models
from edgeplant.tuning.notes import Notes
from edgeplant.tuning.variables import candidate_recipe, export_refusal, refusal_of, variables_for, with_named_space


def test_a_fixed_setting_leaves_the_default_space_with_what_depends_on_it():
    recipe = Recipe().changed({"task": "classify", "model.imgsz": 64, "export.engine": "onnxruntime"})
    names = list(variables_for(recipe, []))
    assert "export.calibration.method" in names
    assert not {"model.imgsz", "export.engine"} & set(names)
    assert "export.calibration.method" not in variables_for(recipe.changed({"export.precision": "fp32"}), [])
    assert "train.lr" in names
    assert "train.lr" not in variables_for(recipe.changed({"model": "vit_tiny_patch16_224"}), [])


def test_fixed_calibration_settings_keep_fp32_in_the_search_and_name_the_engine_that_they_rule_out():
    recipe, notes = Recipe().changed({"task": "classify", "export.calibration.bias_correction": "full"}), Notes()
    variables = with_usable_engines(variables_for(recipe, []), recipe, notes)
    assert variables["export.engine"].choices[:2] == ["onnxruntime", "openvino"]
    assert "onnxruntime in int8 is left out" in notes.lines[0]
    assert export_refusal(candidate_recipe(recipe, {"export.engine": "onnxruntime", "export.precision": "int8"}))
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


def test_a_model_stays_in_the_search_if_any_of_the_sizes_suits_it():
    space = {"model.name": ["unet-small", "unet-resnet18"], "model.imgsz": [240, 256]}
    recipe, notes = Recipe().changed({"task": "segment", "model.pretrained": False, "search.space": space}), Notes()
    recipe = recipe.with_defaults(get_task("segment").defaults(recipe))
    variables = with_usable_models(variables_for(recipe, []), recipe, notes)
    assert variables["model.name"].choices == ["unet-small", "unet-resnet18"]
    assert len(notes.lines) == 1 and "unet-resnet18" in notes.lines[0]


def test_an_engine_stays_in_the_search_for_the_precision_that_is_installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "nncf", None)
    recipe, notes = Recipe().changed({"task": "classify"}), Notes()
    variables = with_usable_engines(variables_for(recipe, []), recipe, notes)
    assert variables["export.engine"].choices[:2] == ["onnxruntime", "openvino"]
    assert len(notes.lines) == 1 and notes.lines[0].startswith("openvino in int8 is left out.")
    assert refusal_of(candidate_recipe(recipe, {"export.engine": "openvino", "export.precision": "int8"}))
    assert refusal_of(candidate_recipe(recipe, {"export.engine": "openvino", "export.precision": "fp32"})) is None


def test_a_network_is_timed_at_the_sizes_that_it_takes():
    class Worker:
        def start(self):
            return WorkerHardware("the CPU", gpu=False)

        def call(self, request):
            side = request.settings["model.imgsz"]
            if side % 32:
                raise EdgeplantError("It takes multiples of 32.")
            return EpochCost(side**2 / 1024)

    recipe = Recipe().changed({"task": "classify", "search.space": {"model.imgsz": [24, 32, 64, 72]}})
    costs = measure_epoch_costs(variables_for(recipe, []), recipe, Worker(), Notes())
    assert costs.epoch_s(Architecture("resnet18", None), (64, 64)) == pytest.approx(4)
