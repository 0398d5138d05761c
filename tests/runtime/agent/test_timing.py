"""The agent's timing loop."""

import io

import pytest

import edgeplant
from edgeplant.runtime import deployed, machine
from edgeplant.runtime.agent import releases, timing
from edgeplant.runtime.child import ignore_news


@pytest.mark.parametrize(("degrees", "warnings"), [([80, 75, 69], 0), ([80] * 1000, 1), ([None], 0)])
def test_a_hot_device_is_waited_for_while_it_cools(degrees, warnings, monkeypatch):
    monkeypatch.setattr(timing, "_SENSE_S", 0.001)
    monkeypatch.setattr(timing, "_STEADY_S", 0.2)
    readings = iter(degrees)
    assert len(timing.cool_down(lambda: next(readings), timing.TimingPlan(), lambda _: None)) == warnings
    assert bool(list(readings)) == bool(warnings)


@pytest.mark.parametrize(
    ("timings", "best"),
    [({"1": 9.0, "2": 5.0, "4": 3.0}, 4), ({"1": 9.0, "2": 5.0, "4": 7.0}, 2), ({"1": 9.0, "2": 5.1, "12": 5.0}, 2)],
)
def test_the_fewest_threads_that_are_about_as_fast_as_any_are_best(timings, best):
    assert timing.best_threads(timings) == best


@pytest.mark.parametrize(("cores", "counts"), [(1, [1]), (5, [1, 2, 3, 4, 5]), (64, [1, 2, 3, 4, 6, 8, 12, 16])])
def test_no_more_threads_are_tried_than_there_are_cores(cores, counts, monkeypatch):
    monkeypatch.setattr(machine, "_physical_cores", lambda: cores)
    monkeypatch.setattr(machine, "usable_cpus", lambda: range(2 * cores))
    assert machine.thread_counts() == counts


def test_a_profile_runs_on_the_threads_that_it_found_best(bundle_of):
    (summary,) = timing.measure([bundle_of()], timing.TimingPlan(seconds=0.1, choose_threads=True), ignore_news)
    timings = summary["device"].get("latency_ms_by_threads", {"1": 1.0})  # one core leaves no choice
    assert list(map(int, timings)) == machine.thread_counts()
    assert summary["device"]["threads"] == timing.best_threads(timings)


def test_a_deployment_keeps_its_best_threads_and_new_timings_do_not_cost_the_way_back(bundle_of, tmp_path, monkeypatch):
    def deploy(bundle, timings):
        monkeypatch.setattr(releases, "time_threads", lambda *_: timings)
        return releases.install(bundle, tmp_path, timing.TimingPlan(), ignore_news)

    monkeypatch.setattr(releases, "start_runner", lambda *_, **__: io.StringIO())
    monkeypatch.setattr(deployed, "usable_cpus", lambda: range(8))
    first = deploy(bundle_of("onnxruntime", "fp32"), {})
    assert deploy(bundle_of(), {"1": 1.0, "6": 2.0})["threads"] == 1
    assert deploy(bundle_of(), {"1": 2.0, "6": 1.0})["previous"] == first["release"]
    assert edgeplant.load(tmp_path / "current" / "bundle").threads == 6
    assert edgeplant.load(tmp_path / "current" / "bundle", threads=2).threads == 2
