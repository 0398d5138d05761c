"""Released bundles give the answers that they gave then."""

import json
import subprocess
import sys

import pytest

import edgeplant
from edgeplant import workflows
from edgeplant.runtime.manifest import read_manifest
from tests.support.released import as_json, changed_values, for_each, read_json, read_json_lines, release_of

MANIFESTS = ("*/manifest.json", "study/best/manifest.json")
# INT8 kernels round differently from one CPU to the next.
TOLERANCE = {"rel": 0.05, "abs": 0.002}
BOX_TOLERANCE_PX = 3


def bundle_that_gave(answers):
    release = release_of(answers)
    return release / "study" / "best" if answers.stem == "best" else release / answers.stem


def is_close(stored, present):
    """Whether an answer holds all that a stored one does, with its numbers within the tolerance."""
    if isinstance(stored, dict):
        return all(key in present and is_close_under(key, value, present[key]) for key, value in stored.items())
    if isinstance(stored, int | float) and not isinstance(stored, bool):
        return present == pytest.approx(stored, **TOLERANCE)
    return stored == present


def is_close_under(key, stored, present):
    if key == "boxes":  # only the first few are stored, and near ties may change places
        return all(any(is_close(box, other) for other in present) for box in stored)
    if key == "xyxy":
        return present == pytest.approx(stored, abs=BOX_TOLERANCE_PX)
    return is_close(stored, present)


@for_each("answers", "answers/*.jsonl")
def test_a_bundle_gives_its_stored_answers(answers, cli, monkeypatch):
    monkeypatch.chdir(release_of(answers))
    bundle = bundle_that_gave(answers)
    stored = read_json_lines(answers)
    printed = cli("predict", bundle, *(answer["image"] for answer in stored), "--json").stdout.splitlines()
    loaded = edgeplant.load(bundle)
    for answer, line in zip(stored, printed, strict=True):
        assert is_close(answer, json.loads(line)), f"stored {answer}, and now {line}"
        returned = {"image": answer["image"], **as_json(loaded.predict(answer["image"]).to_dict())}
        assert is_close(answer, returned), f"stored {answer}, and now {returned}"


@for_each("path", "classify-*/manifest.json")
def test_a_classifier_scores_as_it_did_and_tensorrts_through_its_stand_in(path):
    stored = read_json(path)["scores"]["val"]
    evaluation = workflows.evaluate(path.parent, release_of(path) / "synthetic-leaves", split="val")
    assert evaluation.score.images == stored["images"]
    assert evaluation.score.metrics["accuracy"] == pytest.approx(stored["metrics"]["accuracy"], abs=0.02)
    assert evaluation.trained_on == 0


@for_each("path", *MANIFESTS)
def test_a_manifest_opens_whole_and_its_dicts_stay_plain(path, tmp_path):
    stored = read_json(path)
    manifest = read_manifest(path.parent)
    assert manifest.gate["passed"] is True
    assert manifest.provenance["recipe"]["model"]["name"] == manifest.export_info.model_name
    assert as_json(manifest.gate) == stored["gate"]
    assert as_json(manifest.provenance) == stored["provenance"]
    assert as_json(manifest.scores) == stored["scores"]
    manifest.save(tmp_path)
    assert changed_values(stored, read_json(tmp_path / path.name)) in ([], ["models"])
    for before, after in zip(stored["models"], read_json(tmp_path / path.name)["models"], strict=True):
        assert changed_values(before, after) == []


@for_each("path", *MANIFESTS)
def test_the_typed_views_of_a_manifest_lose_nothing(path):
    manifest = read_manifest(path.parent)
    assert manifest.export_info.to_dict() == manifest.provenance
    assert manifest.export_info.unknown == {}
    assert manifest.gate_passed is True
    if manifest.gate_result is not None:
        assert manifest.gate_result.to_dict() == manifest.gate


@for_each("release")
def test_the_runtime_run_by_hand_checks_a_bundle_against_its_reference_outputs(release):
    command = [sys.executable, "-m", "edgeplant.runtime", release / "vote", "--duration", "0.1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert "answer_difference" in done.stdout


@for_each("release")
def test_released_bundles_compose_into_the_released_vote(release, tmp_path):
    stored = read_json(release / "vote" / "manifest.json")
    manifest = workflows.compose(release / "segment", release / "study" / "best", tmp_path / "vote")
    assert manifest.gate == stored["gate"]
    assert set(manifest.provenance) >= set(stored["provenance"])
    for key in ("recipe", "layers_by_precision", "stand_in", "parameters", "flops", "flops_per_lesion"):
        assert as_json(manifest.provenance[key]) == stored["provenance"][key]
    assert read_json(tmp_path / "vote" / "trained_on.json") == read_json(release / "vote" / "trained_on.json")
