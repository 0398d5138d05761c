import pytest

from edgeplant import workflows
from edgeplant.data.load import load_dataset
from edgeplant.store.data_settings import DataSettings
from tests.support.spots import write_spots


@pytest.mark.parametrize(("task", "label_format"), [("detect", "yolo"), ("instances", "labelme")])
def test_suggested_photos_come_with_their_regions_and_can_be_added(task, label_format, run_of, finder_of, tmp_path):
    pool = write_spots(tmp_path / "pool", [(110, 90)], photos=(12, 0, 0)) / "images"
    batch = workflows.suggest(finder_of(task), pool, 4, tmp_path / "batch")
    written = load_dataset(DataSettings(root=batch.folder), make_split=False)
    assert (written.format, len(written.samples)) == (label_format, 4)
    assert all(sample.shapes for sample in written.samples)  # a photo without spots is in no doubt

    retraining = workflows.retrain(run_of(task), batch, tmp_path / "new", {"train.epochs": 1})
    assert retraining.added == 4 and retraining.changes["test"].difference.images == 12
