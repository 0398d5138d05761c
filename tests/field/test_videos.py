"""Videos that are damaged or have no time stamps, and cameras that give one photo at a time."""

import http.server
import itertools
import subprocess
import threading

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeplant import field
from edgeplant.field.frames import parse_time
from edgeplant.field.sources.raw_streams import h264_fps
from tests.support import servers
from tests.support.scenes import held, rows
from tests.support.scripted import tinted

H264 = "-c:v libx264 -preset veryfast -g 10 -pix_fmt yuv420p"


def encoded(path, options, frames=60, fps="10"):
    """A video in which the grey of each frame's top left corner tells its number."""
    pictures = np.stack([tinted("rust", index) for index in range(frames)])
    pictures[:, :32, :32] = 4 * np.arange(frames)[:, None, None, None]
    raw = f"-v error -f rawvideo -pix_fmt bgr24 -s 160x120 -r {fps} -i - {options}"
    subprocess.run([servers.program("ffmpeg"), *raw.split(), path], input=pictures.tobytes(), check=True)
    return path


def zeroed(path, start, end):
    data = bytearray(path.read_bytes())
    first, last = int(start * len(data)), int(end * len(data))
    data[first:last] = bytes(last - first)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("name", "options", "within_s"),
    [
        ("a.mp4", H264, 0.1),
        ("a.mkv", H264, 0.1),
        ("a.ts", H264, 0.1),
        ("a.avi", "-c:v mjpeg", 0.1),
        ("a.h264", H264, 0.5),
    ],
)
def test_damage_is_a_gap_and_the_frames_after_it_keep_their_times(model, tmp_path, name, options, within_s):
    shown = []
    predict = model.predict_frame
    model.predict_frame = lambda bgr: shown.append(bgr[8:24, 8:24].mean() / 40) or predict(bgr)
    video = zeroed(encoded(tmp_path / name, options), 0.35, 0.6)
    for _ in range(2):
        field.run(model, video, tmp_path / "log", start=0.0, check_quality=False)
    times = np.array([row["time"] for row in rows(tmp_path / "log", "frames")])
    (gap,) = field.write_report(tmp_path / "log")["gaps"]
    start, end = parse_time(gap["start"]), parse_time(gap["end"])
    assert gap["kind"] == "video damaged" and 1 < start < 2.6 and 3 < end < 4.6
    assert len(times) + 10 * (end - start) == pytest.approx(61, abs=5)  # a few B-frames go before the hole
    assert times[times >= end] == pytest.approx(np.array(shown)[times >= end], abs=within_s)


def test_a_video_that_is_cut_off_ends_in_one_gap_however_often_it_is_run(model, tmp_path):
    video = encoded(tmp_path / "a.mp4", f"{H264} -movflags +faststart")
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    for _ in range(2):
        field.run(model, video, tmp_path / "log", start=0.0)
    (gap,) = field.write_report(tmp_path / "log")["gaps"]
    assert "cut off" in gap["reason"] and parse_time(gap["end"]) == 6


@pytest.mark.parametrize(
    ("name", "options", "fps"),
    [
        ("a.h264", H264, "10"),
        ("a.264", f"{H264} -profile:v baseline -vf scale=162:122,setsar=7/5 -color_primaries bt709", "30000/1001"),
        ("a.h264", "-c:v libx264 -pix_fmt yuv444p -x264-params cqm=jvt:interlaced=1", "12"),
        ("a.h265", "-c:v libx265 -preset ultrafast -pix_fmt yuv420p -x265-params log-level=0", "10"),
    ],
)
def test_a_raw_stream_is_timed_by_its_header_and_goes_on_after_a_stop(model, tmp_path, name, options, fps):
    video, stop = encoded(tmp_path / name, options, frames=20, fps=fps), threading.Event()
    assert field.run(model, video, tmp_path / "log", lambda _: stop.set(), stop, start=0.0)["frames"] < 20
    field.run(model, video, tmp_path / "log", start=0.0)
    rate = 30000 / 1001 if "/" in fps else int(fps)
    assert [row["time"] for row in rows(tmp_path / "log", "frames")] == pytest.approx(np.arange(20) / rate)


def test_a_stream_that_does_not_say_its_rate_is_told_it(model, tmp_path, caplog):
    video = encoded(tmp_path / "a.mjpeg", "-c:v mjpeg", frames=5)
    field.run(model, video)
    assert "25 is assumed" in caplog.text
    field.run(model, video, tmp_path / "log", start=0.0, fps=2)
    assert [row["time"] for row in rows(tmp_path / "log", "frames")] == [0, 0.5, 1, 1.5, 2]


@given(st.binary(max_size=60))
def test_no_header_breaks_the_parser(header):
    assert (h264_fps(header) or 0) >= 0


def test_an_address_that_gives_single_photos_is_asked_again_and_again(model):
    jpegs = itertools.cycle([cv2.imencode(".jpg", frame)[1].tobytes() for frame in held(tinted("rust", 0), 9)])

    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            jpeg = next(jpegs)
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg))
            self.wfile.write(jpeg)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address, stop = f"http://127.0.0.1:{server.server_port}/capture", threading.Event()
        summary = field.run(model, address, callback=lambda _: stop.set(), stop=stop, stall=20, duration=30)
        server.shutdown()
    assert summary["findings"] == {"rust": 1} and summary["outages"] == 0
