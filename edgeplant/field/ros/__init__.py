"""ROS 2: topics as sources and outlets, and bags. rclpy and rosbags are imported on use."""

from __future__ import annotations

import re

from edgeplant.runtime.errors import EdgeplantError

_ADDRESS = re.compile(r"ros2?:(.*)", re.IGNORECASE | re.DOTALL)
_TOPIC = re.compile(r"(/[A-Za-z_]\w*)+", re.ASCII)


def topic_in(address: str) -> str | None:
    """Return the topic that ros:/TOPIC names, or None for any other address."""
    parts = _ADDRESS.fullmatch(address.strip())
    return None if parts is None else checked_topic(parts[1])


def checked_topic(name: str) -> str:
    topic = "/" + name.strip().strip("/")
    if not _TOPIC.fullmatch(topic):
        raise EdgeplantError(
            f"{name!r} is no ROS topic. Name one as `ros2 topic list` does, as in ros:/camera/image_raw."
        )
    return topic
