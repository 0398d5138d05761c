"""Which changes a search goes on after."""

import shutil
from dataclasses import replace

import pytest

from edgeplant import EdgeplantError
from edgeplant.store.recipe import Recipe
from edgeplant.store.shipped import shipped
from edgeplant.tuning import state


def reopened_after_its_space_changed(space, folder, monkeypatch):
    recipe = Recipe().changed({"task": "classify", "search.space": space})
    begun = state.open_state(folder, recipe, "photos", [])
    begun = replace(begun, settings=begun.settings | {"the space": {"model.imgsz": {"choices": [7]}}}, positions=[None])
    (folder / state.RECORD).parent.mkdir(exist_ok=True)
    (folder / state.RECORD).touch()
    monkeypatch.setattr(state, "_read_state", lambda folder: begun)
    return state.open_state(folder, recipe, "photos", [])


def test_a_study_goes_on_after_a_release_has_changed_the_shipped_space_that_it_names(tmp_path, monkeypatch):
    assert reopened_after_its_space_changed("classify", tmp_path, monkeypatch).has_begun


def test_a_change_to_the_users_own_space_is_another_search(tmp_path, monkeypatch):
    own = shutil.copy(shipped("recipes/spaces")["classify"], tmp_path / "own.yaml")
    with pytest.raises(EdgeplantError, match="another search: the space"):
        reopened_after_its_space_changed(str(own), tmp_path, monkeypatch)


def test_other_photos_or_another_error_rate_are_refused_without_a_device(tmp_path, monkeypatch):
    recipe = Recipe().changed({"task": "classify"})
    begun = replace(state.open_state(tmp_path, recipe.changed({"export.cpu_kind": "wasm"}), "a", []), positions=[None])
    monkeypatch.setattr(state, "_begun_state", lambda folder: begun)
    state.refuse_other_data(tmp_path, recipe, "a")  # the kind of CPU is not known before the device is
    with pytest.raises(EdgeplantError, match="another search: the dataset's photos"):
        state.refuse_other_data(tmp_path, recipe, "b")
    with pytest.raises(EdgeplantError, match=r"another search: confidence\.max_error"):
        state.refuse_other_data(tmp_path, recipe.changed({"confidence.max_error": 0.05}), "a")
