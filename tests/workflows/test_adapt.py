import csv
import json
import shutil

import pytest
import safetensors.torch

from edgeplant import EdgeplantError, field, workflows
from edgeplant.data.unlabelled import find_target
from edgeplant.runtime.manifest import read_manifest
from edgeplant.runtime.photos import find_photos, read_photo
from edgeplant.store.run import read_run
from edgeplant.training import loop
from tests.support.recipes import write_recipe

BRIEF = {"adapt.epochs": 2}


def weights(run):
    return (run.folder / "weights.safetensors").read_bytes()


def accuracy(folder, data):
    return workflows.evaluate(folder, data).score.metrics["accuracy"]


@pytest.fixture(scope="module")
def adapted(run, dusk, tmp_path_factory):
    return workflows.adapt(run.folder, dusk, tmp_path_factory.mktemp("adapted"), BRIEF | {"external.test": str(dusk)})


def test_the_default_wins_back_what_the_light_cost(run, adapted, dusk):
    assert (
        accuracy(adapted.folder, dusk) == adapted.external_test.metrics["accuracy"] > accuracy(run.folder, dusk) + 0.2
    )
    assert adapted.provenance["adaptation"]["target_photos"] == 64  # its val and test folders stay unseen
    assert workflows.evaluate(adapted.folder, dusk, "train").trained_on == 64
    with (adapted.folder / "history.csv").open(encoding="utf-8-sig") as file:
        assert [bool(row["external_accuracy"]) for row in csv.DictReader(file)][-3:] == [False, True, True]


