"""A robot and the loop on real ROS 2. test_ros.py runs this with ROS's Python, in a network with only loopback."""

import itertools
import json
import signal
import sys
import threading
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import psutil
import rclpy
import rclpy.executors
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image, NavSatFix
from std_msgs.msg import String

from edgeplant import EdgeplantError, field
from tests.support.scenes import held, rows, until
from tests.support.scripted import by_tint, tinted
from tests.support.scripted_loop import start_loop

START = 1_777_896_000
NANOSECONDS = 123_456_789  # more digits than a float keeps beside those seconds


class Robot:
    """Publishes while `label` names a leaf, with a second more in each stamp, and keeps what it hears."""

    def __init__(self):
        self.node = rclpy.create_node("robot")
        self.label = None
        self.sent = 0
        self.heard = defaultdict(list)
        self._raw = self.node.create_publisher(Image, "/camera/image_raw", 1)
        self._jpeg = self.node.create_publisher(CompressedImage, "/camera/compressed", qos_profile_sensor_data)
        self._fix = self.node.create_publisher(NavSatFix, "/fix", qos_profile_sensor_data)
        leaves = enumerate(("rust", "healthy"))
        self._pictures = {label: itertools.cycle(held(tinted(label, seed), 5)) for seed, label in leaves}
        lasting = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        for kind, topic, qos in (
            (String, "/edgeplant/findings", lasting),
            (Image, "/edgeplant/image", 1),
            (CompressedImage, "/edgeplant/image/compressed", 1),
            (DiagnosticArray, "/diagnostics", 10),
        ):
            self.node.create_subscription(kind, topic, self.heard[topic].append, qos)
        self.node.create_timer(0.05, self._publish)

    def level(self):
        return self.heard["/diagnostics"] and self.heard["/diagnostics"][-1].status[0].level

    def _publish(self):
        self._fix.publish(NavSatFix(latitude=-20.6, longitude=-41.5))
        if (label := self.label) is None:
            return
        self.sent += 1
        bgr = next(self._pictures[label])
        raw = Image(height=120, width=160, step=480, encoding="rgb8", data=bgr[..., ::-1].tobytes())
        jpeg = CompressedImage(format="bgr8; jpeg compressed bgr8", data=cv2.imencode(".jpg", bgr)[1].tobytes())
        for publisher, message in ((self._raw, raw), (self._jpeg, jpeg)):
            message.header.frame_id = "camera"
            message.header.stamp.sec, message.header.stamp.nanosec = START + self.sent, NANOSECONDS
            publisher.publish(message)


def as_a_program(robot, folder):
    log = folder / "log"
    asked = {"source": "ros:/camera/image_raw", "gps": "ros:/fix", "ros": True, "stall": 1.5, "max_fix_age": 20}
    with start_loop(folder / "bundle", out=log, **asked) as loop:
        try:
            robot.label = "healthy"
            until(lambda: rows(log, "frames", "latitude NOT NULL"), 120)
            robot.label = "rust"
            topics = ("/edgeplant/findings", "/edgeplant/image", "/edgeplant/image/compressed")
            until(lambda: all(robot.heard[topic] for topic in topics) and robot.level() == DiagnosticStatus.OK, 60)
            robot.label = None
            until(lambda: robot.level() == DiagnosticStatus.ERROR, 60)
        finally:
            loop.send_signal(signal.SIGINT)
            _, said = loop.communicate(timeout=60)
            print(said)
    assert loop.returncode == 0 and "Traceback" not in said
    until(lambda: robot.level() == DiagnosticStatus.STALE)
    (finding,) = (json.loads(message.data) for message in robot.heard["/edgeplant/findings"])
    (logged,) = rows(log, "observations", "status = 'finding'")
    assert (finding["id"], finding["label"], finding["frame_id"]) == (logged["id"], "rust", "camera")
    assert finding["stamp"] == {"sec": int(logged["time"]), "nanosec": NANOSECONDS}
    assert START < logged["time"] <= START + robot.sent + 1
    assert (finding["latitude"], finding["longitude"]) == (-20.6, -41.5)
    image, jpeg = (robot.heard[topic][-1] for topic in topics[1:])
    assert (image.encoding, len(image.data)) == ("bgr8", 3 * image.width * image.height)
    assert image.header.stamp.nanosec == jpeg.header.stamp.nanosec == NANOSECONDS
    assert cv2.imdecode(np.frombuffer(jpeg.data, np.uint8), 1).shape == (image.height, image.width, 3)


def beside_a_callers_own_node(robot, folder):
    """A model that is busy for eight frames goes on with the newest."""
    model, stop, sent = by_tint(folder / "bundle"), threading.Event(), []
    predict = model.predict_frame

    def predict_slowly(bgr):
        began = robot.sent
        until(lambda: robot.sent >= began + 8)
        sent.append(robot.sent)
        if len(sent) == 4:
            stop.set()
        return predict(bgr)

    model.predict_frame = predict_slowly
    robot.label = "rust"
    summary = field.run(model, "ROS:camera/compressed", folder / "slow", stop=stop, stall=60, duration=90)
    taken = [int(row["time"]) - START for row in rows(folder / "slow", "frames")]
    assert summary["findings"] == {"rust": 1} and len(taken) == 4
    assert taken[-1] - taken[0] > 12, (taken, sent)
    try:
        field.run(model, "ros:/fix", stall=60, duration=60)
    except EdgeplantError as error:
        assert "is a sensor_msgs/msg/NavSatFix" in str(error)
    else:
        raise AssertionError("fixes passed for pictures")
    assert rclpy.ok() and "field ros" not in [thread.name for thread in threading.enumerate()]


def main(folder):
    assert [name for name, state in psutil.net_if_stats().items() if state.isup] == ["lo"]
    rclpy.init()
    robot, over = Robot(), threading.Event()

    def spin():
        executor = rclpy.executors.SingleThreadedExecutor()
        executor.add_node(robot.node)
        while not over.is_set():
            executor.spin_once(0.1)

    (thread := threading.Thread(target=spin)).start()
    try:
        as_a_program(robot, folder)
        beside_a_callers_own_node(robot, folder)
    finally:
        over.set()
        thread.join()
        rclpy.shutdown()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
