"""What `predict` writes: tables and videos. And workflows that take what others return."""

import json
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest

import edgeplant
from edgeplant import EdgeplantError, workflows
from edgeplant.field.videos import predict_video
from tests.support.base_install import base_install
from tests.support.scripted import driven, row_of_plants, spotting


def write_video(path, frames):
    frames = list(frames)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame)
    writer.release()
    return path


@pytest.fixture
def clip(leaves, tmp_path):
    """Eight frames of a leaf, and two with the lens covered."""
    leaf = cv2.imread(str(min(leaves.glob("test/rust/*"))))
    return write_video(tmp_path / "clip.avi", [leaf] * 8 + [np.zeros_like(leaf)] * 2)


def test_the_table_has_a_row_for_every_photo_even_a_bad_one(cli, bundle_of, leaves, tmp_path):
    photos = shutil.copytree(leaves / "test/rust", tmp_path / "photos")
    cv2.imwrite(str(photos / "black.png"), np.zeros((64, 64, 3), np.uint8))
    (photos / "broken.jpg").write_text("not a photo")
    printed = cli("predict", bundle_of(), photos, "--csv", tmp_path / "new/results.csv", code=1).stdout
    assert "black.png: unusable: dark\n" in printed
    table = pd.read_csv(tmp_path / "new/results.csv")
    assert (table["label"][0], table["flaw"][0], table["confidence"].count()) == ("unusable", "dark", 10)
    assert "not a JPEG" in table["error"][1]
    expected = list(edgeplant.load(bundle_of()).predict_each(photos))[2:]
    assert table["label"][2:].tolist() == [result.label for result in expected]
    assert table["confidence"][2:].tolist() == pytest.approx([result.confidence for result in expected], abs=1e-6)


def test_the_base_install_annotates_and_tabulates_a_video(bundle_of, clip, tmp_path):
    done = base_install(
        "predict", bundle_of(), clip, "--video", tmp_path / "out.mp4", "--csv", tmp_path / "out.csv", "--json"
    )
    assert done.returncode == 0, done.stderr
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(line["frame"], line["seconds"]) for line in lines] == [(n + 1, n / 10) for n in range(10)]
    assert pd.read_csv(tmp_path / "out.csv")["label"].tolist() == ["rust"] * 8 + ["unusable"] * 2
    video = cv2.VideoCapture(str(tmp_path / "out.mp4"))
    assert (video.get(cv2.CAP_PROP_FRAME_COUNT), video.get(cv2.CAP_PROP_FPS)) == (10, 10)


def test_a_videos_objects_keep_their_numbers_and_are_counted_once(tmp_path, caplog):
    rng = np.random.default_rng(0)
    path = write_video(tmp_path / "row.avi", driven(row_of_plants(rng, spots=3, length=720), step=16))
    with caplog.at_level("INFO", "edgeplant"):
        results = list(predict_video(spotting(rng), path, None))
    assert "each once: rust 3." in caplog.text
    boxes = edgeplant.to_dataframe(results, boxes=True)
    heights = boxes.groupby("track")["top"]  # each spot lies at a height of its own
    assert len(heights) == 3 and (heights.max() - heights.min()).max() <= 2
    printed = [box["track"] for result in results for box in result.to_dict()["boxes"] if "track" in box]
    assert printed == boxes["track"].dropna().tolist()


def test_the_check_can_be_turned_off_for_photos_and_videos(cli, bundle_of, clip, tmp_path):
    cv2.imwrite(str(tmp_path / "black.png"), np.zeros((64, 64, 3), np.uint8))
    arguments = "predict", bundle_of(), tmp_path / "black.png", clip
    assert cli(*arguments).stdout.count("unusable: dark") == 3
    assert "dark" not in cli(*arguments, "--no-check-quality").stdout


def test_photos_and_videos_keep_their_order_past_a_damaged_one(bundle_of, clip, leaves, tmp_path):
    photo = min(leaves.glob("test/rust/*"))
    (tmp_path / "cut.mp4").write_text("no video")
    table = edgeplant.to_dataframe(workflows.predict(bundle_of(), [photo, tmp_path / "cut.mp4", clip, photo]))
    assert table["image"].tolist() == list(map(str, [photo, tmp_path / "cut.mp4", *[clip] * 10, photo]))
    assert table["error"].notna().tolist() == [False, True] + [False] * 11


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("clip.avi --overlays out", "are for photos"),
        ("clip.avi clip.avi --video out.mp4", "one video"),
        ("leaf.jpg --video out.mp4", "one video"),
        ("clip.avi --video out.avi", ".mp4 or .webm"),
        ("clip.avi --csv mine.csv", "exists"),
        ("--csv leaf.jpg clip.avi", "name of a table"),
        ("clip.avi --iou 0.5", "for a YOLO"),
    ],
)
def test_what_does_not_apply_is_refused_before_any_work(arguments, message, cli, bundle_of, clip, monkeypatch):
    monkeypatch.chdir(clip.parent)
    clip.with_name("mine.csv").write_text("a user's")
    result = cli("predict", bundle_of(), *arguments.split(), code=1)
    assert message in result.stderr and not result.stdout
    assert sorted(path.name for path in clip.parent.iterdir()) == ["clip.avi", "mine.csv"]


def test_workflows_take_what_others_return_and_replace_their_own_output(run, bundle_of, leaves, tmp_path):
    out = shutil.copytree(bundle_of(), tmp_path / "bundle")
    with pytest.raises(EdgeplantError, match="not empty"):
        workflows.export(run, out)
    bundle = workflows.export(run, out, {"export.precision": "fp32"}, overwrite=True)
    model = edgeplant.load(bundle)
    assert (model.folder, model.manifest.precision) == (out, "fp32")

    outputs = {"overlays": tmp_path / "marked", "csv": tmp_path / "results.csv"}
    workflows.predict(bundle, str(leaves / "test/rust"), **outputs, overwrite=True)
    (result,) = workflows.predict(model, str(min(leaves.glob("test/mildew/*"))), **outputs, overwrite=True)
    assert len(list(outputs["overlays"].glob("*.jpg"))) == len(pd.read_csv(outputs["csv"])) == 1

    evaluation = workflows.evaluate(bundle, leaves)
    answers = evaluation.to_dataframe()
    assert (answers["true"] == answers["predicted"]).mean() == evaluation.score.metrics["accuracy"]
    (profile,) = workflows.profile(bundle, seconds=0.1)
    assert run.recipe.changed({"train.init": run}).train.init == run.folder
    for each in (run, bundle, model, evaluation, evaluation.score, profile):
        assert len(repr(each)) < 100 + len(str(tmp_path))
    assert len(repr(result)) < 40 + len(result.image)
