"""`--ros`: findings, annotated pictures, diagnostics and vision_msgs on topics."""

from __future__ import annotations

import array
import contextlib
import importlib
import queue
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import cv2

from edgeplant.field.frames import Frame
from edgeplant.field.judging import FrameResult
from edgeplant.field.outlets import json_of, messages_of
from edgeplant.field.recording import Step, annotated_frame
from edgeplant.field.records import FINDING, Observation, Outage
from edgeplant.field.ros import messages
from edgeplant.field.ros.node import NAME, message_type, shared_node
from edgeplant.field.state import RUNNING, State
from edgeplant.runtime.products import LABELS

_MOST_KEPT = 1000  # findings, for a subscriber that is slow or asks for those before it came
_DIAGNOSTICS_S = 1.0
_JPEG_QUALITY = 80
_ACKNOWLEDGING_S = 2.0  # to wait at the end for subscribers to have the last findings


class RosPublishers:
    """An outlet for findings, and with `show` a listener to frames, which a thread of its own draws and publishes."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._stack = ExitStack()
        self._node = self._stack.enter_context(shared_node())
        qos = importlib.import_module("rclpy.qos")
        lasting = qos.QoSProfile(depth=_MOST_KEPT, durability=qos.DurabilityPolicy.TRANSIENT_LOCAL)
        self._findings = self._advertise("std_msgs/msg/String", f"/{NAME}/findings", lasting)
        self._image = self._advertise(messages.IMAGE, f"/{NAME}/image", 1)
        self._compressed = self._advertise(messages.COMPRESSED_IMAGE, f"/{NAME}/image/compressed", 1)
        self._diagnostics = self._advertise("diagnostic_msgs/msg/DiagnosticArray", "/diagnostics", 10)
        self._detections = self._classification = None
        with contextlib.suppress(ImportError, AttributeError):  # vision_msgs is no part of ROS's base
            self._detections = self._advertise("vision_msgs/msg/Detection2DArray", f"/{NAME}/detections", 10)
            self._classification = self._advertise("vision_msgs/msg/Classification", f"/{NAME}/classification", 10)
        self._newest: queue.Queue[Step] = queue.Queue(1)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="field ros publishers", daemon=True)
        self._thread.start()

    def __call__(self, record: Observation | Outage, logged: bool) -> None:
        if any(status == FINDING for status, _ in messages_of(record)):
            with self._reporting_failure():
                self._findings.publish(self._findings.msg_type(data=json_of(record, logged)))

    def show(self, step: Step) -> None:
        with contextlib.suppress(queue.Empty):
            self._newest.get_nowait()
        self._newest.put(step)

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        with self._stack, self._reporting_failure():
            self._diagnose(self._state.outcome)
            timeout = importlib.import_module("rclpy.duration").Duration(seconds=_ACKNOWLEDGING_S)
            for publisher in (self._findings, self._diagnostics):
                publisher.wait_for_all_acked(timeout)

    def _advertise(self, kind: str, topic: str, qos: Any) -> Any:
        return self._node.create_publisher(message_type(kind), topic, qos)

    @contextlib.contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:  # which all of rclpy's own are
            self._state.set_trouble("ros", f"ROS takes no message ({error}). The loop and its log go on.")
            self._state.count_lost("ROS messages not published")

    def _work(self) -> None:
        diagnosed = 0.0
        while not (self._closing.is_set() and self._newest.empty()):
            with self._reporting_failure(), contextlib.suppress(queue.Empty):
                if time.monotonic() - diagnosed >= _DIAGNOSTICS_S:
                    diagnosed = time.monotonic()
                    self._diagnose(RUNNING)
                self._publish_frame(self._newest.get(timeout=0.1))

    def _publish_frame(self, step: Step) -> None:
        seen = step.seen
        if seen.frame.pixels is None:
            return
        header = self._header_of(seen.frame)
        if seen.result is not None and seen.result.boxes is not None and self._detections is not None:
            self._detections.publish(_detections_of(step, header))
        elif seen.result is not None and seen.result.produces <= LABELS and self._classification is not None:
            self._classification.publish(_classification_of(seen, header))
        wants_raw, wants_jpeg = (each.get_subscription_count() > 0 for each in (self._image, self._compressed))
        if not wants_raw and not wants_jpeg:
            return
        picture = annotated_frame(seen, step.status)
        if wants_raw:
            height, width = picture.shape[:2]
            shape = {"height": height, "width": width, "step": 3 * width, "encoding": "bgr8"}
            self._image.publish(self._image.msg_type(header=header, data=_bytes_of(picture), **shape))
        if wants_jpeg:
            jpeg = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
            self._compressed.publish(self._compressed.msg_type(header=header, format="jpeg", data=_bytes_of(jpeg)))

    def _header_of(self, frame: Frame) -> Any:
        header = message_type("std_msgs/msg/Header")()
        if frame.header is not None:
            header.stamp.sec, header.stamp.nanosec, header.frame_id = frame.header
        else:
            nanoseconds = round(1e9 * (frame.time + self._state.clock.frame_correction))
            header.stamp.sec, header.stamp.nanosec = divmod(nanoseconds, 10**9)
        return header

    def _diagnose(self, standing: str) -> None:
        summary = self._state.to_dict()
        status = message_type("diagnostic_msgs/msg/DiagnosticStatus")(name=NAME, hardware_id=socket.gethostname())
        warnings = [*summary["troubles"], *(f"{count} {what}." for what, count in summary["lost"].items())]
        if standing != RUNNING:
            status.level, status.message = status.STALE, standing
        elif summary["fault"]:
            status.level, status.message = status.ERROR, f"The camera is out: {summary['fault']}."
        elif warnings:
            status.level, status.message = status.WARN, " ".join(warnings)
        else:
            status.level, status.message = status.OK, RUNNING
        figures = {key: summary[key] for key in ("source", "frames", "fps", "latency_ms", "age_ms", "outages")}
        pair = message_type("diagnostic_msgs/msg/KeyValue")
        for key, value in (figures | summary["observations"]).items():
            status.values.append(pair(key=key, value=f"{value:.1f}" if isinstance(value, float) else str(value)))
        statuses = self._diagnostics.msg_type(status=[status])
        statuses.header.stamp = self._node.get_clock().now().to_msg()
        self._diagnostics.publish(statuses)


def _bytes_of(pixels: Any) -> array.array[int]:
    """rclpy takes an array as it is, and checks any other sequence one byte at a time."""
    return array.array("B", pixels.tobytes())


def _hypothesis(label: str, score: float) -> Any:
    return message_type("vision_msgs/msg/ObjectHypothesis")(class_id=label, score=float(score))


def _detections_of(step: Step, header: Any) -> Any:
    detections = []
    for row, box in enumerate(step.seen.verdict.boxes):
        left, top, right, bottom = map(float, box["xyxy"])
        found = message_type("vision_msgs/msg/Detection2D")(header=header, id=str(step.tracks.get(row, "")))
        found.bbox.center.position.x = (left + right) / 2
        found.bbox.center.position.y = (top + bottom) / 2
        found.bbox.size_x = right - left
        found.bbox.size_y = bottom - top
        with_pose = message_type("vision_msgs/msg/ObjectHypothesisWithPose")
        found.results = [with_pose(hypothesis=_hypothesis(box["label"], box["confidence"]))]
        detections.append(found)
    return message_type("vision_msgs/msg/Detection2DArray")(header=header, detections=detections)


def _classification_of(seen: FrameResult, header: Any) -> Any:
    assert seen.result is not None
    scores = sorted(zip(seen.result.probabilities.tolist(), seen.result.classes, strict=True), reverse=True)
    results = [_hypothesis(label, score) for score, label in scores]
    return message_type("vision_msgs/msg/Classification")(header=header, results=results)
