"""A topic of pictures as a camera, and a topic of fixes as a receiver."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from edgeplant.field.frames import Fault, Frame
from edgeplant.field.positions.receiver import Report
from edgeplant.field.ros import messages
from edgeplant.field.ros.node import Subscription, shared_node
from edgeplant.runtime.errors import EdgeplantError

_POLL_S = 0.1
_DISCOVERY_S = 2.0  # that a topic gets for its first picture, beyond the stall time
_MOST_LISTED = 8


def frames(topic: str, stall_s: float, stop: threading.Event) -> Iterator[Frame | Fault]:
    """Yield the topic's newest pictures, and a fault whenever none has come for `stall_s`."""
    with shared_node() as node, closing(Subscription(node, topic, messages.PICTURES)) as subscription:
        due = time.monotonic() + stall_s + _DISCOVERY_S
        while not stop.is_set():
            if received := subscription.take(_POLL_S):
                yield messages.frame_of(received.message, topic, received.time, received.clock)
                due = time.monotonic() + stall_s
            elif time.monotonic() > due:
                yield Fault("it has fallen silent" if subscription.has_publisher else _unpublished(node))
                due = time.monotonic() + stall_s


def reports(topic: str, stop: threading.Event) -> Iterator[Report]:
    """Yield the topic's fixes. Their stamps are by the robot's clock and not the satellites', so they date nothing."""
    with shared_node() as node, closing(Subscription(node, topic, [messages.FIX])) as subscription:
        while not stop.is_set():
            try:
                received = subscription.take(_POLL_S)
            except EdgeplantError as error:
                raise OSError(str(error).rstrip(".")) from error
            if received is not None:
                stamp = messages.time_of(received.message)
                yield None if stamp is None else repr(stamp), messages.position_of(received.message)


def _unpublished(node: Any) -> str:
    others = [
        name
        for name, types in node.get_topic_names_and_types()
        if set(types) & set(messages.PICTURES) and node.count_publishers(name) and not name.startswith("/edgeplant/")
    ]
    return "nothing publishes it" + (f"; there are pictures on {', '.join(others[:_MOST_LISTED])}" if others else "")
