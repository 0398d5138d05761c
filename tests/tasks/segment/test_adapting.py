import shutil

import cv2
import numpy as np
import pytest

from edgeplant import EdgeplantError, workflows
from edgeplant.data.load import load_dataset
from edgeplant.store.recipe import resolve_recipe

pytestmark = pytest.mark.long


def test_a_segmenter_learns_from_its_own_pixels_in_other_light(trained, outlined, tmp_path):
    dim, run = shutil.copytree(outlined, tmp_path / "dim"), trained("segment")
    for sample in load_dataset(resolve_recipe(dim).data).samples:
        cv2.imwrite(str(sample.path), (cv2.imread(str(sample.path)) * 0.3 + 20).astype(np.uint8))
    settings = {"adapt.epochs": 2, "external.test": str(dim), "adapt.augment_preset": "field"}
    adapted = workflows.adapt(run.folder, dim, tmp_path / "out", settings)
    assert adapted.provenance["adaptation"]["epochs"] == 2
    assert adapted.provenance["adaptation"]["target_photos"] == run.provenance["photos"]["train"]  # and no mask
    assert adapted.external_test.metrics["miou"] > workflows.evaluate(run.folder, dim).score.metrics["miou"] + 0.1
    with pytest.raises(EdgeplantError, match="Adapt each model alone"):
        workflows.adapt(trained("lesion-vote").folder, dim, tmp_path / "other")
