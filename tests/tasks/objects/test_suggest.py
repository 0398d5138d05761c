import pytest

from edgeplant import workflows
from edgeplant.data.load import load_dataset
from edgeplant.store.data_settings import DataSettings
from tests.support.spots import write_spots

pytestmark = pytest.mark.long


@pytest.mark.parametrize("task", ["detect", "instances"])
def test_suggested_photos_come_with_their_regions_and_can_be_added(task, run_of, finder_of, tmp_path):
    pool = write_spots(tmp_path / "pool", [(110, 90)], photos=(12, 0, 0)) / "images"
    batch = workflows.suggest(finder_of(task), pool, 4, tmp_path / "batch")
    written = load_dataset(DataSettings(root=batch.folder), make_split=False)
    assert (written.format, len(written.samples)) == ("yolo", 4)
    assert all(sample.shapes for sample in written.samples)  # a photo without spots is in no doubt
    assert all(sample.shapes[0].has_outline == (task == "instances") for sample in written.samples)

    retraining = workflows.retrain(run_of(task), batch, tmp_path / "new", {"train.epochs": 1})
    assert retraining.added == 4 and retraining.changes["test"].difference.images == 12
