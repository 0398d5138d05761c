"""When a run or a sweep may be taken up again."""

import pytest

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store import run as runs
from edgeplant.store.recipe import Difference, Recipe
from edgeplant.store.sweep import Candidate, Sweep, begin_sweep
from tests.support.scores import make_score

SPLITS = {"train": {"a.jpg": "0" * 16}}


@pytest.fixture
def interrupted(tmp_path):
    """The folder of a run of the default recipe that has a checkpoint."""
    assert runs.begin_run(tmp_path, Recipe(), SPLITS, "abc") is False
    (tmp_path / runs.CHECKPOINT).touch()
    return tmp_path


def test_a_difference_has_its_key_and_both_values():
    (difference,) = Recipe().differences(Recipe().changed({"seed": 3}))
    assert difference == Difference("seed", old=0, new=3)
    assert str(difference) == "seed was 0 and is now 3"


def test_a_run_resumes_on_other_hardware_and_with_other_export_settings(interrupted):
    free = {"description": "x", "data.root": "moved", "train.gpu": "none", "export.max_drop": 5, "search.trials": 3}
    assert runs.begin_run(interrupted, Recipe().changed(free), SPLITS, "abc") is False


def test_a_run_refuses_other_training_settings_and_other_photos(interrupted):
    with pytest.raises(EdgeplantError, match="seed was 0 and is now 3; the dataset's photos"):
        runs.begin_run(interrupted, Recipe().changed({"seed": 3}), SPLITS, "xyz")


def test_a_run_with_nothing_to_lose_starts_again(interrupted):
    (interrupted / runs.CHECKPOINT).unlink()
    assert runs.begin_run(interrupted, Recipe().changed({"seed": 3}), SPLITS, "xyz") is False


def test_a_finished_sweep_is_known_again_though_its_run_has_the_chosen_settings(tmp_path):
    asked = {"photos": "abc"}
    assert begin_sweep(tmp_path, asked, Recipe()) is None
    Recipe().changed({"adapt.method": "pseudo", "adapt.epochs": 3}).save(tmp_path / runs.RECIPE)
    candidate = Candidate(1, "pseudo", 0.8, 3, None, None, make_score(), None, None, agreement=0.5)
    Sweep(tmp_path, (candidate,), 20, asked).save()

    chosen = begin_sweep(tmp_path, asked, Recipe()).chosen
    assert (chosen.merit, chosen.source_val.images, chosen.external_val) == (0.5, 8, None)
    with pytest.raises(EdgeplantError, match=r"its photos have changed; adapt\.balanced was True"):
        begin_sweep(tmp_path, {"photos": "xyz"}, Recipe().changed({"adapt.balanced": False}))
