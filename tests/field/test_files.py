"""The loop on files and iterators, its log, and the report."""

import csv
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import cv2
import numpy as np
import pytest

import edgeplant
from edgeplant import EdgeplantError, field
from edgeplant.field import snapshots
from tests.support import servers
from tests.support.base_install import BASE_INSTALL, base_install
from tests.support.geotags import NOON, gpx, photo_with
from tests.support.scenes import TRUSTING, held, leaf, rows, until, write_video


@pytest.fixture
def video(tmp_path):
    dark = [leaf("rust") // 9] * 40
    return write_video(tmp_path / "row.avi", [*held(leaf("rust"), 30), *dark, *held(leaf("healthy"), 30)])


def test_a_video_on_a_track_gives_every_frame_and_a_report(bundle_of, video, tmp_path):
    (track := tmp_path / "walk.GPX").write_text(gpx([("00:00", 50, 8), ("00:04", 50.00004, 8)]))
    out, place = tmp_path / "log", ["--gps", track, "--start", "2026-05-04T14:00:00+02:00"]
    done = base_install("field", "run", bundle_of(), "--source", video, "--out", out, *place, *TRUSTING)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(line["status"], line["label"]) for line in lines] == [
        *(("finding", "rust"), ("unusable", None), ("healthy", "healthy"))
    ], done.stderr
    assert lines[0]["time"] == "2026-05-04T12:00:00.066Z"
    frames = rows(out, "frames")
    assert [frame["time"] for frame in frames] == pytest.approx(NOON + np.arange(100) / 30, abs=1e-3)
    assert [frame["latitude"] for frame in frames] == pytest.approx(50 + np.arange(100) / 30 * 1e-5, abs=1e-8)
    assert [row["frames"] for row in rows(out, "observations")] == [30, 40, 30]

    summary = json.loads(base_install("field", "report", out, "--json").stdout)
    assert summary["diseases"]["rust"]["incidence"] == summary["diseases"]["rust"]["share_of_frames"] == 0.5
    assert [(gap["kind"], gap["reason"]) for gap in summary["gaps"]] == [("unusable", "dark")]
    points = json.loads((out / "observations.geojson").read_text())["features"]
    assert [point["geometry"]["coordinates"] for point in points] == [[8, line["latitude"]] for line in lines]
    assert cv2.imread(str(out / points[0]["properties"]["snapshot"])) is not None
    page = servers.screenshot((out / "report.html").as_uri(), tmp_path / "report.png")
    assert page.count("<svg") == 2 and page.count("<figure>") == 1 and "://" not in page


