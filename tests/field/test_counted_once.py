"""Copies, second runs, other bundles and restarts."""

import csv
import shutil
import sqlite3
import threading
from contextlib import closing

import numpy as np
import pytest

from edgeplant import EdgeplantError, field
from edgeplant.field.frames import Fault
from edgeplant.field.judging import Judge
from edgeplant.field.loop import Loop
from edgeplant.field.settings import Settings
from edgeplant.field.sources.stamps import path_stamp
from edgeplant.field.state import State
from tests.support.scenes import held, rows, write_video
from tests.support.scripted import by_tint, driven, one_by_one, photos_in, row_of_plants, spotting, tinted


def findings(log, **asked):
    return {name: row["findings"] for name, row in field.write_report(log, **asked)["diseases"].items()}


@pytest.fixture
def video(tmp_path):
    leaves = [tinted(label, seed) for seed, label in enumerate(["rust", "healthy", "rust"])]
    return write_video(tmp_path / "row.avi", (frame for each in leaves for frame in held(each, 20)))


def test_photos_are_known_under_any_name(model, tmp_path):
    photos, log = photos_in(tmp_path / "card", ["rust", "healthy"]), tmp_path / "log"
    shutil.copyfile(photos / "000.jpg", photos / "000 (copy).jpg")
    for name in ("empty.jpg", "empty too.jpg"):
        (photos / name).touch()
    assert field.run(model, photos, log)["frames"] == 4
    shutil.copytree(photos, tmp_path / "card1", copy_function=shutil.copyfile)
    (tmp_path / "card1" / "001.jpg").rename(tmp_path / "card1" / "renamed.jpg")
    assert field.run(model, tmp_path / "card1", log)["frames"] == 0
    assert findings(log) == {"rust": 1}


def test_a_video_is_known_under_any_name(model, video, tmp_path):
    assert field.run(model, video, tmp_path / "log")["frames"] == 60
    assert field.run(model, shutil.copyfile(video, tmp_path / "copy.avi"), tmp_path / "log")["frames"] == 0
    assert findings(tmp_path / "log") == {"rust": 2}
    assert field.write_report(tmp_path / "log")["notices"] == []


@pytest.mark.parametrize("kind", ["photos", "video"])
def test_two_bundles_answers_on_the_same_frames_are_not_pooled(model, video, tmp_path, kind):
    source = video if kind == "video" else photos_in(tmp_path / "photos", ["rust", "healthy", "rust"])
    log = tmp_path / "log"
    field.run(model, source, log)
    field.run(by_tint(tmp_path / "other", rust_is="mildew"), source, log)
    summary = field.write_report(log)
    assert findings(log) == {"mildew": 2} and summary["diseases"]["mildew"]["incidence"] == 2 / 3
    assert "Left out: 3 observations" in summary["notices"][0]
    assert len(list(csv.DictReader((log / "observations.csv").open()))) == 3
    assert (
        findings(log, bundle=model.folder)
        == findings(log, bundle=rows(log, "sessions")[0]["bundle"][:8])
        == {"rust": 2}
    )
    with pytest.raises(EdgeplantError, match="not one of the log's bundles"):
        field.write_report(log, bundle="nothing")


def test_what_the_first_release_knew_by_its_path_is_still_known(model, video, tmp_path):
    photos, log = photos_in(tmp_path / "photos", ["rust"]), tmp_path / "log"
    field.run(model, photos, log)
    field.run(model, video, log)
    with closing(sqlite3.connect(log / "field.sqlite")) as connection, connection:
        connection.execute("UPDATE frames SET stamp = ? WHERE stamp NOTNULL", [path_stamp(photos / "000.jpg")])
        query = "UPDATE sessions SET settings = json_set(settings, '$.video', ?) WHERE source LIKE '%.avi'"
        connection.execute(query, [path_stamp(video)])
    assert [field.run(model, source, log)["frames"] for source in (photos, video)] == [0, 0]
    field.run(model, shutil.copytree(photos, tmp_path / "elsewhere"), log)
    assert findings(log) == {"rust": 3}


@pytest.mark.parametrize("follows_boxes", [False, True])
def test_a_video_that_is_stopped_again_and_again_gives_what_one_run_gives(model, video, tmp_path, follows_boxes):
    if follows_boxes:
        rng = np.random.default_rng(0)
        model = spotting(rng).stored_in(tmp_path / "detector")
        video = write_video(tmp_path / "spots.avi", driven(row_of_plants(rng, spots=5, length=1100), 12))
    field.run(model, video, tmp_path / "whole")
    predict = model.predict_frame
    calls = []

    def predict_and_stop(bgr):
        calls.append(None)
        if len(calls) % 13 == 0:
            stop.set()
        return predict(bgr)

    model.predict_frame = predict_and_stop
    heard = []
    while field.run(model, video, tmp_path / "parts", heard.append, stop := threading.Event())["state"] == "stopped":
        pass
    whole, parts = (rows(tmp_path / name, "observations") for name in ("whole", "parts"))
    assert [row["label"] for row in parts] == [row["label"] for row in whole] == [each.label for each in heard]
    assert [row["frames"] for row in parts] == pytest.approx([row["frames"] for row in whole], abs=2)
    assert np.diff([row["time"] for row in rows(tmp_path / "parts", "frames")]) == pytest.approx(1 / 30, abs=1e-3)


def test_a_leaf_that_is_still_in_view_after_a_restart_is_the_same_leaf(model, tmp_path):
    def announced(seed):
        heard = []
        field.run(model, one_by_one(model, held(tinted("rust", seed), 6)), tmp_path / "log", heard.append, live=True)
        return len(heard)

    assert [announced(seed) for seed in (0, 0, 1)] == [1, 0, 1]
    assert [row["frames"] for row in rows(tmp_path / "log", "observations")] == [12, 6]


def test_so_is_one_that_is_still_in_view_after_an_outage(model):
    heard = []
    loop = Loop(model, Judge(model.classes, (), 0.5), Settings(), session=1, state=State(""), listeners=[heard.append])
    for seed in (0, 0, 1):
        for pixels in held(tinted("rust", seed), 6):
            loop.process(field.Frame(pixels))
        loop.note_fault(Fault("it has fallen silent"))
    assert [each.frame for each in heard if each.status == "finding"] == [3, 15]
