import json
import shutil

import cv2
import numpy as np
import pytest

import edgeplant
from edgeplant.runtime.agent.timing import TimingPlan, measure
from edgeplant.runtime.benchmark import warnings_for
from edgeplant.runtime.child import Child
from tests.support.base_install import base_install


def test_predict_gives_a_line_for_each_photo_and_goes_on_past_a_bad_one(cli, bundle_of, leaves, tmp_path):
    photos = tmp_path / "photos"
    photos.mkdir()
    (photos / "a.jpg").write_text("not a photo")
    good = [shutil.copy(next(leaves.glob("test/rust/*")), photos / name) for name in ("b.JPG", "b.jpeg", "é.jpg")]
    result = cli("predict", bundle_of(), photos, tmp_path / "none.jpg", "--json", "--overlays", tmp_path / "o", code=1)
    first, *lines, last = map(json.loads, result.stdout.splitlines())
    assert first.keys() == last.keys() == {"image", "error"}
    assert lines == [edgeplant.load(bundle_of()).predict(photo).to_dict() for photo in good]
    assert sorted(path.name for path in (tmp_path / "o").iterdir()) == ["b-2.jpg", "b.jpg", "é.jpg"]
    assert "2 of 5 photos" in result.stderr


def test_predict_needs_no_extra_and_little_memory(bundle_of, tmp_path):
    photo = cv2.resize(np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8), (4000, 3000))
    cv2.imwrite(str(tmp_path / "12mp.jpg"), photo)
    done = base_install("predict", bundle_of(), tmp_path / "12mp.jpg", tmp_path / "12mp.jpg")
    assert done.returncode == 0, done.stderr
    assert int(done.stderr.split()[-1]) < 250e6


def test_a_missing_extra_gives_its_pip_line(bundle_of, leaves, tmp_path):
    for arguments, extra in (
        (["predict", bundle_of("openvino"), leaves], "openvino"),
        (["train", leaves, "--out", tmp_path / "run"], "train"),
        (["data", "inspect", leaves], "train"),
    ):
        done = base_install(*arguments)
        assert done.returncode == 1
        assert f'pip install "edgeplant[{extra}]"' in done.stderr
        assert "Traceback" not in done.stderr


def test_a_run_is_not_a_bundle(cli, run, leaves):
    assert "edgeplant export" in cli("predict", run.folder, leaves, code=1).stderr


def test_profile_measures_in_a_fresh_process(cli, bundle_of):
    profile = json.loads(cli("profile", bundle_of(), "--duration", "0.3s", "--threads", 1, "--json").stdout)
    whole, engine = profile["latency_ms"], profile["engine_ms"]
    assert 0 < engine["p50"] < whole["p50"] <= whole["p90"] <= whole["p99"]
    assert profile["size_bytes"] == (bundle_of() / "model.onnx").stat().st_size
    assert 30e6 < profile["peak_rss_bytes"] < 200e6  # this process, with torch, is several times that
    assert (profile["device"]["threads"], profile["frame_wh"]) == (1, [128, 128])


def test_several_bundles_take_turns(cli, bundle_of, monkeypatch):
    ask, turns = Child.ask, []

    def recording(child, request, *others):
        if "seconds" in request:
            turns.append(child)
        return ask(child, request, *others)

    monkeypatch.setattr(Child, "ask", recording)
    summaries = measure([bundle_of(), bundle_of("openvino")], TimingPlan(0.75, frame_wh=(64, 48)), lambda _: None)
    assert [(each["engine"], each["frame_wh"]) for each in summaries] == [
        ("onnxruntime", [64, 48]),
        ("openvino", [64, 48]),
    ]
    assert [turns.index(child) for child in turns] == [0, 1, 1, 0, 0, 1]
    assert "whole call" in cli("profile", bundle_of(), "--duration", "0.1s").stdout


@pytest.mark.parametrize(
    ("times", "others", "expected"),
    [(np.ones(300), 0.05, []), (np.ones(300), 0.5, ["busy"]), (np.linspace(1, 1.3, 300), 0, ["drifted"])],
)
def test_a_busy_machine_and_drift_are_warned_of(times, others, expected):
    warnings = " ".join(warnings_for(times, others))
    assert [word for word in ("busy", "drifted") if word in warnings] == expected
