"""A released study opens whole, and the command that made it extends it."""

import json
import shutil
from dataclasses import asdict

import pytest

from edgeplant import workflows
from edgeplant.store.model_settings import TrainSettings
from edgeplant.store.study import read_study
from edgeplant.training.hardware import choose_hardware
from tests.support.released import (
    as_json,
    changed_values,
    for_each,
    missing_keys,
    read_json,
    read_json_lines,
    read_yaml,
)


def claim_for_this_machine(study):
    """Rewrite a study's resume state as if it had been timed here: timings of two machines are refused as unlike."""
    path = study / "work" / "progress.json"
    state = read_json(path)
    survey = workflows.check_device("local")
    machine = survey["machine"]
    state["device"][:4] = machine["name"], machine["board"], machine["cpu"], survey["sensors"]["power_mode"]
    # On other training hardware it would first time every network again, which is slow.
    state["hardware"]["description"] = choose_hardware(TrainSettings()).description
    path.write_text(json.dumps(state))


@for_each("folder", "study")
def test_a_study_opens_whole(folder):
    study = read_study(folder)
    assert changed_values(read_json(folder / "study.json"), as_json(study.summary())) == ["format_version"]
    for stored, trial in zip(read_json_lines(folder / "trials.jsonl"), study.trials, strict=True):
        assert changed_values(stored, as_json(asdict(trial))) == ["format_version"]
    winner = study.trials[study.winner - 1]
    assert winner.gate["passed"] is True
    assert winner.profile.device["name"]
    assert study.provenance["photos"]["train"] > 0
    assert (study.reference, study.roles()) == (None, [])


@for_each("folder", "study")
def test_the_winners_recipe_trains_from_the_run_in_the_studys_own_work_folder(folder, tmp_path):
    overrides = {"data.root": folder.parent / "synthetic-leaves", "train.epochs": 1}
    run = workflows.train(folder / "best.yaml", tmp_path / "run", overrides)
    assert run.recipe.train.init.parent == folder / "work"


@pytest.mark.long
@for_each("folder", "study")
def test_a_study_extends_by_a_trial_in_its_own_space(folder, cli, tmp_path):
    study = shutil.copytree(folder, tmp_path / "study")
    claim_for_this_machine(study)
    before = read_json_lines(folder / "trials.jsonl")
    space = read_yaml(folder / "search.yaml")["search"]["space"]

    flags = ["--no-pretrained", "--epochs", 15, "--budget", "8m", "--trials", len(before) + 1]
    cli("search", folder.parent / "synthetic-leaves", *flags, "--out", study)

    *kept, added = read_json_lines(study / "trials.jsonl")
    assert kept == before
    assert added["state"] != "failed", added["reason"]
    assert set(added) >= set(before[-1])
    extended_space = read_yaml(study / "search.yaml")["search"]["space"]
    assert list(extended_space) == list(space)
    assert changed_values(space, extended_space) == []
    for key, value in added["settings"].items():
        if key != "train.epochs" and space[key]["choices"]:
            assert value in space[key]["choices"]

    missing = missing_keys(read_json(folder / "study.json"), read_json(study / "study.json"))
    assert [key for key in missing if not key.startswith("finalists.")] == []  # the finalists may be other trials
    extended = read_study(study)
    assert extended.winner is not None
    assert extended.reference.val == max(trial.value or 0 for trial in extended.trials)
    assert read_json(study / "study.json")["format_version"] == 2
    assert read_yaml(study / "best.yaml")["train"]["init"].startswith("work/run-")
    page = (study / "report.html").read_text()
    assert "/home/grower" not in page
    assert str(folder.parent) not in page
    assert (study / "report.html").is_file()
    cli("predict", study / "best", folder.parent / "photos")
