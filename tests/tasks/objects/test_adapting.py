import shutil

import cv2
import numpy as np
import pytest

from edgeplant import EdgeplantError, workflows
from edgeplant.runtime.photos import find_photos

pytestmark = pytest.mark.long


@pytest.mark.slow
@pytest.mark.parametrize("task", ["detect", pytest.param("instances", marks=pytest.mark.slow)])
def test_a_detector_learns_from_its_own_boxes_in_other_light(run_of, spots, tmp_path, task):
    dim, run = shutil.copytree(spots, tmp_path / "dim"), run_of(task)
    for path in find_photos(dim):
        cv2.imwrite(str(path), (cv2.imread(str(path)) * 0.3 + 20).astype(np.uint8))
    settings = {"adapt.epochs": 2, "adapt.threshold": 0.3, "external.test": str(dim)}
    adapted, before = workflows.adapt(run.folder, dim, tmp_path / "out", settings), workflows.evaluate(run.folder, dim)
    assert adapted.provenance["adaptation"]["epochs"] == 2
    assert adapted.external_test.metrics["map50"] > before.score.metrics["map50"] + 0.1
    assert before.beside.means() == pytest.approx([run.unexported_val.metrics["map50"], before.score.metrics["map50"]])
    with pytest.raises(EdgeplantError, match="Choose from: bn, pseudo"):
        workflows.adapt(run.folder, dim, tmp_path / "other", {"adapt.method": "dann"})
