"""How a search shrinks a trained model, in searches that are simulated."""

import pytest

from edgeplant.data.load import load_dataset
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.search_settings import SearchSettings
from edgeplant.tuning import selection
from tests.support.simulation import Simulation
from tests.support.trials import trial

SPACE = {
    "train.mode": ["finetune", "unchanged"],
    "model.imgsz": [32, 48, 64, 80, 96, 112, 128],
    "model.prune": {"choices": [0.0, 0.25, 0.5, 0.75], "when": {"train.mode": "finetune"}},
    "export.precision": ["fp32", "int8"],
}


def accuracy(recipe):
    """As it is, the model holds down to 112 px. Trained on, it holds to 64 px, and with a quarter of it pruned."""
    least_side = 112 if recipe.train.mode == "unchanged" else 64
    return 0.9 if recipe.model.imgsz[0] >= least_side and recipe.model.prune <= 0.25 else 0.7


@pytest.fixture
def jobs(leaves, tmp_path):
    dataset = load_dataset(resolve_recipe(leaves).data)
    return Simulation(tmp_path, dataset, SPACE, accuracy, search__trials=14, search__budget=3000).run()


def test_the_model_comes_first_as_it_is_and_then_at_smaller_inputs_until_it_fails(jobs):
    first = [tuple(job.proposal.settings.values()) for job in jobs[:4]]
    assert first == [("unchanged", 128, "fp32"), ("unchanged", 128, "int8")] + [
        ("unchanged", side, "fp32") for side in (112, 96)
    ]
    assert jobs[4].proposal.settings["train.mode"] == "finetune"


def test_each_descendant_starts_from_the_last_that_held_and_the_edge_is_reached(jobs):
    trained = [(job.proposal.settings, job.plan) for job in jobs if job.plan and job.plan.parent]
    assert trained[0][1].parent == 3
    assert trained[1][1].parent == 5
    assert (64, 0.25) in [(settings["model.imgsz"], settings["model.prune"]) for settings, _ in trained[:6]]


def detector_jobs(leaves, folder, budget_s):
    """The jobs with a training, in the default space. Every network holds its score from 160 px, unless halved."""

    def score(recipe):
        return 0.5 if recipe.model.imgsz[0] >= 160 and recipe.model.prune < 0.5 else 0.3

    dataset = load_dataset(resolve_recipe(leaves).data)
    settings = {"task": "detect", "train__epochs": 100, "train__imbalance": "none"}
    settings |= {"search__budget": budget_s, "search__trials": 3}
    return [job for job in Simulation(folder, dataset, None, score, **settings).run() if job.plan]


def test_short_of_time_a_detectors_search_trains_one_quick_learner_at_length_and_shrinks_that(leaves, tmp_path):
    reference, first, *_ = detector_jobs(leaves, tmp_path, budget_s=1200)
    wanted = {"model.name": "yolo-efficientnet_lite0", "model.imgsz": 320, "train.freeze": 2, "model.prune": 0}
    assert wanted.items() <= reference.proposal.settings.items()
    assert reference.plan.epochs >= 12
    assert (first.plan.parent, first.plan.teacher) == (1, 1)
    assert first.proposal.settings["model.prune"] > 0 and first.proposal.settings["train.freeze"] == 0


def test_with_time_enough_a_detectors_reference_is_the_first_model_whole_at_the_largest_input(leaves, tmp_path):
    settings = detector_jobs(leaves, tmp_path, budget_s=20_000)[0].proposal.settings
    assert (settings["model.name"], settings["model.imgsz"], settings["train.freeze"]) == ("yolo11n", 640, 0)


def test_the_tolerance_counts_from_the_given_model_even_where_a_descendant_is_better():
    given = trial(1, 0.80, ms=10, loss=0.30, settings={"train.mode": "unchanged"})
    trials = [given, trial(2, 0.85, ms=6, loss=0.20), trial(3, 0.795, ms=3, loss=0.31), trial(4, 0.78, ms=1)]
    assert selection.reference(trials) is given
    assert [each.number for each in selection.contenders(trials, SearchSettings())] == [3, 2, 1]
