"""A search whose budget is gone before it has a model finishes one cheap trial, and says that it overran."""

import math
import time
from dataclasses import replace

import pytest

import edgeplant
from edgeplant import workflows
from edgeplant.data.load import load_dataset
from edgeplant.store.recipe import resolve_recipe
from edgeplant.tuning.budget import OVERTIME_S, Budget
from tests.support.recipes import write_recipe
from tests.support.simulation import Simulation
from tests.support.trials import trial

SPACE = {"model.imgsz": [64, 32, 48], "export.precision": ["int8", "fp32"]}


@pytest.fixture
def late(leaves, tmp_path):
    """A simulated search whose three minutes went on its start."""

    def simulation(space=SPACE, **settings):
        search = Simulation(tmp_path, load_dataset(resolve_recipe(leaves).data), space, search__budget=180, **settings)
        search.budget.started -= 200
        return search

    return simulation


def test_the_cheapest_candidate_gets_all_its_epochs_in_fp32_and_no_deadline(late):
    search = late()
    (job,) = search.run()
    assert job.proposal.settings == {"model.imgsz": 32, "export.precision": "fp32"}
    assert job.plan.epochs == 10
    assert search.scheduler.order_for(job).deadline_s is None
    assert not search.scheduler.lacks_result()


def test_in_the_default_space_it_is_the_smallest_cut_of_the_first_network(late):
    (job,) = late(space=None).run()
    wanted = {"model.name": "resnet18", "model.stages": 1, "model.imgsz": 32, "train.mode": "finetune"}
    assert wanted.items() <= job.proposal.settings.items()


def test_a_second_device_gets_the_same_weights(late):
    assert [(job.device, job.plan is None) for job in late(devices=2).run()] == [(0, False), (1, True)]


def test_a_model_that_failed_its_gate_is_no_result_and_there_is_only_one_last_resort(late):
    scheduler = late().scheduler
    scheduler.tell(scheduler.last_resort(), trial(1, 0.9, ms=1, drop=5))
    assert scheduler.lacks_result()
    assert scheduler.last_resort() is None


def test_a_search_with_a_result_gets_no_overtime(late):
    search = late()
    search.budget.started += 200
    search.finish(search.scheduler.next_job())
    search.budget.started -= 200
    assert len(search.run()) == 1


@pytest.mark.parametrize(("side", "epochs"), [(256, [6]), (512, [2]), (1024, [1]), (2048, [])])
def test_where_epochs_take_minutes_there_are_fewer_and_where_one_takes_an_hour_there_is_none(late, side, epochs):
    assert [job.plan.epochs for job in late({"model.imgsz": [side]}).run()] == epochs


def test_the_budgets_end_stops_a_worker_only_once_there_is_a_result():
    budget = Budget(100, lacks_result=True)
    assert budget.timeout_s(120) == 120
    assert OVERTIME_S < budget.timeout_s(math.inf) < math.inf
    budget.started -= 200
    assert budget.timeout_s(120) == OVERTIME_S
    assert replace(budget, lacks_result=False).timeout_s(120) < 0


@pytest.mark.usefixtures("guessers_count")
@pytest.mark.long
def test_a_real_search_on_a_clock_that_outruns_it_has_a_winner_and_says_that_it_overran(leaves, tmp_path, monkeypatch):
    monkeypatch.setattr(Budget, "elapsed_s", property(lambda budget: 1000 * (time.monotonic() - budget.started)))
    recipe = write_recipe(tmp_path, leaves, {"model.imgsz": [32, 48], "export.precision": ["int8", "fp32"]}, epochs=10)
    study = workflows.search(recipe, tmp_path / "study", {"search.budget": "3m"})
    assert [(each.state, each.settings["model.imgsz"]) for each in study.trials] == [("complete", 32)]
    assert edgeplant.load(study.folder / "best").model.precision == "fp32"
    assert any(note.startswith("The search ran over its budget of 3:00") for note in study.notes)
    assert "ran over its budget" in (study.folder / "report.html").read_text()
