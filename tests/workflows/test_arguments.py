"""What a study stands for, where another workflow takes it."""

import pytest

from edgeplant import EdgeplantError, workflows
from edgeplant.store.recipe import Recipe
from edgeplant.store.study import Study
from edgeplant.workflows import _train
from edgeplant.workflows._arguments import paths_of


def test_a_study_is_its_bundle_to_predict_and_a_run_to_train_from(tmp_path, monkeypatch):
    study = Study(tmp_path, Recipe(), (), "accuracy", 0, None, (), None, 0.0, (), {})
    assert paths_of(study) == [tmp_path / "best"]
    monkeypatch.setattr(_train, "train_model", lambda data, out, settings: settings)
    settings = workflows.train("leaves", tmp_path / "new", {"train.init": study, "train.teacher": study})
    assert settings == {"train.init": tmp_path / "run", "train.teacher": tmp_path}


@pytest.mark.parametrize("given", [b"a photo", [b"a photo"]])
def test_a_photo_in_memory_is_no_path(given):
    with pytest.raises(EdgeplantError, match=r"got bytes\. For photos in memory"):
        paths_of(given)
