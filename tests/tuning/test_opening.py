"""How a search of the default space for classifiers begins, in searches that are simulated."""

import math
from dataclasses import replace

import pytest

from edgeplant.data.load import load_dataset
from edgeplant.runtime.units import parse_size_wh
from edgeplant.store.recipe import resolve_recipe
from edgeplant.tuning.scheduling.scheduler import FURTHER_FROM
from tests.support.simulation import Simulation
from tests.support.trials import report

BACKBONES = ["resnet18", "efficientnet_lite0", "mobilenetv2_100", "mobilenetv3_small_100", "mobilenetv4_conv_small"]


def hard_photos(recipe):
    """Depth and pixels help, DINOv2 is far ahead, and EfficientNet-Lite0 is the best of the others."""
    lead = {"dinov2-small": 0.2, "efficientnet_lite0": 0.05}.get(recipe.model.name, 0.0)
    tuned = 0.08 * (recipe.train.mode == "finetune")
    return 0.05 * (recipe.model.stages or 4) + 0.03 * math.log2(recipe.model.imgsz[0]) + lead + tuned


@pytest.fixture
def simulate(leaves, tmp_path):
    dataset = load_dataset(resolve_recipe(leaves).data)

    def run(accuracy=hard_photos, trials=30, **settings):
        search = Simulation(tmp_path, dataset, None, accuracy, search__trials=trials, **settings)
        trainings = [job for job in search.run() if job.plan]
        return [(search.pool.recipe_for(job.proposal.settings), job) for job in trainings]

    return run


def whole_and_fine_tuned(trainings):
    return next(
        (recipe, job) for recipe, job in trainings if recipe.train.mode == "finetune" and not recipe.model.stages
    )


def test_every_backbone_is_probed_first_whatever_the_limit(simulate):
    probes = simulate(search__limits__max_latency_ms=1)[:8]
    assert [recipe.model.name for recipe, _ in probes] == ["dinov2-small", "dinov2-base", *BACKBONES, "efficientnet_b0"]
    assert {(recipe.train.mode, recipe.model.stages) for recipe, _ in probes} == {("logistic", None)}
    assert {job.limit_slack for _, job in probes} == {math.inf}


def test_both_ends_are_fine_tuned_and_the_most_accurate_teaches_the_large_one(simulate):
    trainings = simulate(search__limits__max_latency_ms=1000)
    small, _ = trainings[8]
    assert (small.model.stages, small.model.imgsz[0], small.train.mode) == (1, 48, "finetune")
    large, job = whole_and_fine_tuned(trainings)
    assert large.model.name == "efficientnet_lite0"
    assert large.model.imgsz[0] >= 96
    assert job.plan.teacher == 1


@pytest.mark.parametrize(("accuracy", "has_second_stage"), [(hard_photos, False), (lambda recipe: 0.9, True)])
def test_a_second_small_network_opens_only_if_the_first_was_of_use(simulate, accuracy, has_second_stage):
    recipe, _ = simulate(accuracy)[9]
    assert ((recipe.model.stages, recipe.model.imgsz[0]) == (2, 64)) == has_second_stage


def test_a_probe_that_leads_by_far_is_enlarged_before_it_teaches(simulate):
    trainings = simulate(search__budget=300)
    first, _ = trainings[0]
    larger, _ = trainings[9]
    assert (larger.model.name, larger.train.mode) == ("dinov2-small", "logistic")
    assert larger.model.imgsz > first.model.imgsz
    assert whole_and_fine_tuned(trainings)[1].plan.teacher > 9


def test_the_large_end_keeps_to_the_latency_limit(simulate):
    large, _ = whole_and_fine_tuned(simulate(search__limits__max_latency_ms=60))
    # The probes took 224 ms at 224 px. By their pixels, 96 px would take 41 ms and 128 px 73 ms.
    assert large.model.imgsz == (96, 96)


def test_hours_of_budget_buy_large_inputs_with_nothing_frozen(simulate):
    large, _ = whole_and_fine_tuned(simulate(search__budget=4 * 3600))
    assert (large.model.imgsz, large.train.freeze) == ((448, 448), 0)


def test_a_probe_is_cut_short_where_its_pass_showed_that_to_lose_nothing(simulate):
    def shallow_is_enough(recipe):
        return 0.9 if recipe.model.name == "dinov2-small" and (recipe.model.stages or 4) >= 2 else 0.5

    recipes = [recipe for recipe, _ in simulate(shallow_is_enough)]
    assert [recipe.model.stages for recipe in recipes if recipe.model.name == "dinov2-small"][:2] == [None, 2]


def test_a_slow_probe_gets_no_more_exports_once_a_small_network_equals_it(leaves, tmp_path):
    dataset = load_dataset(resolve_recipe(leaves).data)
    jobs = Simulation(tmp_path, dataset, None, search__trials=30).run()
    large = [job for job in jobs if parse_size_wh(job.proposal.settings["model.imgsz"])[0] > 4 * 48]
    assert large
    assert all(job.plan for job in large)


def test_a_probes_real_time_corrects_the_estimate_for_its_larger_inputs(leaves, tmp_path):
    search = Simulation(tmp_path, load_dataset(resolve_recipe(leaves).data), None)
    probe = {"model.name": "dinov2-small", "train.mode": "logistic"}
    small, large = (search.recipe.changed(probe | {"model.imgsz": side}) for side in (112, 168))
    search.costs.observe(small, None, replace(report(0.9), seconds=1002))
    assert search.costs.epoch_s(large) == pytest.approx(2 + 1000 * (168 / 112) ** 2, rel=0.05)


def test_only_a_trained_network_is_pruned(simulate):
    trainings = simulate(lambda recipe: 0.9, trials=120, search__budget=3600)
    pruned = [job for recipe, job in trainings if recipe.model.prune]
    assert pruned
    assert all(job.plan.parent for job in pruned)


def test_a_short_training_earns_a_longer_one_before_the_end(leaves, tmp_path):
    dataset = load_dataset(resolve_recipe(leaves).data)
    settings = {"search__trials": 150, "search__budget": 7200, "search__full_epochs": 40}
    jobs = Simulation(tmp_path, dataset, None, hard_photos, **settings).run()
    first = next(index for index, job in enumerate(jobs) if job.plan and job.plan.further)
    assert first < FURTHER_FROM * 150 - 1
