"""ROS 2: topics against real rclpy, and bags with no ROS at all."""

import os
import shutil
import subprocess
import sys
import sysconfig
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from edgeplant import EdgeplantError, field
from edgeplant.field.judging import FrameResult, Verdict
from edgeplant.field.recording import Step
from edgeplant.field.ros import messages, publishers
from edgeplant.runtime.results import Result
from tests.support.bags import write_bag
from tests.support.geotags import NOON
from tests.support.scenes import rows
from tests.support.scripted import CLASSES
from tests.support.scripted_loop import ROOT

ORANGE = (30, 120, 220)  # BGR
HEADER = SimpleNamespace(stamp=SimpleNamespace(sec=5, nanosec=250_000_000), frame_id="camera")


def test_topics_in_and_out_on_real_ros(tmp_path):
    """DDS announces itself on every interface, so this runs where there is only loopback."""
    python = os.environ.get("EDGEPLANT_ROS_PYTHON") or pytest.skip("set EDGEPLANT_ROS_PYTHON to a Python with rclpy")
    alone = ["unshare", "--user", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not all(map(shutil.which, ("unshare", "ip"))) or subprocess.run([*alone, "true"]).returncode:
        pytest.skip("it needs unshare with network namespaces, and iproute2")
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")]),
        "FASTDDS_BUILTIN_TRANSPORTS": "UDPv4",
        "ROS_HOME": str(tmp_path / "ros"),
    }
    command = [*alone, "sh", "-c", 'ip link set lo up && "$@"', "-", python, "-m", "tests.field.ros_scene", tmp_path]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr


def test_without_ros_a_topic_is_refused_before_anything_is_written(model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    for source, settings in (("ros:/camera", {}), ([], {"gps": "ros:/fix"}), ([], {"ros": True})):
        with pytest.raises(EdgeplantError, match=r"setup\.bash"):
            field.run(model, source, tmp_path / "log", **settings)
    assert not (tmp_path / "log").exists()


def image(encoding, pattern, rows=4, big_endian=False):
    """An Image of 4 by 4 pixels whose rows repeat those of a pattern of bytes, and have 3 bytes of padding."""
    lines = [[*pattern[row % len(pattern)], 9, 9, 9] for row in range(rows)]
    sizes = {"height": 4, "width": 4, "step": len(lines[0]), "is_bigendian": big_endian}
    return SimpleNamespace(header=HEADER, encoding=encoding, data=np.uint8(lines).tobytes(), **sizes)


def mosaic(name):
    values = [ORANGE["bgr".index(letter)] for letter in name]
    return image(f"bayer_{name}8", [values[:2] * 2, values[2:] * 2])


Y, U, V = 136, 73, 179  # of that orange, by BT.601's formulas


@pytest.mark.parametrize(
    "message",
    [
        image("bgr8", [[30, 120, 220] * 4]),
        image("8UC3", [[30, 120, 220] * 4]),
        image("rgb8", [[220, 120, 30] * 4]),
        image("bgra8", [[30, 120, 220, 255] * 4]),
        image("rgba8", [[220, 120, 30, 0] * 4]),
        image("rgb16", [[7, 220, 7, 120, 7, 30] * 4]),
        image("bgr16", [[30, 7, 120, 7, 220, 7] * 4], big_endian=True),
        image("yuv422", [[U, Y, V, Y] * 2]),
        image("yuv422_yuy2", [[Y, U, Y, V] * 2]),
        image("nv12", [[Y] * 4] * 4 + [[U, V] * 2] * 2, rows=6),
        image("nv21", [[Y] * 4] * 4 + [[V, U] * 2] * 2, rows=6),
        *map(mosaic, ["rggb", "bggr", "gbrg", "grbg"]),
    ],
    ids=lambda message: message.encoding,
)
def test_each_encoding_gives_the_same_orange(message):
    frame = messages.frame_of(message, "/camera", received=9.0, clock=0.0)
    assert frame.pixels == pytest.approx(np.broadcast_to(ORANGE, (4, 4, 3)), abs=2)
    assert (frame.time, frame.header) == (5.25, (5, 250_000_000, "camera"))


def test_grey_is_read_a_short_message_is_unusable_and_depth_is_refused():
    assert (messages.frame_of(image("mono16", [[1, 77] * 4]), "/camera", 0, 0).pixels == 77).all()
    assert "damaged" in messages.frame_of(image("bgr8", [[0] * 12], rows=3), "/camera", 0, 0).problem
    depth = SimpleNamespace(header=HEADER, format="16UC1; compressedDepth png", data=b"")
    for message in (image("16UC1", [[0] * 8]), image("32FC1", [[0] * 16]), depth):
        with pytest.raises(EdgeplantError, match="Name a topic"):
            messages.frame_of(message, "/camera", 0, 0)


def test_vision_msgs_through_a_stand_in(monkeypatch):
    def stand_in(**fields):
        return SimpleNamespace(bbox=SimpleNamespace(center=SimpleNamespace(position=SimpleNamespace())), **fields)

    monkeypatch.setattr(publishers, "message_type", lambda _: stand_in)
    verdict = Verdict("finding", boxes=({"label": "rust", "confidence": 0.5, "xyxy": [10, 20, 40, 80]},))
    seen = FrameResult(1, field.Frame(None), None, Result(CLASSES, np.array([0.25, 0.75, 0]), ("rust",)), verdict)
    (found,) = publishers._detections_of(Step(seen, "finding", {0: 7}, {}), HEADER).detections
    assert (vars(found.bbox.center.position), found.bbox.size_x, found.bbox.size_y) == ({"x": 25, "y": 50}, 30, 60)
    assert (found.id, found.results[0].hypothesis.class_id, found.header) == ("7", "rust", HEADER)
    ranked = publishers._classification_of(seen, HEADER).results
    assert [(each.class_id, each.score) for each in ranked] == [("rust", 0.75), ("healthy", 0.25), ("mildew", 0)]


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_a_bag_gives_its_own_times_and_positions_and_counts_once(model, tmp_path, storage):
    bag, log, stop = write_bag(tmp_path / "bag", storage), tmp_path / "log", threading.Event()
    assert field.run(model, bag, log, lambda _: stop.set(), stop, max_fix_age=0.25)["frames"] < 15
    (file,) = (path for path in bag.iterdir() if path.suffix != ".yaml")
    field.run(model, shutil.copy(file, tmp_path), log, gps="ros:/fix", max_fix_age=0.25)
    frames = rows(log, "frames")
    assert [row["time"] - NOON for row in frames] == pytest.approx(np.arange(30) / 10, abs=1e-6)
    assert [row["latitude"] - 50 for row in frames[:21]] == pytest.approx(np.arange(21) / 1e6, abs=1e-9)
    assert {row["latitude"] for row in frames[23:]} == {None}
    assert [row["label"] for row in rows(log, "observations")] == ["rust", "healthy"]
    assert field.write_report(log)["notices"] == []


def test_a_bag_with_two_cameras_needs_a_choice_and_one_that_is_cut_off_is_named(model, tmp_path):
    bag = write_bag(tmp_path / "bag", topics=("/left", "/right/compressed"))
    with pytest.raises(EdgeplantError, match=r"/left, /right/compressed\. Choose one, as in --topic /left"):
        field.run(model, bag)
    assert field.run(model, bag, topic="right/compressed")["findings"] == {"rust": 1}
    (file,) = bag.glob("*.mcap")
    file.write_bytes(file.read_bytes()[:100_000])
    with pytest.raises(EdgeplantError, match="mcap recover"):
        field.run(model, file)
