"""Where announcements go: JSON lines on stdout, and MQTT. A reader or broker that is away holds up no camera."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TextIO
from urllib.parse import unquote

from edgeplant.field.records import Observation, Outage
from edgeplant.field.secrets import redacted
from edgeplant.field.state import State
from edgeplant.runtime.errors import EdgeplantError, require

# (a record, and False if a full disk has kept it out of the log so far)
Outlet = Callable[[Observation | Outage, bool], object]
MOST_WAITING = 10_000
CLOSING_S = 2.0  # to wait at the end for what is still on its way
_DEFAULT_TOPIC = "edgeplant"
_MQTT_PORT = 1883
_MQTTS_PORT = 8883
_BROKER = re.compile(
    r"(?:(?P<scheme>mqtts?)://)?(?:(?P<user>[^:]*)(?::(?P<password>.*))?@)?"
    r"(?P<host>\[[\da-f:.]+]|[\w.-]+)(?::(?P<port>\d{1,5}))?(?:/(?P<topic>[^+#\0]*))?",
    re.IGNORECASE,
)


def json_of(record: Observation | Outage, logged: bool = True) -> str:
    return json.dumps(record.to_dict() if logged else record.to_dict() | {"logged": False})


def messages_of(record: Observation | Outage) -> list[tuple[str, str]]:
    """Return a record's messages, each as the status that ends its topic, and its payload."""
    statuses = [record.status]
    if isinstance(record, Observation) and record.was not in (None, record.status):
        statuses.append(str(record.was))  # a revision also goes to those who heard what it revises
    return [(status, json_of(record)) for status in statuses]


class JsonLines:
    """Prints each announcement as a line of JSON, from a thread of its own."""

    def __init__(self, stream: TextIO, state: State, waits: bool, stop: threading.Event) -> None:
        """With `waits`, a slow reader holds the loop up, as it should where the source is a file."""
        self._stream = stream
        self._state = state
        self._waits = waits
        self._stop = stop
        self._lines: queue.Queue[str] = queue.Queue(MOST_WAITING)
        threading.Thread(target=self._write, name="field lines", daemon=True).start()

    def __call__(self, record: Observation | Outage, logged: bool) -> None:
        while self._waits and self._lines.full() and not self._stop.wait(0.02):
            pass
        try:
            self._lines.put_nowait(json_of(record, logged) + "\n")
        except queue.Full:
            self._state.set_trouble("stdout", "Nothing reads stdout, so lines are being left out. The log has them.")
            self._state.count_lost("lines not printed")

    def close(self) -> None:
        deadline = time.monotonic() + CLOSING_S
        while self._lines.unfinished_tasks:
            waits_for_all = self._waits and not self._stop.is_set()
            if time.monotonic() >= deadline and not waits_for_all:
                break
            time.sleep(0.01)
        self._state.count_lost("lines not printed", self._lines.unfinished_tasks)

    def _write(self) -> None:
        while line := self._lines.get():
            try:
                self._print(line)
            except (OSError, ValueError) as error:
                self._state.set_trouble("stdout", f"stdout takes no more ({error}). The loop and its log go on.")
                self._state.count_lost("lines not printed")
            self._lines.task_done()

    def _print(self, line: str) -> None:
        """Write past the stream's buffer: a write that is stuck there holds a lock, which keeps Python from exiting."""
        try:
            descriptor = self._stream.fileno()
        except OSError:  # it is no file
            self._stream.write(line)
            return
        left = line.encode()
        while left:
            left = left[os.write(descriptor, left) :]


@dataclass(frozen=True, repr=False)  # it holds a password
class Broker:
    """The parts of an MQTT address."""

    name: str  # the whole, as it may be shown
    host: str
    port: int
    secure: bool
    topic: str
    user: str | None
    password: str | None


def parse_broker(address: str) -> Broker:
    parts = _BROKER.fullmatch(address.strip())
    if parts is None or (parts["port"] and not 0 < int(parts["port"]) < 2**16):
        raise EdgeplantError("--mqtt takes mqtt://USER:PASSWORD@HOST:PORT/TOPIC, or mqtts://; only HOST is needed.")
    given = parts.groupdict(default="")
    secure = given["scheme"].lower() == "mqtts"
    default_port = _MQTTS_PORT if secure else _MQTT_PORT
    topic = given["topic"].strip("/")
    return Broker(
        name=redacted(address if given["scheme"] else f"mqtt://{address}"),
        host=given["host"].strip("[]"),
        port=int(given["port"]) if given["port"] else default_port,
        secure=secure,
        topic=topic if topic else _DEFAULT_TOPIC,
        user=unquote(given["user"]) if given["user"] else None,
        password=None if parts["password"] is None else unquote(parts["password"]),
    )


