"""MQTT from the log. A message is stored with its observation, and deleted once the broker has confirmed it."""

from __future__ import annotations

import contextlib
import itertools
import sqlite3
from typing import Any

from edgeplant.field.outlets import MqttPublisher

Key = tuple[int, int]  # a message's session, and its number in that
_MOST_ON_THEIR_WAY = 200


class Outbox:
    """Keeps the client supplied with the oldest messages, whichever run stored them. One thread at a time uses it."""

    def __init__(self, publisher: MqttPublisher) -> None:
        self.confirmed = 0
        self.delivered: set[Key] = set()  # confirmed, and still to be deleted from the log
        self._publisher = publisher
        self._on_their_way: set[Key] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self._on_their_way)

    def send(self, connection: sqlite3.Connection | None, unwritten: dict[Any, tuple[Any, ...]]) -> None:
        """Hand the client more messages. `unwritten` has those that a full disk has kept out of the log."""
        for key in self._publisher.take_confirmed():
            self.confirmed += 1
            self._on_their_way.discard(key)
            if unwritten.pop(key, None) is None:
                self.delivered.add(key)
        if len(self._on_their_way) >= _MOST_ON_THEIR_WAY:
            return
        for session, number, status, payload in itertools.chain(self._stored(connection), unwritten.values()):
            key = (session, number)
            if key in self._on_their_way or key in self.delivered:
                continue
            self._on_their_way.add(key)
            self._publisher.publish(status, payload, key)
            if len(self._on_their_way) >= _MOST_ON_THEIR_WAY:
                return

    def count_waiting(self, connection: sqlite3.Connection | None) -> int:
        """Count the messages that the log keeps for the next start."""
        if connection is not None:
            with contextlib.suppress(sqlite3.Error):
                return connection.execute("SELECT count(*) FROM messages").fetchone()[0] - len(self.delivered)
        return 0

    def _stored(self, connection: sqlite3.Connection | None) -> list[tuple[Any, ...]]:
        if connection is not None:
            with contextlib.suppress(sqlite3.Error):  # the writer reports it
                query = "SELECT * FROM messages ORDER BY session, number LIMIT ?"
                return connection.execute(query, [_MOST_ON_THEIR_WAY + len(self.delivered)]).fetchall()
        return []
