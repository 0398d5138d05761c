"""A ROS bag of drawn leaves, written with no ROS."""

import cv2
import numpy as np
import pytest

from tests.support.geotags import NOON
from tests.support.scenes import held
from tests.support.scripted import tinted


def write_bag(folder, storage="MCAP", topics=("/camera",)):
    """Ten frames a second of a rusty leaf and then a healthy one. It goes north, and loses its fix after 2 s."""
    rosbag2 = pytest.importorskip("rosbags.rosbag2")
    typesys = pytest.importorskip("rosbags.typesys")
    store = typesys.get_typestore(typesys.Stores.ROS2_HUMBLE)
    types = {name.rpartition("/")[2]: kind for name, kind in store.types.items()}
    timed = []

    def header(tenths):
        return types["Header"](types["Time"](int(NOON) + tenths // 10, tenths % 10 * 10**8), "camera")

    for tenths, bgr in enumerate([*held(tinted("rust", 0), 15), *held(tinted("healthy", 1), 15)]):
        timed.append((tenths, topics[0], types["Image"](header(tenths), 120, 160, "bgr8", 0, 480, bgr.ravel())))
        jpeg = types["CompressedImage"](header(tenths), "jpeg", cv2.imencode(".jpg", bgr)[1].ravel())
        timed += [(tenths, topic, jpeg) for topic in topics[1:]]
        if tenths % 5 == 0:
            status = types["NavSatStatus"](0 if tenths <= 20 else -1, 1)
            timed.append(
                (
                    tenths,
                    "/fix",
                    types["NavSatFix"](header(tenths), status, 50 + tenths / 1e6, 8.0, 0.0, np.zeros(9), 0),
                )
            )
    with rosbag2.Writer(folder, version=9, storage_plugin=rosbag2.StoragePlugin[storage]) as writer:
        kinds = {topic: message.__msgtype__ for _, topic, message in timed}
        connections = {topic: writer.add_connection(topic, kind, typestore=store) for topic, kind in kinds.items()}
        for tenths, topic, message in timed:  # as recorded by a machine whose clock is another
            writer.write(connections[topic], 10**18 + tenths * 10**8, store.serialize_cdr(message, kinds[topic]))
    return folder
