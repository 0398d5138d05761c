"""The contract that every row of the table of compression techniques keeps."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from edgeplant import EdgeplantError
from edgeplant.compress import techniques
from edgeplant.compress.onnx_export import export_onnx
from edgeplant.compress.techniques.base import FailedExport
from edgeplant.compress.techniques.distillation import Teacher
from edgeplant.compress.techniques.table import TECHNIQUES
from edgeplant.store.recipe import Recipe
from edgeplant.tasks import TASKS, get_task
from edgeplant.tasks.settings import foreign_keys
from edgeplant.training.loop import TrainSpec

PLAIN = Recipe().changed({"model": {"name": "resnet18", "pretrained": False, "stages": 1, "imgsz": 32}})
PIXELS = torch.randint(256, (4, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
every_technique = pytest.mark.parametrize("technique", TECHNIQUES, ids=lambda technique: technique.name)


def using(technique):
    """A switch is a flag, or else a share."""
    is_flag = isinstance(PLAIN.flat()[technique.switch], bool)
    return PLAIN.changed({technique.switch: True if is_flag else 0.5})


def built():
    return get_task("classify").network(PLAIN.model, 3)


def failed_export(recipe, folder, excess_with):
    inputs = list(PIXELS.numpy())
    export_onnx(built(), folder / "fp32.onnx", inputs)
    return FailedExport(recipe.export, folder / "fp32.onnx", lambda count: inputs[:count], 5.0, excess_with)


@every_technique
def test_its_switch_turns_on_that_technique_alone(technique):
    assert set(technique.keys) <= PLAIN.flat().keys()
    assert techniques.used_by(PLAIN) == []
    assert techniques.used_by(using(technique)) == [technique]


@every_technique
def test_it_can_continue_itself_and_costs_nothing_unused(technique):
    recipe = using(technique)
    assert techniques.can_start_from(recipe, recipe) and techniques.continues(recipe, recipe)
    assert techniques.can_start_from(recipe, PLAIN)
    assert technique.epoch_cost(PLAIN, timed=PLAIN) == 1
    assert technique.epoch_cost(recipe, timed=PLAIN) > 0
    techniques.check_export(recipe)


@every_technique
def test_a_task_accepts_all_its_keys_or_none(technique):
    """Keys that no task lists apply to every task. A vote must refuse to be compressed in training."""
    refusing = set()
    for name in TASKS:
        refused = set(technique.keys) & set(foreign_keys(get_task(name)))
        if get_task(name).taught_on_own_input:
            refused.discard("train.temperature")  # a detector's scores are not softened
        assert refused in (set(), set(technique.keys)), name
        if refused:
            refusing.add(name)
    assert not refusing & {"classify", "detect", "instances"}
    assert ("lesion-vote" in refusing) == (technique.stage == "train")


@every_technique
def test_what_it_trains_loads_into_a_new_network(technique):
    recipe = using(technique)
    network = built()
    techniques.transform(network, recipe, techniques.shapes_of(network))
    plain_spec = TrainSpec(
        draw=None,
        batch=lambda indices, seed: (PIXELS, (torch.tensor([0, 1, 2, 0]),)),
        loss=lambda model, inputs, labels: functional.cross_entropy(model(inputs), labels),
    )
    teacher = Teacher(built(), rows=[0, 1, 2], inputs=lambda batch, *_: batch, multi_label=False)
    spec = techniques.wrap_spec(plain_spec, recipe, lambda: teacher)
    with techniques.training_context(network, recipe):
        inputs, targets = spec.batch(np.arange(4), 0)
        spec.loss(network.train(), inputs, *targets).backward()
        assert all(weight.grad.isfinite().all() for weight in network.parameters())
    loaded = built()
    techniques.restore(loaded, recipe, network.state_dict())
    loaded.load_state_dict(network.state_dict())
    assert torch.equal(loaded.eval()(PIXELS), network.eval()(PIXELS))


@every_technique
def test_it_leaves_in_float_only_layers_that_it_has_tried(technique, tmp_path):
    tried = []

    def excess_with(layers):
        tried.append(layers)
        return 0.0 if len(layers) >= 2 else 3.0

    layers = techniques.float_layers(failed_export(using(technique), tmp_path, excess_with))
    if techniques.retries_export(using(technique)):
        assert len(layers) == 2 and layers in tried
    else:
        assert not layers and not tried


@pytest.mark.parametrize(
    ("excess_by_count", "expected"), [({1: 1.0, 2: 2.0, 3: 3.0}, 1), ({1: 6.0, 2: 7.0, 3: 8.0}, 0)]
)
def test_if_no_mix_passes_the_one_with_the_least_drop_is_kept(excess_by_count, expected, tmp_path):
    recipe = PLAIN.changed({"export.mixed": True})
    failed = failed_export(recipe, tmp_path, lambda layers: excess_by_count[len(layers)])
    assert len(techniques.float_layers(failed)) == expected


def test_a_pruned_run_is_a_start_only_for_one_that_is_pruned_as_much():
    half = PLAIN.changed({"model.prune": 0.5})
    assert techniques.describe(half) == ["pruned by 50%"]
    assert not techniques.continues(half, PLAIN)
    assert not techniques.can_start_from(PLAIN, half)
    with pytest.raises(EdgeplantError, match="cannot be less"):
        techniques.check_start(PLAIN, half)


def test_the_hooks_that_a_search_calls_import_no_torch():
    script = """
import sys
from edgeplant.compress import techniques
from edgeplant.store.recipe import Recipe

recipe = Recipe().changed({"model.prune": 0.5, "train.distill": 0.5, "train.qat": "by-channel", "export.mixed": True})
for technique in techniques.TECHNIQUES:
    technique.is_used(recipe)
    technique.describe(recipe)
    technique.epoch_cost(recipe, recipe)
    technique.why_cannot_start_from(recipe, recipe)
    technique.continues(recipe, recipe)
techniques.warn_about_export(recipe)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
