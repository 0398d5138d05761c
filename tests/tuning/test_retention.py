"""The clean-up of a study's work folder."""

import pytest

from edgeplant.store.recipe import Recipe
from edgeplant.store.trial import TrainingPlan
from edgeplant.tuning.retention import DeviceTrials, delete_artifacts
from edgeplant.tuning.weights_pool import WeightsPool
from edgeplant.tuning.work_folder import WorkFolder
from tests.support.trials import report, trial


@pytest.fixture
def kept(tmp_path):
    """Give each trial a run and a bundle of 1 kB, clean up, and return the numbers of the runs and bundles left."""

    def clean(trials, max_disk_mb=2000, plans=None, max_latency_ms=None, **others):
        recipe = Recipe().changed({"search.max_disk_mb": max_disk_mb, "search.limits.max_latency_ms": max_latency_ms})
        work = WorkFolder(tmp_path)
        pool = WeightsPool(recipe, work)
        for each in trials:
            for folder in (work.run(each.number), work.bundle(each.number)):
                folder.mkdir(exist_ok=True)
                (folder / "file").write_bytes(bytes(1000))
            plan = (plans or {}).get(each.number, TrainingPlan(10))
            pool.add(each.number, {"model.imgsz": 16 + each.number}, plan, report(each.value))
        delete_artifacts(work, pool, [DeviceTrials(trials, recipe.search)], **others)
        return [{each.number for each in trials if path(each.number).exists()} for path in (work.run, work.bundle)]

    return clean


def test_what_is_slower_and_far_less_accurate_goes_but_for_the_latest_weights(kept):
    runs, bundles = kept([trial(1, 0.9, ms=1), trial(2, 0.5, ms=2), trial(3, 0.5, ms=3)])
    assert (runs, bundles) == ({1, 3}, {1})


def test_the_front_stays_while_there_is_room_and_its_bundles_before_its_runs(kept):
    trials = [trial(1, 0.5, ms=1), trial(2, 0.7, ms=2), trial(3, 0.9, ms=3)]
    assert kept(trials) == [{1, 2, 3}, {1, 2, 3}]
    assert kept(trials, max_disk_mb=0.004) == [{3}, {1, 2, 3}]


def test_with_no_room_four_finalists_and_the_most_accurate_trial_stay(kept):
    trials = [trial(1, 0.905, ms=9), *(trial(number, 0.9, ms=number) for number in range(2, 8)), trial(8, 0.1, ms=20)]
    runs, bundles = kept(trials, max_disk_mb=0)
    assert runs == {1, 2, 3, 4, 5, 8}
    assert bundles == {1, 2, 3, 4, 5}


def test_trials_of_one_graph_do_not_take_the_other_finalists_places(kept):
    same = [trial(number, 0.9, ms=1, timed_in=1) for number in range(2, 6)]
    _, bundles = kept([trial(1, 0.9, ms=1), *same, trial(6, 0.9, ms=2)], max_disk_mb=0)
    assert bundles == {1, 6}


def test_what_wins_once_the_best_score_rises_comes_before_the_front(kept):
    finalists = [trial(number, 0.9, ms=number) for number in range(2, 6)]
    trials = [trial(1, 0.5, ms=1), *finalists, trial(6, 0.905, ms=6), trial(7, 0.908, ms=7)]
    assert kept(trials, max_disk_mb=0.012) == [{2, 3, 4, 5, 6, 7}] * 2


def test_a_finalist_keeps_the_runs_that_it_came_from(kept):
    trials = [*(trial(number, 0.5, ms=9) for number in range(1, 5)), trial(5, 0.9, ms=1)]
    plans = {5: TrainingPlan(10, parent=3, teacher=2), 3: TrainingPlan(10, parent=1)}
    assert kept(trials, max_disk_mb=0, plans=plans) == [{1, 2, 3, 5}, {5}]


def test_a_pinned_run_always_stays_and_a_likely_parent_if_there_is_room(kept):
    trials = [trial(1, 0.5, ms=9), trial(2, 0.5, ms=9), trial(3, 0.9, ms=1)]
    assert kept(trials, pinned=[1], likely_parents=[2])[0] == {1, 2, 3}
    assert kept(trials, max_disk_mb=0, pinned=[1], likely_parents=[2])[0] == {1, 3}


def test_with_no_room_the_bundles_of_the_reference_and_the_fastest_usable_stay(kept):
    trials = [trial(1, 0.1, ms=1), trial(2, 0.7, ms=2), trial(3, 0.8, ms=3), trial(4, 0.9, ms=50), trial(5, 0.2, ms=9)]
    assert kept(trials, max_disk_mb=0, max_latency_ms=4)[1] == {2, 3, 4}


def test_the_next_reference_stays_while_the_present_one_has_failed_its_gate(kept):
    trials = [trial(1, 0.8, ms=1), trial(2, 0.85, ms=50), trial(3, 0.9, ms=50, drop=3)]
    assert kept(trials, max_disk_mb=0, max_latency_ms=4)[1] == {1, 2, 3}
