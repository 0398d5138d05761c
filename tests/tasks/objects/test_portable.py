import json

import pytest

from edgeplant import EdgeplantError, workflows

pytestmark = pytest.mark.long


def test_a_detectors_portable_model_gives_the_bundles_boxes(run_of, tmp_path):
    manifest = workflows.export(run_of("detect").folder, tmp_path, {"export.precision": "fp32"}, portable=True)
    assert manifest.provenance["portable"]["similarity"] > 0.99
    expected = json.loads((tmp_path / "reference.json").read_text())
    assert expected["result"]["boxes"]
    for ours, theirs in zip(expected["portable"]["boxes"], expected["result"]["boxes"], strict=True):
        assert ours["label"] == theirs["label"]
        assert ours["xyxy"] == pytest.approx(theirs["xyxy"], abs=0.5)


def test_instances_are_refused_before_anything_is_written(run_of, tmp_path):
    with pytest.raises(EdgeplantError, match="--portable is not for masks of instances"):
        workflows.export(run_of("instances").folder, tmp_path / "bundle", portable=True)
    assert not list(tmp_path.iterdir())
