"""A study's recipes find its other runs wherever it is."""

import shutil

import pytest

from edgeplant.store.recipe import Recipe, read_recipe
from edgeplant.store.run import changes_from, copy_run


@pytest.fixture
def study(tmp_path):
    folder = tmp_path / "study"
    for run in ("run-1", "run-2"):
        (folder / "work" / run).mkdir(parents=True)
    (folder / "work" / "progress.json").touch()
    return folder


def test_a_copied_studys_recipes_name_its_own_runs_and_the_same_outside_ones(study, tmp_path):
    recipe = Recipe().changed({"train.init": study / "work/run-1", "train.teacher": tmp_path / "teacher"})
    recipe.save(study / "best.yaml")
    recipe.save(study / "work/run-2/recipe.yaml")
    copy_run(study / "work/run-2", study / "run")
    copy = shutil.copytree(study, tmp_path / "elsewhere" / "copy")
    for file in ("best.yaml", "run/recipe.yaml", "work/run-2/recipe.yaml"):
        train = read_recipe(copy / file).train
        assert (train.init, train.teacher) == (copy / "work/run-1", tmp_path / "teacher")


def test_a_run_resumes_in_a_study_that_is_reached_through_a_link(study, tmp_path):
    link = tmp_path / "link"
    link.symlink_to(study)
    recipe = Recipe().changed({"train.init": link / "work/run-1"})
    recipe.save(link / "work/run-2/recipe.yaml")
    assert changes_from(link / "work/run-2", recipe) == []


def test_an_absolute_path_that_is_gone_means_the_studys_own_run_unless_the_search_was_given_it(study, tmp_path):
    gone = tmp_path / "old/work/run-1"
    (study / "best.yaml").write_text(f"train: {{init: {gone}}}")
    assert read_recipe(study / "best.yaml").train.init == study / "work/run-1"
    shutil.copy(study / "best.yaml", study / "search.yaml")
    assert read_recipe(study / "best.yaml").train.init == gone
