"""Frames and positions from ROS messages, whether rclpy or rosbags made them.

cv_bridge is not used, since it fails to load beside numpy 2.
"""

from __future__ import annotations

import re
from typing import Any

import cv2
import numpy as np

from edgeplant.field.frames import Frame, Header, Position
from edgeplant.runtime.errors import EdgeplantError

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
PICTURES = (IMAGE, COMPRESSED_IMAGE)
FIX = "sensor_msgs/msg/NavSatFix"
# An encoding, less its depth of 8 or 16 -> its channels, and the conversion to BGR.
# OpenCV names a Bayer pattern by its second row's second and third pixels, and ROS by its corner.
_DEPTH = re.compile(r"(?P<kind>[a-z_]+)(?P<bits>8|16)")
_LAYOUTS = {
    "bgr": (3, None),
    "rgb": (3, cv2.COLOR_RGB2BGR),
    "bgra": (4, cv2.COLOR_BGRA2BGR),
    "rgba": (4, cv2.COLOR_RGBA2BGR),
    "mono": (1, cv2.COLOR_GRAY2BGR),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2BGR),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2BGR),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2BGR),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2BGR),
    "uyvy": (2, cv2.COLOR_YUV2BGR_UYVY),
    "yuyv": (2, cv2.COLOR_YUV2BGR_YUY2),
    "nv_uv": (1, cv2.COLOR_YUV2BGR_NV12),
    "nv_vu": (1, cv2.COLOR_YUV2BGR_NV21),
}
_ALIASES = {
    "8uc1": "mono8",
    "8uc3": "bgr8",
    "8uc4": "bgra8",
    "yuv422": "uyvy8",
    "uyvy": "uyvy8",
    "yuv422_yuy2": "yuyv8",
    "yuyv": "yuyv8",
    "nv12": "nv_uv8",
    "nv21": "nv_vu8",
}
_NO_FIX = -1  # a status. Since Jazzy there is also -2, where a publisher has set none.
_NOT_PICTURES = re.compile("compresseddepth|h26[45]|hevc|theora|zstd")


def time_of(message: Any) -> float | None:
    """Return a message's stamp in seconds, or None if its publisher left that at zero."""
    stamp = message.header.stamp
    return stamp.sec + stamp.nanosec / 1e9 or None


def frame_of(message: Any, topic: str, received: float, clock: float) -> Frame:
    """Return an Image or a CompressedImage as a frame. One with no stamp is timed by when it was `received`.

    A message that is damaged gives a frame without pixels. One of a kind that holds no photo raises EdgeplantError.
    """
    header = Header(int(message.header.stamp.sec), int(message.header.stamp.nanosec), message.header.frame_id)
    pixels = problem = None
    try:
        pixels = _decompressed(message, topic) if hasattr(message, "format") else _converted(message, topic)
    except (ValueError, cv2.error):
        problem = "cannot be read: the message is damaged"
    return Frame(pixels, time_of(message) or received, clock=clock, problem=problem, header=header)


def position_of(fix: Any) -> Position | None:
    """Return a NavSatFix's position, or None if it has no fix."""
    if fix.status.status == _NO_FIX:
        return None
    try:
        return Position.of_fix(float(fix.latitude), float(fix.longitude))
    except ValueError:  # as for NaN
        return None


def _decompressed(message: Any, topic: str) -> np.ndarray:
    kind = message.format.lower()
    if _NOT_PICTURES.search(kind):
        raise EdgeplantError(f"{topic} is in the format {message.format!r}. Name a topic of JPEG, PNG or raw pictures.")
    is_bayer = kind.startswith("bayer")  # image_transport compresses a mosaic as it is
    flags = cv2.IMREAD_GRAYSCALE if is_bayer else cv2.IMREAD_COLOR
    pixels = cv2.imdecode(np.frombuffer(message.data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise ValueError("it cannot be decoded")
    if is_bayer and (layout := _LAYOUTS.get(kind[: len("bayer_rggb")])) and layout[1] is not None:
        return cv2.cvtColor(pixels, layout[1])
    return pixels


def _converted(message: Any, topic: str) -> np.ndarray:
    name = message.encoding.strip().lower()
    parts = _DEPTH.fullmatch(_ALIASES.get(name, name))
    if parts is None or parts["kind"] not in _LAYOUTS:
        raise EdgeplantError(
            f"{topic} has the encoding {message.encoding!r}, which is no colour or grey picture that can be read. "
            "Name a topic in RGB, BGR, mono, Bayer, YUV 4:2:2, NV12 or NV21."
        )
    channels, conversion = _LAYOUTS[parts["kind"]]
    sample_bytes = int(parts["bits"]) // 8
    rows = message.height * 3 // 2 if parts["kind"].startswith("nv_") else message.height
    row_bytes = message.width * channels * sample_bytes
    step = message.step or row_bytes
    if not rows or not 0 < row_bytes <= step:
        raise ValueError("its sizes do not agree")
    padded = np.frombuffer(message.data, np.uint8, count=rows * step).reshape(rows, step)
    high_byte = 0 if sample_bytes == 1 or message.is_bigendian else 1
    pixels = np.array(padded[:, high_byte:row_bytes:sample_bytes]).reshape(rows, message.width, channels)
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)
