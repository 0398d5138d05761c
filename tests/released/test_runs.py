"""Released runs export and train on, and released recipes keep their meaning."""

import shutil
from pathlib import Path

import pytest

from edgeplant import workflows
from edgeplant.store.recipe import read_recipe
from edgeplant.store.run import read_run
from tests.support.released import as_json, changed_values, for_each, missing_keys, read_json, read_yaml, release_of

RUNS = ("*-run", "study/run")
RECIPES = ("*-run/recipe.yaml", "study/run/recipe.yaml", "study/*.yaml")


@pytest.fixture
def dataset(folder, request):
    """Where the run's dataset is on this machine: beside the release's files, or among the real datasets."""
    name = Path(read_yaml(folder / "recipe.yaml")["data"]["root"]).name
    if (release_of(folder) / name).is_dir():
        return release_of(folder) / name
    return request.getfixturevalue("real_data") / name


@for_each("folder", *RUNS)
def test_a_run_opens_whole_and_its_provenance_stays_a_plain_dict(folder):
    stored = read_json(folder / "run.json")
    run = read_run(folder)
    assert changed_values(stored, as_json(run.summary())) == ["format_version", "finished"]
    assert run.provenance["photos"]["train"] == len(run.splits()["train"])
    assert run.info.to_dict() == run.provenance
    assert run.info.unknown == {}


@for_each("folder", *RUNS)
def test_a_run_exports_with_the_score_that_it_had(folder, dataset, tmp_path):
    stored = read_json(folder / "run.json")["unexported_val"]
    run = shutil.copytree(folder, tmp_path / "run")
    settings = {"export.engine": "onnxruntime", "export.precision": "fp32"}
    manifest = workflows.export(run, tmp_path / "bundle", settings, data=dataset)
    assert manifest.gate["passed"] == (stored["metrics"][stored["main_metric"]] > 0.01)  # one has an mAP of 0
    assert manifest.gate["images"] == stored["images"]
    assert manifest.gate["exported"] == pytest.approx(stored["metrics"][stored["main_metric"]], abs=0.005)

    released = folder.with_name("best" if folder.name == "run" else folder.name.removesuffix("-run"))
    written = read_json(tmp_path / "bundle" / "manifest.json")
    missing = missing_keys(read_json(released / "manifest.json"), written)
    circumstantial = ("provenance.layers_by_precision.", "scores.test")  # of another precision, or added by a search
    assert [key for key in missing if not key.startswith(circumstantial)] == []
    assert read_json(tmp_path / "bundle" / "trained_on.json") == read_json(released / "trained_on.json")


@for_each("folder", *RUNS)
def test_a_run_is_trained_further(folder, dataset, tmp_path):
    earlier = shutil.copytree(folder, tmp_path / "earlier")
    settings = {"train.init": earlier, "train.epochs": 1, "train.limit": 16, "model.pretrained": False}
    run = workflows.train(earlier / "recipe.yaml", tmp_path / "later", {"data.root": dataset, **settings})
    stored = read_json(folder / "run.json")
    assert list(run.classes) == stored["classes"]
    assert run.trained_on() >= read_run(earlier).trained_on()
    assert missing_keys(stored, read_json(run.folder / "run.json")) == []


@for_each("folder", "*-run")
def test_the_command_that_made_a_run_finds_it_finished(folder, dataset, tmp_path):
    """So the dataset still reads to the same fingerprint and the same split."""
    copy = shutil.copytree(folder, tmp_path / "run")
    text = (copy / "recipe.yaml").read_text(encoding="utf-8")
    text = text.replace("pretrained: true", "pretrained: false")  # which would download weights, and not use them
    (copy / "recipe.yaml").write_text(text, encoding="utf-8")
    recipe = shutil.copy(copy / "recipe.yaml", tmp_path)
    workflows.train(recipe, copy, {"data.root": dataset})
    assert (copy / "run.json").read_bytes() == (folder / "run.json").read_bytes()


@for_each("path", *RECIPES)
def test_a_recipe_opens_with_every_value_that_it_states(path, tmp_path):
    read_recipe(path).save(tmp_path / "recipe.yaml")
    stated = read_yaml(path)
    study = next((folder for folder in path.parents if (folder / "study.json").exists()), None)
    if study and (parent := stated["train"].get("init")):  # which is found where the study is now
        stated["train"]["init"] = str(study.resolve() / "work" / Path(parent).name)
    assert changed_values(stated, read_yaml(tmp_path / "recipe.yaml")) == []
