"""What a study says of its choice, on made-up trials."""

from dataclasses import replace

import pytest

from edgeplant.store.recipe import Recipe
from edgeplant.store.search_settings import SearchSettings
from edgeplant.store.trial import TrainingPlan, TrainingRecord, TrainingResult, Trial
from edgeplant.tuning import selection
from edgeplant.tuning.advice import advice
from edgeplant.tuning.held_out import Gap
from edgeplant.tuning.model_summary import describe_model
from edgeplant.tuning.verdicts import speed_cost, why_lost
from edgeplant.tuning.weights_pool import Training
from tests.support.trials import trial

CLEAR = Gap(8.2, (3.0, 13.0))


def cost(trials, gap=CLEAR, **given):
    settings = SearchSettings(**given)
    winner = selection.contenders(trials, settings)[0]
    return speed_cost(winner, selection.reference(trials), trials, settings, "accuracy", gap)


def test_the_sentence_names_the_limit_and_its_cost():
    found = cost([trial(1, 0.56, ms=3), trial(2, 0.65, ms=50)], limits={"max_latency_ms": 4})
    assert found.sentence == "The 4 ms limit costs 8 points of test accuracy (95% interval of the cost: 3.0 to 13.0)."


def test_of_two_limits_that_the_reference_breaks_the_one_that_binds_is_named():
    limits = {"max_latency_ms": 4, "max_size_mb": 5}
    trials = [trial(1, 0.56, ms=3), trial(2, 0.65, ms=50, mb=80)]
    assert cost(trials, limits=limits).causes == ("4 ms limit", "5 MB limit")
    assert cost([*trials, trial(3, 0.64, ms=3, mb=9)], limits=limits).causes == ("5 MB limit",)


def test_a_limit_that_the_reference_breaks_is_not_blamed_for_what_the_tolerance_gave_away():
    trials = [trial(1, 0.60, ms=1), trial(2, 0.645, ms=3), trial(3, 0.65, ms=50)]
    assert cost(trials, limits={"max_latency_ms": 4}, tolerance=5).causes == ("5-point tolerance",)


@pytest.mark.parametrize(
    ("gap", "words"),
    [
        (Gap(1.5, (-2.0, 5.0)), "tolerance costs 1.5 points of test accuracy, which is within the noise"),
        (Gap(0.0, (-2.0, 2.0)), "Speed cost nothing that shows: the winner has the reference's test accuracy"),
        (Gap(-1.0, (-4.0, 2.0)), "the winner is 1 point above the reference in test accuracy, which is within"),
        (None, "costs 0.5 points of val accuracy."),
    ],
)
def test_the_sentence_claims_no_more_than_test_shows(gap, words):
    assert words in cost([trial(1, 0.9, ms=1), trial(2, 0.905, ms=9)], gap).sentence


def test_no_limit_is_blamed_if_the_winner_equals_the_reference_on_val():
    found = cost([trial(1, 0.9, ms=1), trial(2, 0.9, ms=9, loss=0.09)], limits={"max_latency_ms": 4})
    assert found.sentence.startswith("The winner equals the reference on val, and is 8 points below it")


def test_a_winner_that_is_the_reference_cost_nothing():
    assert cost([trial(1, 0.9, ms=1)], Gap(0.0, None)).sentence.startswith("Speed cost nothing:")


def test_each_trial_but_the_winner_has_the_reason_that_it_lost():
    trials = [
        trial(1, 0.9, ms=1),
        trial(2, 0.95, ms=9),
        trial(3, 0.9, ms=0.5, drop=3),
        trial(4, 0.8, ms=0.5),
        trial(5, 0.9, ms=0.5, loss=0.5),
        trial(6, 0.9, ms=2),
        trial(7, 0.9, ms=1, timed_in=1),
        trial(8, 0.9, ms=0.6),
        trial(9, 0.9, ms=0.7),
        Trial(10, 0, 0, {}, "stopped", reason="it was far behind"),
    ]
    settings = SearchSettings(limits={"max_latency_ms": 4})
    assert why_lost(trials, trials[0], settings, on_disk=range(9), rejected=[8]) == {
        2: "latency 9 ms is over 4 ms",
        3: "it failed its gate: it lost 3.0 points against FP32, over 1",
        4: "10.0 points below the best within the limits, trial 1",
        5: "val loss too high: 0.500 against 0.100",
        6: "slower than the winner",
        7: "the winner's graph, and no better on val",
        8: "failed its final timing",
        9: "its files were deleted to keep within search.max_disk_mb",
        10: "stopped: it was far behind",
    }


