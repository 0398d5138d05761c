"""The final choice, with a device whose second timings are given."""

from pathlib import Path

import pytest

from edgeplant import EdgeplantError
from edgeplant.data.dataset import Dataset, Sample
from edgeplant.store.recipe import Recipe
from edgeplant.store.search_settings import SearchSettings
from edgeplant.tuning.notes import Notes
from edgeplant.tuning.winner import choose_winner, finishing_s
from tests.support.trials import profile, trial


class Device:
    """`again` maps a trial to its second timing, or to what timing it raises."""

    def __init__(self, again=None):
        self.again = again or {}
        self.timed = []

    def __call__(self, finalists):
        self.timed.append([each.number for each in finalists])
        found = [self.again.get(each.number, each.latency_ms) for each in finalists]
        for each in found:
            if isinstance(each, BaseException):
                raise each
        return [profile(ms) for ms in found]


def choose(trials, device, on_disk=None, notes=None, beside=(), **settings):
    on_disk = on_disk or [each.number for each in trials]
    return choose_winner(trials, SearchSettings(**settings), on_disk, device, notes or Notes(), beside)


def test_the_four_fastest_are_timed_again_together_and_that_timing_decides():
    device = Device({1: 5.0, 3: 0.5})
    choice = choose([trial(number, 0.9, ms=number) for number in range(1, 7)], device)
    assert device.timed == [[1, 2, 3, 4]]
    assert (choice.winner.number, choice.winner.latency_ms) == (3, 0.5)
    assert [each.number for each in choice.trials if each.final_profile] == [1, 2, 3, 4]


def test_of_trials_with_one_graph_only_the_most_accurate_is_timed():
    device = Device()
    trials = [trial(1, 0.900, ms=1), trial(2, 0.905, ms=1, timed_in=1), trial(3, 0.905, ms=2)]
    assert choose(trials, device).winner.number == 2
    assert device.timed == [[2, 3]]


def test_finalists_that_turn_out_over_the_limit_give_way_to_the_next():
    device = Device(dict.fromkeys(range(1, 5), 20.0))
    choice = choose([trial(number, 0.9, ms=number) for number in range(1, 6)], device, limits={"max_latency_ms": 10})
    assert (choice.winner.number, device.timed) == (5, [[1, 2, 3, 4], [5]])


def test_a_finalist_that_the_device_rejects_does_not_take_the_others_with_it():
    notes = Notes()
    choice = choose(
        [trial(1, 0.9, ms=1), trial(2, 0.9, ms=2)], Device({1: EdgeplantError("Wrong answers.")}), notes=notes
    )
    assert choice.winner.number == 2
    assert notes.lines == ["Trial 1 failed its final timing. Wrong answers."]


def test_ctrl_c_in_the_final_timing_leaves_the_first_timings_to_decide():
    notes = Notes()
    choice = choose([trial(1, 0.9, ms=2), trial(2, 0.9, ms=1)], Device({1: KeyboardInterrupt()}), notes=notes)
    assert (choice.winner.number, choice.winner.final_profile, notes.interrupted) == (2, None, True)


def test_a_trial_whose_files_are_gone_cannot_win():
    assert choose([trial(1, 0.9, ms=1), trial(2, 0.9, ms=2)], Device(), on_disk=[2]).winner.number == 2


def test_with_every_gate_failed_nothing_is_timed_and_nothing_wins():
    device = Device()
    assert choose([trial(1, 0.9, ms=1, drop=5)], device).winner is None
    assert device.timed == []


def test_the_tolerance_counts_from_a_trial_whose_files_are_gone():
    trials = [trial(1, 0.950, ms=9), trial(2, 0.942, ms=3), trial(3, 0.941, ms=4), trial(4, 0.934, ms=1)]
    assert choose(trials, Device(), on_disk=[2, 3, 4]).winner.number == 2


def test_the_tolerance_counts_from_a_trial_that_the_device_rejects():
    trials = [trial(1, 0.950, ms=2), trial(2, 0.942, ms=3), trial(3, 0.934, ms=1)]
    assert choose(trials, Device({1: EdgeplantError("Wrong answers.")})).winner.number == 2


def test_a_graph_that_turns_out_over_the_limit_does_not_set_the_bar():
    trials = [trial(1, 0.95, ms=9), trial(2, 0.95, ms=9, timed_in=1), trial(3, 0.80, ms=1)]
    notes = Notes()
    assert choose(trials, Device({1: 11.0}), notes=notes, limits={"max_latency_ms": 10}).winner.number == 3
    assert notes.lines == []


def test_with_nothing_left_within_the_tolerance_the_most_accurate_wins_and_a_note_says_so():
    trials = [trial(1, 0.95, ms=9), trial(2, 0.92, ms=3), trial(3, 0.915, ms=1)]
    notes = Notes()
    assert choose(trials, Device(), on_disk=[2, 3], notes=notes).winner.number == 2
    assert "3.0 points below trial 1" in notes.lines[0]


def test_trials_are_timed_beside_the_finalists_without_a_part_in_the_choice():
    trials = [trial(1, 0.8, ms=2), trial(2, 0.9, ms=50), trial(3, 0.9, ms=5000)]
    device = Device({2: 1.0})
    choice = choose(trials, device, beside=trials, limits={"max_latency_ms": 4})
    assert device.timed == [[1, 2]]  # the third is too slow to be timed again
    assert (choice.winner.number, choice.timings[2].latency_ms["p50"]) == (1, 1.0)


def test_the_reserve_has_the_references_own_time_on_val_and_test():
    samples = [Sample(Path(), str(i), (32, 32), str(i), ("val", "test")[i % 2]) for i in range(1000)]
    dataset = Dataset(Path(), "folders", "labels", ("a", "b"), tuple(samples))
    recipe = Recipe().changed({"task": "classify", "search.limits.max_latency_ms": 4})
    alone = finishing_s(recipe, dataset, [trial(1, 0.8, ms=1)], decode_s=0.0)
    with_reference = finishing_s(recipe, dataset, [trial(1, 0.8, ms=1), trial(2, 0.9, ms=50)], decode_s=0.0)
    assert with_reference - alone == pytest.approx(1000 * 0.05 + 4, abs=0.5)  # with its turn in the final timing
