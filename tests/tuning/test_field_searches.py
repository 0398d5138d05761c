"""Searches that involve photos from the field."""

import shutil

import pytest

from edgeplant import workflows
from edgeplant.store.recipe import read_recipe
from tests.support.recipes import write_recipe


@pytest.mark.usefixtures("guessers_count")
@pytest.mark.long
def test_a_transfer_searchs_winner_is_saved_without_the_label_map_of_the_second_dataset(leaves, tmp_path):
    field = tmp_path / "field"
    shutil.copytree(leaves / "test", field / "val")
    (field / "val" / "rust").rename(field / "val" / "roya")
    label_map = tmp_path / "map.yaml"
    label_map.write_text("roya: rust\nblight: blight\nhealthy: healthy\nmildew: mildew\n")
    recipe = write_recipe(tmp_path, leaves, {"export.precision": ["fp32"]}, epochs=1)
    study = workflows.search(
        recipe, tmp_path / "study", {"search.transfer": str(field), "external.label_map": label_map}
    )
    for saved in ("best.yaml", "run/recipe.yaml"):
        assert read_recipe(study.folder / saved).external.label_map is None
    assert workflows.export(study.folder / "run", tmp_path / "bundle").gate_result


@pytest.mark.slow
def test_a_search_says_that_it_adapts_without_dino(run, leaves, dusk, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    recipe = write_recipe(tmp_path, leaves, {"export.precision": ["fp32"]}, epochs=1)
    asked = {"train.init": run.folder, "model.pretrained": True, "adapt.target": dusk, "adapt.epochs": 1}
    study = workflows.search(recipe, tmp_path / "study", asked)
    assert sum("without the method dino" in note for note in study.notes) == 1
    assert "without the method dino" in (study.folder / "report.html").read_text()
