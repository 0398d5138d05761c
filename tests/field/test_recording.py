"""The annotated video: what is drawn on it, how long it lasts, and that a browser plays it."""

import threading

import cv2
import numpy as np
import pytest

from edgeplant import EdgeplantError, field
from edgeplant.field import recording
from tests.support import servers
from tests.support.playback import played
from tests.support.scripted import driven, row_of_plants, spotting


def record(path):
    rng = np.random.default_rng(0)
    pixels = driven(row_of_plants(rng, spots=3, length=720), step=16)
    frames = (field.Frame(each, index / 25) for index, each in enumerate(pixels))
    heard = []
    summary = field.run(spotting(rng), frames, callback=heard.append, video=path)
    return summary, heard


def frames_in(path):
    video = cv2.VideoCapture(str(path))
    return sum(1 for _ in iter(video.grab, False))


def test_chromium_plays_each_kind_of_video(tmp_path, monkeypatch):
    servers.program("ffmpeg")
    summary, _ = record(tmp_path / "h264.mp4")
    monkeypatch.setenv("PATH", str(tmp_path))  # as on a machine with the base install alone
    record(tmp_path / "vp9.mp4")
    record(tmp_path / "vp8.webm")
    monkeypatch.undo()
    assert b"avc1" in (tmp_path / "h264.mp4").read_bytes()
    assert b"vp09" in (tmp_path / "vp9.mp4").read_bytes()
    names = ["h264.mp4", "vp9.mp4", "vp8.webm"]
    for name, report in zip(names, played(tmp_path, names), strict=True):
        assert report.get("seconds") == pytest.approx(summary["frames"] / 25, abs=0.05), report
        assert report["width"] == 320
        assert report["frames"] > 0
        assert frames_in(tmp_path / name) == summary["frames"]


def test_each_object_keeps_its_observations_number_and_is_counted_once(tmp_path, monkeypatch):
    written = []
    monkeypatch.setattr(recording, "_write_on", lambda _, text, *__: written.append(text))
    _, heard = record(tmp_path / "row.webm")
    numbers = [f"#{observation.id.rpartition('-')[2]}" for observation in heard]
    assert list(dict.fromkeys(text for text in written if text.startswith("#"))) == numbers
    counts = list(dict.fromkeys(text for text in written if not text.startswith("#")))
    assert counts == ["So far: none", "So far: rust 1", "So far: rust 2", "So far: rust 3"]


def test_a_cameras_video_keeps_real_time_and_frames_may_change_shape(tmp_path):
    taken = threading.Semaphore(0)  # so that the loop skips no frame, however busy the machine is
    model = spotting(np.random.default_rng(0))
    predict = model.predict_frame
    model.predict_frame = lambda bgr: taken.release() or predict(bgr)

    def camera():
        ground = row_of_plants(np.random.default_rng(0))
        for index, clock in enumerate([0.0, 0.4, 0.8, 60.0]):  # an outage counts as one second
            yield field.Frame(ground[:, : 321 + 100 * index], clock=clock)
            taken.acquire(timeout=60)

    field.run(model, camera(), video=tmp_path / "camera.webm", live=True, stall=60)
    assert frames_in(tmp_path / "camera.webm") == pytest.approx(15 * 1.8 + 1, abs=2)


@pytest.mark.parametrize(("name", "message"), [("row.avi", r"\.mp4 or \.webm"), ("taken.mp4", "exists")])
def test_a_video_is_refused_before_the_first_frame(name, message, tmp_path):
    (tmp_path / "taken.mp4").write_text("a user's")
    with pytest.raises(EdgeplantError, match=message):
        record(tmp_path / name)
    assert (tmp_path / "taken.mp4").read_text() == "a user's"