def require_mqtt() -> ModuleType:
    """Import the MQTT client. Ubuntu's own package of it may be too old."""
    paho = require("paho.mqtt.client")
    if not hasattr(paho, "CallbackAPIVersion"):
        raise EdgeplantError('MQTT needs paho-mqtt 2. Run: pip install "paho-mqtt>=2"')
    return paho


class MqttPublisher:
    """Publishes each announcement at least once, to TOPIC/STATUS.

    The client keeps what the broker has not confirmed, and sends it when the broker is back. With a log,
    an Outbox calls `publish`. Without one this is an outlet, and what is still unsent at the end is lost.
    """

    def __init__(self, address: str, state: State) -> None:
        self._broker = parse_broker(address)
        paho = require_mqtt()
        self._state = state
        self._sent = 0
        self._confirmed = 0
        self._keys: dict[int, Any] = {}  # by the message's id in MQTT
        self._confirmed_ids: deque[int] = deque()
        self._closed = False
        self._was_refused = False
        self._queue_full_code = paho.MQTT_ERR_QUEUE_SIZE
        self._client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        self._connect()

    def __call__(self, record: Observation | Outage, logged: bool) -> None:
        self._confirmed_ids.clear()  # which only an Outbox asks for
        for status, payload in messages_of(record):
            message = self._client.publish(f"{self._broker.topic}/{status}", payload, qos=1)
            if message.rc == self._queue_full_code:
                self._state.count_lost("messages not sent")
            else:
                self._sent += 1

    def publish(self, status: str, payload: str, key: Any) -> None:
        """Send a message, whose `key` comes back from `take_confirmed` once the broker has it."""
        self._keys[self._client.publish(f"{self._broker.topic}/{status}", payload, qos=1).mid] = key

    def take_confirmed(self) -> Iterator[Any]:
        while self._confirmed_ids:
            if (key := self._keys.pop(self._confirmed_ids.popleft(), None)) is not None:
                yield key

    def close(self) -> None:
        deadline = time.monotonic() + CLOSING_S
        while self._confirmed < self._sent and time.monotonic() < deadline:
            time.sleep(0.01)
        self._state.count_lost("messages not sent", max(0, self._sent - self._confirmed))
        self._closed = True
        with contextlib.suppress(OSError):
            self._client.disconnect()  # its thread then ends; joining it could mean waiting for a dead host

    def _connect(self) -> None:
        client = self._client
        if self._broker.user is not None:
            client.username_pw_set(self._broker.user, self._broker.password)
        if self._broker.secure:
            client.tls_set()
        client.max_queued_messages_set(MOST_WAITING)
        client.reconnect_delay_set(min_delay=1, max_delay=4)
        client.on_connect = self._on_connect
        client.on_connect_fail = self._on_connect_fail
        client.on_disconnect = self._on_disconnect
        client.on_publish = self._on_publish
        client.connect_async(self._broker.host, self._broker.port, keepalive=15)
        client.loop_start()

    def _on_connect(self, client: object, userdata: object, flags: object, reason: Any, properties: object) -> None:
        self._was_refused = reason.is_failure
        self._set_problem(f"refuses us: {reason}" if reason.is_failure else None)

    def _on_disconnect(self, *_: object) -> None:
        if not self._was_refused:  # a refusal is followed by a disconnection, which must not hide its reason
            self._set_problem("has gone")

    def _on_connect_fail(self, *_: object) -> None:
        self._set_problem("cannot be reached, or is not trusted" if self._broker.secure else "cannot be reached")

    def _on_publish(self, client: object, userdata: object, message_id: int, *_: object) -> None:
        self._confirmed_ids.append(message_id)
        self._confirmed += 1

    def _set_problem(self, problem: str | None) -> None:
        if problem is None or self._closed:
            self._state.set_trouble("mqtt", None)
        else:
            self._state.set_trouble("mqtt", f"The broker {self._broker.name} {problem}. Messages wait for it.")
