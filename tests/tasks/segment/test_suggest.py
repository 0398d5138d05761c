import cv2
import pytest

from edgeplant import workflows
from edgeplant.runtime.photos import find_photos

pytestmark = pytest.mark.long


@pytest.mark.parametrize(("task", "label_format"), [("segment", "masks"), ("lesion-vote", "labelme")])
def test_suggested_photos_can_be_added(task, label_format, trained, exported, outlined, tmp_path):
    (tmp_path / "pool").mkdir()
    for path in [path for path in find_photos(outlined) if "train" in path.parts][:6]:
        cv2.imwrite(str(tmp_path / "pool" / f"{path.stem}.png"), cv2.imread(str(path))[::-1])
    batch = workflows.suggest(exported(task), tmp_path / "pool", 3, tmp_path / "batch")
    assert batch.format == label_format and all(0 < each.uncertainty <= 1 for each in batch.chosen)

    retraining = workflows.retrain(trained(task), batch, tmp_path / "new", {"train.epochs": 1})
    assert retraining.added == 3 and retraining.run.classes == trained(task).classes
    assert retraining.changes["val"].before.metrics == pytest.approx(trained(task).unexported_val.metrics, abs=0.02)
