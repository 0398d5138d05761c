import shutil

import pytest

from edgeplant import EdgeplantError, workflows
from edgeplant.store.run import RECIPE, read_run


@pytest.fixture
def winner(run, tmp_path):
    """A run as a transfer search stored its winner: with the label map, and without the dataset that it was for."""
    folder = shutil.copytree(run.folder, tmp_path / "winner")
    run.recipe.changed({"external.label_map": {"roya": "rust"}}).save(folder / RECIPE, leave_out=("search",))
    assert read_run(folder).recipe.external.label_map
    return folder


def test_a_run_with_an_idle_label_map_exports(winner, tmp_path):
    assert workflows.export(winner, tmp_path / "out", {"export.precision": "fp32"}).gate_passed


def test_a_run_with_an_idle_label_map_adapts(winner, dusk, tmp_path):
    assert workflows.adapt(winner, dusk, tmp_path / "out", {"adapt.method": "bn"}).adaptation


def test_a_recipe_with_an_idle_label_map_trains_with_a_warning(winner, tmp_path, caplog):
    assert workflows.train(winner / RECIPE, tmp_path / "out", {"train.epochs": 1}).history
    assert "external.label_map is not used" in caplog.text


@pytest.mark.parametrize(
    "given",
    [{"external.label_map": {"sana": "healthy"}}, {"External.label-map.Sana": "healthy"}],
)
def test_an_idle_label_map_among_the_overrides_is_refused(winner, leaves, dusk, tmp_path, given):
    for call in (
        lambda: workflows.train(leaves, tmp_path / "out", given),
        lambda: workflows.export(winner, tmp_path / "out", given),
        lambda: workflows.adapt(winner, dusk, tmp_path / "out", given),
    ):
        with pytest.raises(EdgeplantError, match="needs an external dataset"):
            call()