def sized(number, value, imgsz, stages=None):
    return trial(number, value, ms=1, settings={"model.imgsz": imgsz, "model.stages": stages})


def advised(trials, errors=None, cut_short=False, sizes=(64,)):
    trainings = {}
    if errors:
        result = TrainingResult(errors=errors, val_error=min(errors), cut_short=cut_short)
        record = TrainingRecord(TrainingPlan(len(errors)), len(errors), result)
        trainings[1] = Training(1, {}, record)
    recipe = Recipe().changed({"search.space": {"model.imgsz": list(sizes)}})
    return advice(trials, recipe, selection.reference(trials), trials[0], trainings)


def test_accuracy_that_rose_up_to_the_largest_input_or_depth_is_pointed_out():
    trials = [sized(1, 0.5, 64), sized(2, 0.6, 96), sized(3, 0.7, 128)]
    (sentence,) = advised(trials)
    assert "70.0% on val at 128 px, the largest that was tried, and 60.0% at 96 px" in sentence
    assert advised([*trials, sized(4, 0.65, 160)]) == []
    assert advised([sized(1, 0.7, 96), replace(sized(2, 0.7, 128), score=trial(2, 0.7, 1, loss=0.01).score)]) == []
    (sentence,) = advised([sized(1, 0.5, 64, stages=1), sized(2, 0.6, 64, stages=2)])
    assert "more --stages" in sentence


def test_at_a_perfect_val_score_nothing_larger_or_longer_is_advised():
    def lesser_and_best(value):
        return [sized(1, value, 96, stages=2), sized(2, 0.8, 64, stages=2), sized(3, 0.8, 96, stages=1)]

    rising = [0.8, 0.5, 0.2, 0.0]
    assert len(advised(lesser_and_best(0.98), errors=rising)) == 3
    assert advised(lesser_and_best(1.0), errors=rising) == []
    assert advised([sized(1, 1.0, 64)], errors=rising, cut_short=True, sizes=(64, 96)) == []


def test_a_reference_that_had_no_time_for_a_larger_input_is_pointed_out():
    (sentence,) = advised([sized(1, 0.7, 64)], sizes=(64, 96))
    assert "was tried only at 64 px" in sentence
    assert advised([sized(1, 0.7, 96)], sizes=(64, 96)) == []


def test_a_training_that_the_budget_cut_short_is_pointed_out():
    (sentence,) = advised([sized(1, 0.7, 64)], errors=[0.4, 0.3], cut_short=True)
    assert sentence.startswith("The budget cut the winner's training short, after epoch 2.")


def test_a_curve_that_was_still_improving_is_pointed_out_and_a_level_one_is_not():
    trials = [sized(1, 0.7, 64)]
    (sentence,) = advised(trials, errors=[0.8, 0.7, 0.6, 0.5, 0.4, 0.35, 0.32, 0.3])
    assert "the winner gained 5.0 points on val in the last 2 of its 8 epochs" in sentence
    assert advised(trials, errors=[0.8, 0.5, 0.3, 0.3, 0.31, 0.3, 0.3, 0.298]) == []


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"train.mode": "linear-probe"}, "resnet18 at 224 px, frozen with a linear head, INT8 on ONNX Runtime"),
        ({"train.freeze": 2, "model.stages": 3}, "resnet18 to stage 3 at 224 px, 2 frozen stages, INT8"),
        ({"model.prune": 0.5, "train.distill": 0.7}, "pruned by 50%, distilled"),
        ({"task": "lesion-vote"}, "with resnet18 on crops of 64 px"),
    ],
)
def test_a_model_is_described_in_words(settings, words):
    assert words in describe_model(Recipe().changed(settings))
