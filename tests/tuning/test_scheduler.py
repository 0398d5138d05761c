"""What the scheduler runs next, in searches that are simulated."""

import functools

import pytest

from edgeplant.data.load import load_dataset
from edgeplant.store.recipe import resolve_recipe
from edgeplant.tuning.executors import TrainingFailure
from edgeplant.tuning.graph_cache import GraphKeys, Timing
from edgeplant.tuning.state import TrialPosition
from edgeplant.tuning.variables import candidate_recipe
from tests.support.simulation import Simulation
from tests.support.trials import profile

EXPORTS = {"export.engine": ["onnxruntime", "openvino"], "export.precision": ["fp32", "int8"]}


@pytest.fixture
def simulate(leaves, tmp_path):
    return functools.partial(Simulation, tmp_path, load_dataset(resolve_recipe(leaves).data))


def sizes(jobs):
    return [job.proposal.settings["model.imgsz"] for job in jobs]


def test_good_weights_go_through_every_engine_and_precision_before_the_next_training(simulate):
    jobs = simulate({"model.imgsz": [24, 32], **EXPORTS}).run()
    assert [job.plan is not None for job in jobs] == [True, False, False, False] * 2
    assert len({repr(job.proposal.settings) for job in jobs}) == 8


def test_poor_weights_get_one_export_while_there_is_anything_else_to_try(simulate):
    search = simulate({"model.imgsz": [16, 24, 32], **EXPORTS})
    search.finish(search.scheduler.next_job())
    (good,) = sizes(search.jobs)
    search.accuracy = lambda recipe: 0.9 if recipe.model.imgsz[0] == good else 0.5
    order = sizes(search.run())
    assert order[:4] == [good] * 4
    assert set(order[4:6]) == {16, 24, 32} - {good}


def test_it_stops_at_the_number_of_trials(simulate):
    assert len(simulate({"model.imgsz": [16, 24, 32], **EXPORTS}, search__trials=5).run()) == 5


def test_it_keeps_to_the_budget_and_leaves_out_what_is_too_slow_for_it(simulate):
    search = simulate({"model.imgsz": [*range(16, 48), 512]}, search__budget=200)
    tried = sizes(search.run())
    assert 512 not in tried
    assert 170 < search.budget.elapsed_s <= 201


def test_three_uncompressed_networks_come_first_and_the_best_teaches_the_rest(simulate):
    space = {"model.stages": [1, 2, 3], "model.prune": [0.0, 0.5], "train.distill": [0.0, 0.7]}
    jobs = simulate(space, accuracy=lambda recipe: 0.8 + recipe.model.stages / 100 - recipe.model.prune / 10).run()
    teachers = [job.proposal.settings for job in jobs[:3]]
    assert [(each["model.prune"], each["train.distill"]) for each in teachers] == [(0.0, 0.0)] * 3
    assert {each["model.stages"] for each in teachers} == {1, 2, 3}
    assert [job.limit_slack for job in jobs[:4]] == [8, 8, 8, 1]
    best = 1 + [each["model.stages"] for each in teachers].index(3)
    assert {job.plan.teacher for job in jobs if job.proposal.settings["train.distill"]} == {best}


def test_a_child_starts_from_its_relative_and_gets_fewer_epochs(simulate):
    first, second = simulate({"model.imgsz": [24, 32]}, train__epochs=20).run()
    assert (first.plan.parent, first.plan.epochs) == (None, 20)
    assert (second.plan.parent, second.plan.epochs) == (1, 10)


def test_the_winner_trains_on_to_its_full_epochs_at_the_end(simulate):
    search = simulate({"model.stages": [1]}, search__full_epochs=25)
    _, further = search.run()
    assert (further.plan.further, further.plan.parent, further.plan.epochs) == (True, 1, 15)
    order = search.scheduler.order_for(further)
    assert order.settings["train.init"] == str(search.work.run(1))
    assert (order.settings["train.patience"], order.rivals) == (0, ())


def test_a_new_training_may_be_stopped_by_an_earlier_ones_curve(simulate):
    search = simulate({"model.stages": [1, 2]})
    search.finish(search.scheduler.next_job())
    (rival,) = search.scheduler.order_for(search.scheduler.next_job()).rivals
    assert rival.errors == pytest.approx([0.1] * 10)


def test_weights_that_failed_are_not_asked_for_again(simulate):
    search = simulate({"model.imgsz": [24, 32], **EXPORTS})
    search.finish(search.scheduler.next_job(), TrainingFailure("It diverged."))
    failed, *others = sizes(search.run())
    assert len(others) == 4 and failed not in others


def test_a_graph_that_is_known_to_be_far_too_slow_is_not_trained(simulate):
    search = simulate({"model.imgsz": [24, 32]}, search__limits__max_latency_ms=25)
    slow = GraphKeys.of(candidate_recipe(search.recipe, {"model.imgsz": 32}))
    search.devices[0].graphs.timings[slow.speed] = Timing(profile(32), trial=None)
    assert sizes(search.run()) == [24]


def test_every_training_is_tried_on_every_device(simulate):
    jobs = simulate({"model.imgsz": [24, 32]}, devices=2).run()
    assert sorted((job.device, size) for job, size in zip(jobs, sizes(jobs), strict=True)) == [
        (0, 24),
        (0, 32),
        (1, 24),
        (1, 32),
    ]
    assert sum(job.plan is not None for job in jobs) == 2


def test_a_cluster_is_never_given_the_same_weights_twice_and_their_parent_is_pinned(simulate):
    search = simulate({"model.imgsz": [16, 24, 32], "export.precision": ["fp32", "int8"]})
    search.finish(search.scheduler.next_job())
    out = []
    while (job := search.scheduler.next_job_beside_cluster(worker_is_idle=True)) is not None:
        if job.plan:
            search.scheduler.submitted(job)
            out.append(job)
        else:
            search.finish(job)
    assert sorted(sizes([search.jobs[0], *out])) == [16, 24, 32]
    assert search.scheduler.pinned_runs() == [1, 1]


def test_a_recalled_job_is_not_handed_out_again(simulate):
    space = {"model.imgsz": [24, 32]}
    proposal = simulate(space).scheduler.next_job().proposal
    resumed = simulate(space)
    job = resumed.scheduler.recall(TrialPosition(proposal.particle, proposal.iteration, list(proposal.position), 0))
    assert job.proposal.settings == proposal.settings
    assert sizes(resumed.run()) == list({24, 32} - {proposal.settings["model.imgsz"]})
