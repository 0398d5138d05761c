"""The one node that a loop's source, receiver and publishers share."""

from __future__ import annotations

import contextlib
import importlib
import queue
import threading
import time
from collections.abc import Collection, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from edgeplant.runtime.errors import EdgeplantError

NAME = "edgeplant"
_SPIN_S = 0.1
_LOOK_S = 0.5  # between looks at who publishes a topic


def require_rclpy() -> ModuleType:
    try:
        return importlib.import_module("rclpy")
    except ImportError as error:
        raise EdgeplantError(
            f"This needs ROS 2, and rclpy cannot be imported ({error}). Run `source /opt/ros/DISTRO/setup.bash` "
            "first, and use the Python that ROS was built for. A bag needs no ROS."
        ) from error


def message_type(name: str) -> Any:
    """Return the class of a type such as sensor_msgs/msg/Image."""
    package, _, kind = name.rpartition("/")
    return getattr(importlib.import_module(package.replace("/", ".")), kind)


class _Shared:
    """It has a context of its own, so it leaves alone a caller's use of rclpy, and the loop's handling of Ctrl-C."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0

    def start(self) -> None:
        rclpy = require_rclpy()
        self._context = rclpy.Context()
        self._context.init(args=[])
        self.node = rclpy.create_node(NAME, context=self._context, start_parameter_services=False)
        self._executor = importlib.import_module("rclpy.executors").SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._spin, name="field ros", daemon=True)
        self._thread.start()

    def end(self) -> None:
        self._stop.set()
        self._thread.join()
        self._executor.shutdown()
        self.node.destroy_node()
        self._context.try_shutdown()

    def _spin(self) -> None:
        destroyed = importlib.import_module("rclpy.exceptions").InvalidHandle
        while not self._stop.is_set():
            with contextlib.suppress(destroyed):  # another thread has just ended a subscription
                self._executor.spin_once(_SPIN_S)


_shared = _Shared()


@contextlib.contextmanager
def shared_node() -> Iterator[Any]:
    """Yield the node. Its first user starts it, and its last ends it."""
    with _shared.lock:
        if _shared.users == 0:
            _shared.start()
        _shared.users += 1
    try:
        yield _shared.node
    finally:
        with _shared.lock:
            _shared.users -= 1
            if _shared.users == 0:
                _shared.end()


class Received(NamedTuple):
    message: Any
    time: float
    clock: float


class Subscription:
    """The newest message of a topic, in whichever of the `types` it is published, by whoever publishes it now."""

    def __init__(self, node: Any, topic: str, types: Collection[str]) -> None:
        self.has_publisher = False
        self._node = node
        self._topic = topic
        self._types = types
        self._newest: queue.Queue[Received] = queue.Queue(1)
        self._subscription: Any = None
        self._terms: tuple[str, Any] | None = None  # the type and the reliability
        self._next_look = 0.0

    def take(self, timeout_s: float) -> Received | None:
        """Raises EdgeplantError if the topic is of another type."""
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LOOK_S
            self._follow_publishers()
        try:
            return self._newest.get(timeout=timeout_s)
        except queue.Empty:
            return None

    def close(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None

    def _follow_publishers(self) -> None:
        qos = importlib.import_module("rclpy.qos")
        publishers = self._node.get_publishers_info_by_topic(self._topic)
        self.has_publisher = bool(publishers)
        if not publishers:
            return
        usable = [each for each in publishers if each.topic_type in self._types]
        if not usable:
            raise EdgeplantError(
                f"{self._topic} is a {publishers[0].topic_type}, and not a {' or '.join(self._types)}."
            )
        # A large picture seldom arrives whole by best effort. But to ask for more than is offered is to get nothing.
        reliable = qos.ReliabilityPolicy.RELIABLE
        is_offered = all(each.qos_profile.reliability == reliable for each in usable)
        terms = (usable[0].topic_type, reliable if is_offered else qos.ReliabilityPolicy.BEST_EFFORT)
        if terms != self._terms:
            self.close()
            self._terms = terms
            profile = qos.QoSProfile(depth=1, reliability=terms[1])
            self._subscription = self._node.create_subscription(
                message_type(terms[0]), self._topic, self._keep, profile
            )

    def _keep(self, message: Any) -> None:
        with contextlib.suppress(queue.Empty):
            self._newest.get_nowait()
        self._newest.put(Received(message, time.time(), time.monotonic()))
