"""A network trained with train.qat=by-channel relies on one engine's clipping, and is exported only with that."""

import re
import shlex

import pytest

from edgeplant import EdgeplantError, workflows
from edgeplant.compress import techniques
from edgeplant.runtime.manifest import read_manifest
from edgeplant.store.recipe import Recipe

SUITED = {"export.engine": "openvino", "export.precision": "int8", "export.calibration.method": "average"}


@pytest.mark.parametrize(
    "change",
    [
        {"export.engine": "onnxruntime"},
        {"export.engine": "tensorrt"},
        {"export.calibration.method": None},
        {"export.calibration.method": "percentile"},
        {"export.precision": "fp32", "export.calibration.method": None},
    ],
)
def test_any_other_export_is_refused_but_only_by_channel(change):
    techniques.check_export(Recipe().changed({"train.qat": "by-channel", **SUITED}))
    techniques.check_export(Recipe().changed({"train.qat": True, **SUITED, **change}))
    with pytest.raises(EdgeplantError, match="by-channel"):
        techniques.check_export(Recipe().changed({"train.qat": "by-channel", **SUITED, **change}))


def test_a_preset_that_averages_is_enough(tmp_path):
    preset = tmp_path / "own.yaml"
    preset.write_text(
        "{engine: openvino, method: average, samples: 8, per_channel: true, symmetric: true, bias_correction: none,"
        " reduce_range: true}"
    )
    settings = {"train.qat": "by-channel", "export.engine": "openvino", "export.calibration.preset": str(preset)}
    techniques.check_export(Recipe().changed(settings))


def test_it_trains_with_the_default_export_and_the_refusals_remedy_works(run, leaves, tmp_path, cli, caplog):
    settings = {"train.init": run.folder, "train.qat": "by-channel", "train.epochs": 1, "train.lr": 1e-4}
    trained = workflows.train(leaves, tmp_path / "run", settings)
    assert "--engine openvino" in caplog.text
    bundle = tmp_path / "bundle"
    refusal = cli("export", trained.folder, "--out", bundle, code=1).stderr
    assert not bundle.exists()
    remedy = re.search(r"--engine .*\w", refusal)[0]
    cli("export", trained.folder, "--out", bundle, "--max-drop", 100, *shlex.split(remedy))
    manifest = read_manifest(bundle)
    assert manifest.models[0].engine == "openvino"
    assert manifest.provenance["calibration"]["method"] == "average"