def test_neither_target_labels_nor_an_external_test_nor_a_break_change_the_weights(
    run, adapted, dusk, tmp_path, monkeypatch
):
    flat = tmp_path / "flat"
    flat.mkdir()
    for number, path in enumerate(reversed(find_photos(dusk / "train"))):
        shutil.copy(path, flat / f"{number}.jpg")
    (flat / "damaged.jpg").write_bytes(b"no photo")
    save = loop._save_checkpoint

    def interrupted(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_save_checkpoint", interrupted)
        workflows.adapt(run.folder, flat, tmp_path / "out", BRIEF)
    assert weights(workflows.adapt(run.folder, flat, tmp_path / "out", BRIEF)) == weights(adapted)
    (flat / "0.jpg").unlink()
    with pytest.raises(EdgeplantError, match="holds another run"):
        workflows.adapt(run.folder, flat, tmp_path / "out", BRIEF)


@pytest.mark.parametrize("method", ["bn", "colour", "entropy", "bn+pseudo", "dann"])  # pseudo alone collapses
def test_each_method_gives_an_ordinary_run(run, dusk, tmp_path, cli, method):
    shown = cli("adapt", run.folder, "--target", dusk, "--out", tmp_path / "out", "--method", method.upper(), "--json")
    assert json.loads(shown.stdout)["provenance"]["adaptation"]["method"] == method
    before, after = (safetensors.torch.load(weights(each)) for each in (run, read_run(tmp_path / "out")))
    assert before.keys() == after.keys()
    assert before["head.weight"].equal(after["head.weight"]) == (method == "bn")
    assert not before["backbone.bn1.running_mean"].equal(after["backbone.bn1.running_mean"])


def test_a_collapse_keeps_the_earlier_weights(run, leaves, tmp_path, caplog):
    ruinous = {"adapt.method": "entropy", "adapt.balanced": False, "adapt.lr": 30, "adapt.epochs": 2}
    stopped = workflows.adapt(run.folder, leaves, tmp_path / "out", ruinous)
    assert "collapse" in stopped.provenance["adaptation"]["stopped"] and "collapse" in caplog.text
    assert weights(stopped) == weights(run)


def test_int8_calibrates_on_the_target_too_and_no_laboratory_temperature_is_fitted(adapted, dusk, tmp_path, cli):
    manifest = workflows.export(adapted.folder, tmp_path / "plain", {"export.calibration.samples": 40})
    assert manifest.provenance["calibrated_on_target"] == 20 and manifest.models[0].postprocess.temperature == 1
    assert str(dusk.parent) not in (tmp_path / "plain" / "manifest.json").read_text()
    export = "export", adapted.folder, "--max-drop", 100, "--out", tmp_path / "field"
    assert "--external-val" in cli(*export, "--max-error", "20%", code=1).output
    assert "--target" in cli(*export, "--target", tmp_path / "gone", code=1).output
    cli(*export, "--external-val", dusk)
    assert read_manifest(tmp_path / "field").provenance["confidence"]["images"] == 60


def test_train_with_uda_is_train_and_then_adapt(run, adapted, leaves, dusk, tiny, tmp_path):
    both = workflows.train(leaves, tmp_path / "out", tiny | BRIEF | {"train.epochs": 12, "adapt.target": dusk})
    assert weights(read_run(both.folder / "unadapted")) == weights(run) and weights(both) == weights(adapted)
    assert workflows.train(both.folder / "recipe.yaml", both.folder.with_name("again"), {"train.epochs": 1}).history


def test_a_field_logs_saved_frames_are_a_target(bundle_of, dusk, run, tmp_path):
    field.run(bundle_of(), dusk / "train", tmp_path / "log", min_confidence=0.99, check_quality=False)
    frames = find_target(tmp_path / "log")
    assert len(frames) > 8 and all(read_photo(path).shape == (128, 128, 3) for path in frames)
    done = workflows.adapt(run.folder, tmp_path / "log", tmp_path / "out", {"adapt.method": "bn"})
    assert done.provenance["adaptation"]["target_photos"] == len(frames)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--method", "entorpy"], "Did you mean 'entropy'"),
        (["--method", "bn", "--epochs", "2"], "adapt.epochs does not apply"),
        (["--method", "entropy", "--threshold", "0.5"], "adapt.threshold does not apply"),
        (["--set", "model.imgsz=64"], "does not apply to adapt"),
        (["--external-val", "."], "--sweep"),
        (["--sweep", "--lr", ",".join(str(n / 1000) for n in range(1, 70))], "limit is 64"),
    ],
)
def test_what_does_not_apply_is_refused(run, dusk, tmp_path, cli, flags, message):
    assert message in cli("adapt", run.folder, "--target", dusk, "--out", tmp_path / "out", *flags, code=1).output
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("labelled", [False, True])
def test_a_sweep_says_how_it_chose(run, dusk, tmp_path, cli, labelled):
    command = ["adapt", run.folder, "--target", dusk, "--out", tmp_path / "out", "--sweep", "--external-test", dusk]
    command += ["--method", "none,bn,bn+pseudo", "--threshold", "0.5,0.9", "--epochs", 1, "--lr", 1e-3]
    if labelled:
        command += ["--external-val", dusk]
    assert ("labelled target val" if labelled else "no target labels") in cli(*command).stdout
    record = json.loads((tmp_path / "out" / "sweep.json").read_text())
    rows, run = record["candidates"], read_run(tmp_path / "out")
    merits = [row["external_val"]["metrics"]["accuracy"] if labelled else row["agreement"] for row in rows]
    assert [row["threshold"] for row in rows] == [None, None, 0.5, 0.9] and merits[record["chosen"] - 1] == max(merits)
    assert run.recipe.adapt.method == rows[record["chosen"] - 1]["method"] != "none"
    assert (run.folder / "sweep.png").stat().st_size and not (run.folder / "candidates").exists()
    assert json.loads(cli(*command, "--json").stdout)["candidates"] == rows
    assert "another sweep" in cli(*command, "--lr", 2e-3, code=1).output


@pytest.mark.usefixtures("guessers_count")
@pytest.mark.long
def test_the_method_and_the_light_are_search_variables(leaves, dusk, tmp_path):
    space = {"adapt.method": ["none", "bn"], "model.grey_world": [False, True], "export.precision": ["fp32"]}
    recipe = write_recipe(tmp_path, leaves, space, epochs=6)
    with pytest.raises(EdgeplantError, match="--uda"):
        workflows.search(recipe, tmp_path / "study")
    settings = {
        "adapt.target": dusk,
        "search.transfer": str(dusk),
        "search.objective": "transfer",
        "search.tolerance": 100,
    }
    study = workflows.search(recipe, tmp_path / "study", settings | {"search.loss_tolerance": 100})
    transfer = {(t.settings["adapt.method"], t.settings["model.grey_world"]): t.transfer for t in study.trials}
    assert len(transfer) == 4 and transfer["bn", False] > transfer["none", False]
    assert study.trial(study.winner).transfer == max(trial.transfer for trial in study.trials)
    assert "most confident mistakes" in (study.folder / "report.html").read_text()
