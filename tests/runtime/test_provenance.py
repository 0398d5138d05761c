"""The typed views of stored JSON objects."""

import json
from dataclasses import replace

from edgeplant.runtime.gate import Gate
from edgeplant.runtime.manifest import TRAINED_ON, Manifest
from edgeplant.runtime.provenance import ExportInfo, RunInfo
from edgeplant.runtime.trained_on import TrainedOn

ADAPTATION = {"method": "bn", "target_photos": 40, "after_epoch": 3, "epochs": 0, "stopped": None}
GATE = {
    "passed": False,
    "metric": "accuracy",
    "images": 100,
    "fp32": 0.9,
    "exported": 0.87,
    "drop_points": 3.0,
    "max_drop_points": 1.0,
    "agreement": 0.95,
    "worst_class": None,
    "worst_class_drop_points": 0.0,
}


def manifest_with(gate):
    return Manifest("classify", ("a", "b"), models=(None,), photo_size_wh=(64, 64), hashes={}, gate=gate)


def test_keys_of_a_newer_release_survive_a_rewrite_at_every_depth():
    stored = {"new": [1], "run": {"dataset": "ab", "newer": None, "adaptation": {**ADAPTATION, "newest": 0}}}
    info = ExportInfo.from_dict(stored)
    assert info.adaptation.after_epoch == 3
    assert info.to_dict() == stored
    assert replace(info, calibrated_on_target=0).to_dict() == {**stored, "calibrated_on_target": 0}


def test_an_empty_provenance_reads_as_defaults():
    info = ExportInfo.from_dict({})
    assert (info.stand_in, info.adaptation, info.confidence, info.model_name) == (None, None, None, "")
    assert info.split_settings == {}
    assert info.to_dict() == {}


def test_an_exported_bundle_states_its_empty_values_and_a_composed_one_has_no_calibration():
    exported = ExportInfo(edgeplant="1", parameters=5, flops=7)
    shared = {"edgeplant": "1", "stand_in": None, "parameters": 5, "flops": 7}
    assert exported.to_dict() == {**shared, "calibration": None, "float_layers": []}
    parts = {"finder": {"task": "segment"}, "classifier": {"task": "classify"}, "flops_per_lesion": 2}
    assert replace(exported, **parts).to_dict() == {**shared, **parts}


def test_a_run_that_skipped_nothing_says_so_and_a_bundles_copy_leaves_the_list_out():
    info = RunInfo(dataset="ab", own_split=False, skipped=[])
    assert info.to_dict() == {"dataset": "ab", "own_split": False, "skipped": []}
    assert "skipped" not in replace(info, skipped=None).to_dict()


def test_a_gate_from_before_small_objects_reads_and_is_written_whole():
    gate = Gate.from_dict(GATE)
    assert gate.excess_points == 2.0
    assert gate.to_dict() == {**GATE, "small_objects": None, "small_recall_fp32": None, "small_recall": None}


def test_a_composed_bundle_passes_or_fails_without_a_comparison_of_its_own():
    assert manifest_with(GATE).gate_passed is False
    assert manifest_with(GATE).gate_result == Gate.from_dict(GATE)
    assert manifest_with({"passed": True}).gate_passed is True
    assert manifest_with({"passed": True}).gate_result is None
    assert manifest_with(None).gate_passed is None
    assert manifest_with(None).gate_result is None


def test_trained_on_reads_an_old_file_and_keeps_a_newer_ones_keys(tmp_path):
    path = tmp_path / TRAINED_ON
    path.write_text(json.dumps({"format_version": 1, "digests": ["b", "a"], "new": 1}))
    known = TrainedOn.read(tmp_path)
    assert (known.digests, known.from_elsewhere, known.field_val) == ({"a", "b"}, frozenset(), None)
    known.save(tmp_path)
    written = {"format_version": 1, "digests": ["a", "b"], "from_elsewhere": [], "new": 1}
    assert json.loads(path.read_text()) == written
    replace(known, field_val=frozenset()).save(tmp_path)
    assert json.loads(path.read_text()) == {**written, "field_val": []}
