import subprocess
import sys
from pathlib import Path

import pytest

import edgeplant
from edgeplant import EdgeplantError, workflows
from edgeplant.data.load import load_dataset
from edgeplant.devices.local import LocalLink
from edgeplant.pipeline.data import read_for_training
from edgeplant.pipeline.evaluator import score_staged
from edgeplant.pipeline.export import writer
from edgeplant.pipeline.export.confidence import fit_confidence
from edgeplant.pipeline.export.staged import copy_bundle
from edgeplant.pipeline.factory import pipeline_for
from edgeplant.runtime.manifest import Manifest, read_manifest
from edgeplant.store.confidence_settings import ConfidenceSettings

FP32 = {"export.precision": "fp32"}


@pytest.fixture
def saved_in(monkeypatch):
    """The folders in which a manifest is saved, in order."""
    folders = []
    save = Manifest.save

    def recording(manifest, folder):
        folders.append(folder)
        save(manifest, folder)

    monkeypatch.setattr(Manifest, "save", recording)
    return folders


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_export_saves_its_manifest_once(run, tmp_path, saved_in):
    manifest = workflows.export(run.folder, tmp_path / "bundle", {"confidence.max_error": 0.2})
    assert len(saved_in) == 1
    assert manifest.gate_result and manifest.export_info.confidence and "val" in manifest.scores
    assert manifest == read_manifest(tmp_path / "bundle")


def test_a_device_checks_a_scratch_copy_and_its_result_goes_into_the_one_manifest(run, tmp_path, saved_in):
    manifest = workflows.export(run.folder, tmp_path / "bundle", FP32, device="local")
    assert [folder.parent == tmp_path for folder in saved_in] == [False, True]
    assert not saved_in[0].exists()
    assert manifest.export_info.on_device.latency_ms["p50"] > 0


@pytest.mark.parametrize(
    ("error", "message"), [(EdgeplantError("It differs."), "is written, but failed on"), (KeyboardInterrupt(), None)]
)
def test_a_bundle_is_written_though_its_check_on_the_device_fails(run, tmp_path, monkeypatch, error, message):
    def failing(*_):
        raise error

    monkeypatch.setattr(LocalLink, "measure", failing)
    with pytest.raises(type(error), match=message):
        workflows.export(run.folder, tmp_path / "bundle", FP32, device="local")
    manifest = edgeplant.load(tmp_path / "bundle").manifest
    assert manifest.gate_passed and manifest.export_info.on_device is None


def test_a_runs_bundles_share_one_onnx_file_until_a_draft_replaces_it(run, tmp_path, monkeypatch):
    exported = []
    export_onnx = writer.export_onnx
    monkeypatch.setattr(writer, "export_onnx", lambda *given: exported.append(given[1]) or export_onnx(*given))
    exporter = pipeline_for(*read_for_training(run.recipe), tmp_path).exporter
    recipe = run.recipe.changed(FP32)
    first = exporter.export(run, recipe, tmp_path / "fp32")
    exporter.export(run, run.recipe, tmp_path / "int8")
    assert len(exported) == 1
    exporter.draft(recipe, tmp_path / "draft")
    assert exporter.export(run, recipe, tmp_path / "again").manifest.scores == first.manifest.scores
    assert len(exported) == 3


def test_a_copy_takes_a_confidence_fit_and_a_score_and_leaves_its_source_alone(run, bundle_of, tmp_path, saved_in):
    source = bundle_of()
    before = contents(source)
    saved_in.clear()
    dataset = load_dataset(run.recipe.data)
    bundle = fit_confidence(copy_bundle(source, tmp_path / "best"), ConfidenceSettings(max_error=0.2), dataset, None)
    bundle.with_score("test", score_staged(bundle, dataset, "test").score).save()
    assert saved_in == [tmp_path / "best"] and contents(source) == before

    manifest = read_manifest(tmp_path / "best")
    postprocess = manifest.models[0].postprocess
    assert postprocess.unsure_below is not None
    assert postprocess.temperature == read_manifest(source).models[0].postprocess.temperature  # no fit on top of a fit
    assert manifest.scores["test"]["metrics"] == workflows.evaluate(tmp_path / "best", dataset.root).score.metrics


def test_what_a_search_calls_in_its_main_process_needs_no_torch():
    modules = ["data", "external", "teacher", "protocols", "evaluator", "export.confidence", "export.device_target"]
    imports = "; ".join(f"import edgeplant.pipeline.{name}" for name in modules)
    code = f"import sys; {imports}; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(edgeplant.__file__).parents[1])
