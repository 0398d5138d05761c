from dataclasses import replace

from edgeplant.store.search_settings import Limits, SearchSettings
from edgeplant.store.trial import Trial
from edgeplant.tuning.selection import contenders, fastest_usable, front, misses, nearest_miss, reference
from tests.support.trials import trial


def ranked(trials, **settings):
    return [each.number for each in contenders(trials, SearchSettings(**settings))]


def test_the_fastest_within_the_tolerance_wins():
    trials = [trial(1, 0.98, ms=9), trial(2, 0.97, ms=2), trial(3, 0.969, ms=1)]
    assert ranked(trials) == [2, 1]
    assert ranked(trials, tolerance=2) == [3, 2, 1]
    assert ranked([replace(trials[0], final_profile=trial(1, 0, ms=1.5).profile), trials[1]]) == [1, 2]


def test_energy_can_be_the_objective_or_a_limit():
    trials = [trial(1, 0.98, ms=1, mj=30), trial(2, 0.98, ms=2, mj=20)]
    assert (ranked(trials), ranked(trials, objective="energy")) == ([1, 2], [2, 1])
    assert ranked(trials, limits={"max_energy_mj": 25}) == [2]


def test_a_lucky_score_with_a_poor_loss_does_not_win():
    assert ranked([trial(1, 0.97, ms=9, loss=0.10), trial(2, 0.98, ms=1, loss=0.30), trial(3, 0.97, 3, 0.12)]) == [3, 1]


def test_trials_outside_a_limit_neither_win_nor_set_the_bar():
    outside = [trial(1, 1.0, ms=9), trial(2, 1.0, 1, mb=5), trial(3, 1.0, 1, recall=0.8), trial(4, 1.0, 1, drop=20)]
    limits = Limits(max_latency_ms=2, max_size_mb=2, min_recall={"rust": 0.9})
    assert ranked([*outside, trial(5, 0.9, ms=2, recall=0.9)], limits=limits) == [5]
    assert ranked(outside, limits=limits) == []
    assert nearest_miss(outside, limits).number == 3


def test_a_trial_that_is_no_better_than_chance_does_not_win_and_is_farther_off_than_a_lossy_one():
    guesser = trial(1, 0.25, ms=1)
    guesser = replace(guesser, gate=guesser.gate | {"passed": False, "beats_chance": False, "chance": 0.3})
    assert ranked([guesser]) == []
    assert "no better than chance" in misses(guesser, Limits())[0].what
    assert nearest_miss([guesser, trial(2, 0.7, 1, drop=20)], Limits()).number == 2


def test_the_front_is_over_score_latency_and_size():
    trials = [trial(1, 0.9, 1), trial(2, 0.95, 2), trial(3, 0.9, 2), trial(4, 0.9, 2, mb=0.5)]
    assert [
        each.number for each in front([*trials, Trial(5, 0, 0, {}, "failed")], Limits(), SearchSettings().axes)
    ] == [1, 2, 4]


def test_the_reference_is_the_most_accurate_and_of_equals_has_the_lower_loss():
    trials = [trial(1, 0.8, ms=1), trial(2, 0.9, ms=5, loss=0.3), trial(3, 0.9, ms=50, loss=0.2)]
    assert reference([*trials, Trial(4, 0, 0, {}, "failed")]).number == 3
    assert reference([Trial(1, 0, 0, {}, "dropped")]) is None


def test_an_export_that_failed_its_gate_is_the_reference_only_until_its_weights_pass():
    trials = [trial(1, 0.8, ms=1), trial(2, 0.9, ms=5, drop=3)]
    assert reference(trials).number == 2
    assert reference([*trials, trial(3, 0.89, ms=9, trained_in=2)]).number == 3


def test_the_fastest_usable_passed_its_gate_and_has_three_quarters_of_the_references_score():
    trials = [trial(1, 0.8, ms=9, mb=0.1), trial(2, 0.59, ms=1), trial(3, 0.7, ms=2, drop=3), trial(4, 0.6, ms=3)]
    assert fastest_usable(trials, SearchSettings(limits={"max_latency_ms": 1})).number == 4
    assert fastest_usable(trials, SearchSettings(objective="score")).number == 4
    assert fastest_usable(trials, SearchSettings(objective="size")).number == 1