def test_each_photo_is_an_observation_and_no_restart_counts_it_twice(cli, bundle_of, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for name, pixels in zip(("=1+1.jpg", os.fsdecode(b"caf\xe9.jpg")), held(leaf("rust"), 2), strict=True):
        photo_with(photos / name, pixels)
    (photos / "<b>.jpg").write_text("no photo")
    run = ["field", "run", bundle_of(), "--source", photos, "--out", out := tmp_path / "log", *TRUSTING]
    assert [json.loads(line)["status"] for line in cli(*run).stdout.splitlines()] == ["unusable", "finding", "finding"]
    cv2.imwrite(str(photos / "new.png"), leaf("healthy"))
    again = cli(*run)
    assert json.loads(again.stdout)["photo"] == "new.png" and "3 photos are in the log" in again.stderr
    cli("field", "report", out)
    table = {row["photo"]: row for row in csv.DictReader((out / "observations.csv").read_text().splitlines())}
    assert len(table) == 4 and table["'=1+1.jpg"]["latitude"] == "-20.6"
    assert table["'=1+1.jpg"]["time"] == "2026-05-04T12:00:00.000Z"
    assert len(json.loads((out / "observations.geojson").read_text())["features"]) == 2
    assert "&lt;b&gt;.jpg" in (out / "report.html").read_text()


def test_a_video_that_was_stopped_goes_on_from_there(bundle_of, video, tmp_path):
    stop, asked = threading.Event(), {"out": tmp_path / "log", "start": 0.0}
    assert field.run(bundle_of(), video, callback=lambda _: stop.set(), stop=stop, **asked)["frames"] < 100
    field.run(bundle_of(), video, **asked)
    assert [frame["time"] for frame in rows(tmp_path / "log", "frames")] == pytest.approx(np.arange(100) / 30)


def test_a_watched_photo_is_read_once_it_is_whole(bundle_of, tmp_path):
    heard, stop, jpeg = [], threading.Event(), cv2.imencode(".jpg", leaf("rust"))[1].tobytes()
    arguments = {"callback": heard.append, "stop": stop, "watch": True, "duration": 30}
    (loop := threading.Thread(target=field.run, args=(bundle_of(), tmp_path), kwargs=arguments)).start()
    with (tmp_path / "a.jpg").open("wb", buffering=0) as file:
        file.write(jpeg[: len(jpeg) // 2])
        time.sleep(1.2)
        file.write(jpeg[len(jpeg) // 2 :])
    until(lambda: heard)
    stop.set()
    loop.join()
    assert [(each.photo, each.label) for each in heard] == [("a.jpg", "rust")]


def test_a_live_iterator_gives_its_newest_frame_and_any_other_every_frame(bundle_of, tmp_path):
    def camera(buffer=np.empty((128, 128, 3), np.uint8)):  # noqa: B008
        for index, frame in enumerate(held(leaf("rust"), 60)):
            time.sleep(0.005)
            buffer[:] = frame if index < 59 else 0
            yield field.Frame(buffer, index)

    model = edgeplant.load(bundle_of())
    for live in (False, True):
        field.run(model, camera(), out := tmp_path / str(live), live=live, max_fps=10 if live else 100)
        frames = rows(out, "frames")
        assert len(frames) < 30 if live else len(frames) == 60
        assert [frame["time"] for frame in frames if frame["status"] == "unusable"] == [59]
    with pytest.raises(EdgeplantError, match=r"BGR arrays, got \(4, 4\)"):
        field.run(model, [np.zeros((4, 4))])


def test_pictures_stay_under_the_cap_over_restarts_and_unsure_ones_are_raw(bundle_of, tmp_path):
    photos = [field.Frame(leaf("rust", seed), photo=f"{seed}.jpg") for seed in range(25)]
    for least in (0.0, 1.0):
        field.run(bundle_of(), photos, tmp_path, max_disk_mb=0.08, min_confidence=least)
        assert 40_000 < sum(path.stat().st_size for path in tmp_path.glob("*/*.jpg")) <= 80_000
    assert list(tmp_path.glob("findings/*"))
    saved = cv2.imread(str(tmp_path / rows(tmp_path, "observations")[-1]["snapshot"]))
    assert cv2.PSNR(saved, photos[-1].pixels) > 28


def test_on_a_full_disk_inference_goes_on_and_the_log_catches_up(bundle_of, tmp_path, monkeypatch):
    resource = pytest.importorskip("resource")
    if not hasattr(resource, "prlimit"):
        pytest.skip("it needs Linux")
    video, out = write_video(tmp_path / "a.avi", held(leaf("rust"), 600)), tmp_path / "log"
    command = ["field", "run", bundle_of(), "--source", video, "--out", out, "--max-fps", 30]
    start = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1, -1))\n{BASE_INSTALL}"
    with subprocess.Popen([sys.executable, "-Bc", start, *map(str, command)], stdout=-1, stderr=-1, text=True) as loop:
        assert json.loads(loop.stdout.readline())["label"] == "rust"
        assert "Inference goes on" in loop.stderr.readline()
        resource.prlimit(loop.pid, resource.RLIMIT_FSIZE, (-1, -1))
        until(lambda: rows(out, "observations"))
        loop.terminate()
        assert loop.wait(10) == 0
    assert [frame["number"] for frame in rows(out, "frames")][:3] == [1, 2, 3]
    monkeypatch.setattr(snapshots, "LOG_ROOM_BYTES", shutil.disk_usage(tmp_path).total)
    assert field.run(bundle_of(), held(leaf("rust"), 5), out, min_confidence=0)["lost"] == {"pictures not saved": 1}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--source", "none.mp4"], "no file or folder"),
        (["--source", "admin:hunter2@camera/1"], r"\*\*\*@camera/1 is no file"),
        (["--source", __file__], "no video"),
        (["--watch"], "--watch does not apply to a video"),
        (["--gps", "gpsd"], "Give a GPX track"),
        (["--gps", "a.gpx"], "--start"),
        (["--mqtt", "mqtt://a:hunter2@/#"], "--mqtt takes"),
        (["--healthy", "helthy"], "Did you mean 'healthy'"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(cli, bundle_of, video, tmp_path, flags, message):
    said = cli("field", "run", bundle_of(), "--source", video, "--out", tmp_path / "log", *flags, code=1).stderr
    assert re.search(message, said) and "hunter2" not in said
    assert not (tmp_path / "log").exists()


def test_a_newer_or_foreign_log_is_left_alone(bundle_of, tmp_path):
    field.run(bundle_of(), [], tmp_path)
    assert field.write_report(tmp_path)["frames"] == 0
    for pragma, message in (("user_version = 2", "Upgrade"), ("application_id = 7", "another program")):
        with closing(sqlite3.connect(tmp_path / "field.sqlite")) as connection:
            connection.execute(f"PRAGMA {pragma}")
        with pytest.raises(EdgeplantError, match=message):
            field.run(bundle_of(), [], tmp_path)
