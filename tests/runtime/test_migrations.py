"""Each migration, on the smallest document that needs it."""

import copy

import pytest

from edgeplant.runtime import migrations

UNAIDED = {"parent": None, "teacher": None, "further": False}


def upgraded(migration, document):
    """Migrate a document, and check that the migration neither changes its input nor does more a second time."""
    before = copy.deepcopy(document)
    result = migration(document)
    assert document == before
    assert migration(copy.deepcopy(result)) == result
    return result


def test_a_fingerprint_from_before_outlines_still_matches_its_dataset():
    assert migrations.is_same_data("aa[11]bb[22]", "aa[11]bb[22]")
    assert migrations.is_same_data("aabb", "aa[11]bb[22]")
    assert not migrations.is_same_data("aa[11]bb[33]", "aa[11]bb[22]")
    assert not migrations.is_same_data("aacc", "aa[11]bb[22]")


def test_an_old_manifest_has_one_model_that_decodes_whole_photos():
    manifest = upgraded(migrations.upgrade_manifest, {"models": [{"preprocess": {"resize": "letterbox"}}]})
    preprocess = {"resize": "letterbox", "reduced_jpeg": False}
    assert manifest == {
        "vote": None,
        "models": [{"preprocess": preprocess, "classes": [], "references": "references.npz"}],
    }


def test_a_present_manifest_keeps_its_own_values():
    model = {"preprocess": {"reduced_jpeg": True}, "classes": ["lesion"], "references": "finder/references.npz"}
    manifest = {"models": [model], "vote": {"margin": 0.1}}
    assert upgraded(migrations.upgrade_manifest, manifest) == manifest


def test_an_old_study_has_no_outcomes_by_device_and_no_reference():
    absent = dict.fromkeys(("reference", "fastest", "winner_summary", "speed_cost")) | {"advice": [], "why_lost": {}}
    assert upgraded(migrations.upgrade_study, {"winner": 3}) == {"winner": 3, "devices": {}, **absent}
    assert upgraded(migrations.upgrade_study, {"devices": {"pi": {}}}) == {"devices": {"pi": absent}, **absent}
    assert upgraded(migrations.upgrade_study, {"reference": {"trial": 2}})["reference"] == {"trial": 2}


def test_an_old_studys_path_to_its_own_run_is_known_by_its_end():
    assert migrations.path_in_moved_study("/home/me/work/study/work/run-18") == "work/run-18"
    assert migrations.path_in_moved_study("/study/work/run-2/unadapted") == "work/run-2/unadapted"
    assert migrations.path_in_moved_study("/home/me/work/my-run") is None


def test_an_old_trial_that_trained_takes_its_val_error_from_its_bundle():
    trial = upgraded(migrations.upgrade_trial, {"number": 2, "trained_in": 2, "value": 0.75})
    assert trial["training"] == {**UNAIDED, "val_error": 0.25, "stopped": False}


@pytest.mark.parametrize(("trained_in", "value"), [(1, 0.75), (2, None), (None, None)])
def test_an_old_trial_that_borrowed_weights_or_has_no_score_has_no_training(trained_in, value):
    trial = {"number": 2, "trained_in": trained_in, "value": value}
    assert upgraded(migrations.upgrade_trial, trial) == {**trial, "training": None}


def test_a_trial_keeps_the_training_that_it_recorded():
    trial = {"number": 2, "trained_in": 2, "value": 0.75, "training": {"val_error": 0.1}}
    assert upgraded(migrations.upgrade_trial, trial) == trial


def test_an_old_resume_state_gets_a_plan_and_one_device():
    state = upgraded(migrations.upgrade_resume_state, {"epochs": 7, "positions": [[1, 2, [0.5]]]})
    assert state == {"plan": {"epochs": 7, **UNAIDED}, "positions": [[1, 2, [0.5], 0]], "names": []}
    assert upgraded(migrations.upgrade_resume_state, {"epochs": None})["plan"] is None


def test_a_present_resume_state_keeps_its_plan_and_its_devices():
    state = {"plan": {"epochs": 3, **UNAIDED, "parent": 1}, "positions": [[1, 2, [0.5], 1]], "names": ["pi", "nano"]}
    assert upgraded(migrations.upgrade_resume_state, {**state, "epochs": None}) == state
