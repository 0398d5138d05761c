"""Writing the log, behind the loop. What is announced leaves from here, once the log has it."""

from __future__ import annotations

import itertools
import json
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeplant.field.clock import GPS, LEAST_STEP_S, boot_id, uptime
from edgeplant.field.history import View, view_row
from edgeplant.field.log import FRAME_TIMES, LOG, TABLES, columns_of, open_for_writing
from edgeplant.field.outbox import Outbox
from edgeplant.field.outlets import CLOSING_S, Outlet, messages_of
from edgeplant.field.records import Observation, Outage, number_of
from edgeplant.field.rows import Row, as_json, as_text
from edgeplant.field.state import State
from edgeplant.field.unlogged import Unlogged, read_note, write_note

MOST_WAITING = 20_000  # rows of each table that memory holds while the disk takes none
NOT_LOGGED = " not logged"  # after a table's name, among the counts of what was lost
_FLUSH_S = 0.25  # an announcement is written at once
_LEAST_PAUSE_S = 0.01
_RETRY_S = 1.0  # after a write has failed
_MOST_SENDING_S = 10.0  # after a stop, for a backlog of messages
_LOOP_TABLES = ("observations", "outages", "frames", "messages")
Tables = dict[str, dict[Any, Row]]  # table -> key -> row


@dataclass(frozen=True)
class Session:
    """What the log records about one run of the loop."""

    id: int
    source: str
    bundle: str  # the SHA-256 of its manifest
    task: str
    classes: tuple[str, ...]
    settings: dict[str, Any]
    view_key: str | None = None  # under which a later run finds what was last in view


class LogWriter:
    """Writes the log from a thread of its own, in one synced transaction at a time. What fails is kept for the next.

    The loop stages rows, and then commits them. Those of one commit reach the disk together or not at all, so a photo
    is never in the log without its observation, nor a finding without its message.
    """

    def __init__(
        self, folder: Path, session: Session, state: State, outlets: Sequence[Outlet], outbox: Outbox | None
    ) -> None:
        self._folder = folder
        self._session = session
        self._state = state
        self._clock = state.clock
        self._outlets = outlets
        self._outbox = outbox
        self._started = self._clock.now()
        self._boot = boot_id()
        self._message_numbers = itertools.count(1)
        # The loop's thread alone has these.
        self._staged: list[tuple[str, Any, Row]] = []
        self._staged_news: list[Observation | Outage] = []
        # These are under the lock.
        self._lock = threading.Lock()
        self._waiting: Tables = {name: {} for name in _LOOP_TABLES}
        self._news: list[Observation | Outage] = []
        self._view: View | None = None
        self._settings = dict(session.settings)
        self._dropped: Counter[str] = Counter()  # rows for which memory had no room, since the last good write
        self._dropped_frames: Unlogged | None = None
        self._last_number = 0  # the highest of an observation's or an outage's so far
        # The writing thread moves rows here, and keeps them until they are written.
        self._writing: Tables = {name: {} for name in TABLES}
        self._last_written_number = 0
        self._steps_taken = 0
        self._noted = read_note(folder)  # by earlier runs
        self._note_is_blank = False
        self._connection: sqlite3.Connection | None = None
        self._retry_at: float | None = None  # while writes fail
        self._wake = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._write, name="field log", daemon=True)
        write_note(folder, self._noted)
        self._thread.start()

    @property
    def is_failing(self) -> bool:
        return self._retry_at is not None

    @property
    def is_crowded(self) -> bool:
        """Whether so many rows wait that more may soon be dropped."""
        return any(self._count_held(table) > MOST_WAITING // 2 for table in _LOOP_TABLES)

    def stage(self, table: str, key: Any, row: Row) -> None:
        """Add a row, or replace the one with that key. Its times are steady ones."""
        self._staged.append((table, key, row))

    def announce(self, record: Observation | Outage) -> None:
        """Stage a record for the outlets."""
        self._staged_news.append(record)
        if self._outbox is not None:
            for status, payload in messages_of(record):
                key = (self._session.id, next(self._message_numbers))
                self.stage("messages", key, (*key, status, payload))

    def commit(self, view: View | None = None) -> None:
        """Hand over what is staged, with the view as it stands after that."""
        with self._lock:
            for table, key, row in self._staged:
                self._admit(table, key, row)
            self._news += self._staged_news
            if view is not None:
                self._view = view
        if self._staged_news:
            self._wake.set()
        self._staged = []
        self._staged_news = []

    def amend_settings(self, **settings: Any) -> None:
        with self._lock:
            self._settings.update(settings)

    def drain(self, stop: threading.Event) -> None:
        """Write and announce what is left, and send messages for as long as the broker takes them."""
        self._closing.set()
        self._wake.set()
        self._thread.join()
        self._take_turn(retry_now=True)
        began = progressed = time.monotonic()
        while self._outbox is not None and self._outbox.is_busy and time.monotonic() - progressed < CLOSING_S:
            if stop.is_set() and time.monotonic() - began > _MOST_SENDING_S:
                break
            confirmed = self._outbox.confirmed
            time.sleep(_LEAST_PAUSE_S)
            self._outbox.send(self._connection, self._writing["messages"])
            if self._outbox.confirmed > confirmed:
                progressed = time.monotonic()
                self._take_turn()

    def close(self) -> None:
        """Mark the session as ended, after `drain`. What the disk has not taken by now is lost."""
        if not self._flush(self._take_waiting(), ended=self._clock.now()):
            for what, count in self._count_unwritten().items():
                self._state.count_lost(what, count)
        if self._outbox is not None:
            self._state.unsent = self._outbox.count_waiting(self._connection)
        if self._connection is not None:
            self._connection.close()

    def _count_held(self, table: str) -> int:
        return len(self._waiting[table]) + len(self._writing[table])

    def _admit(self, table: str, key: Any, row: Row) -> None:
        is_new = True
        if table in ("observations", "outages"):
            is_new = self._is_own(key) and number_of(key) > self._last_number
            if is_new:
                self._last_number = number_of(key)
        if self._count_held(table) < MOST_WAITING or key in self._waiting[table] or key in self._writing[table]:
            self._waiting[table][key] = row
        elif is_new:
            self._dropped[_lost_name(table)] += 1
            self._state.count_lost(_lost_name(table))
            if table == "frames":
                self._dropped_frames = _reaching(self._dropped_frames, row)

    def _is_own(self, record_id: str) -> bool:
        """Whether this session began the observation, and did not take it over from an earlier one."""
        return record_id.startswith(f"{self._session.id}-")

    def _write(self) -> None:
        while not self._closing.is_set():
            self._wake.clear()
            self._take_turn()
            self._closing.wait(_LEAST_PAUSE_S)
            self._wake.wait(_FLUSH_S)

    def _take_turn(self, retry_now: bool = False) -> None:
        """On a full disk, announcements still go out, marked as unlogged, since a robot may act on them."""
        taken = self._take_waiting()
        if retry_now or self._retry_at is None or time.monotonic() >= self._retry_at:
            self._retry_at = None if self._flush(taken, ended=None) else time.monotonic() + _RETRY_S
        elif taken.news:  # which must be counted before it goes out
            self._note_unwritten(self._clock.frame_correction)
        if self._outbox is not None:
            self._outbox.send(self._connection, self._writing["messages"])
        for record in taken.news:
            for outlet in self._outlets:
                outlet(record, not self.is_failing)

    def _take_waiting(self) -> _Taken:
        with self._lock:
            for table, rows in self._waiting.items():
                self._writing[table].update(rows)
                rows.clear()
            taken = _Taken(self._news, self._view, json.dumps(self._settings), self._last_number)
            self._news = []
            if self._dropped_frames is not None:
                self._writing["unlogged"][self._dropped_frames.frame] = self._dropped_frames
        return taken

    def _flush(self, taken: _Taken, ended: float | None) -> bool:
        """Write all that has been taken, and return whether that worked."""
        correction = self._clock.correction
        frame_correction = correction if self._clock.dates_frames else 0.0
        self._add_own_rows(taken, ended, correction)
        try:
            with self._connect() as connection:
                self._redate(connection, origin=self._clock.origin + correction)
                for table, rows in self._writing.items():
                    if rows:
                        connection.executemany(_upsert(table, frame_correction), list(rows.values()))
                if self._noted:
                    connection.executemany(_upsert("unlogged", 0.0), self._noted)
                if self._outbox is not None and self._outbox.delivered:
                    query = "DELETE FROM messages WHERE session = ? AND number = ?"
                    connection.executemany(query, self._outbox.delivered)
        except (sqlite3.Error, OSError) as error:
            self._note_unwritten(frame_correction)
            self._state.set_trouble("log", f"The log cannot be written ({error}). Inference goes on; free some space.")
            return False
        self._forget_written(taken)
        self._state.set_trouble("log", None)
        return True

    def _add_own_rows(self, taken: _Taken, ended: float | None, correction: float) -> None:
        session = self._session
        clock = self._clock
        self._writing["sessions"][session.id] = (
            session.id,
            self._started + correction,
            clock.now() + correction,
            None if ended is None else ended + correction,
            as_text(session.source),
            session.bundle,
            as_text(session.task),
            json.dumps(session.classes),
            taken.settings,
            as_json(self._state.lost()),
        )
        dating = (session.id, self._boot, clock.origin + correction, clock.dated_by, clock.dates_frames)
        self._writing["clocks"][session.id] = dating
        for number in range(self._steps_taken, len(clock.steps)):
            step = clock.steps[number]
            self._writing["clock_steps"][number] = (session.id, number + 1, step.time + correction, *step[1:])
        if taken.view is not None and session.view_key is not None:
            self._writing["views"][0] = (session.view_key, session.id, uptime(), *view_row(taken.view))

    def _redate(self, connection: sqlite3.Connection, origin: float) -> None:
        """Move this boot's sessions to the date that is now known, but for earlier ones that a receiver has dated."""
        query = (
            "SELECT session, ?1 - origin, dates_frames FROM clocks"
            " WHERE (session = ?2 OR (boot = ?3 AND dated_by != ?4)) AND abs(?1 - origin) >= ?5"
        )
        misdated = connection.execute(query, (origin, self._session.id, self._boot, GPS, LEAST_STEP_S)).fetchall()
        for session, seconds, dates_frames in misdated:
            times = {"sessions": ("started", "last_alive", "ended"), "clocks": ("origin",), "clock_steps": ("time",)}
            for table, names in (times | FRAME_TIMES if dates_frames else times).items():
                moved = ", ".join(f"{name} = {name} + ?1" for name in names)
                key = "id" if table == "sessions" else "session"
                connection.execute(f"UPDATE {table} SET {moved} WHERE {key} = ?2", (seconds, session))

    def _forget_written(self, taken: _Taken) -> None:
        self._steps_taken += len(self._writing["clock_steps"])
        self._last_written_number = taken.last_number
        with self._lock:
            if self._dropped_frames in self._writing["unlogged"].values():  # or else it has grown meanwhile
                self._dropped_frames = None
            if self._view is taken.view:
                self._view = None
            self._dropped.clear()
            self._writing = {name: {} for name in TABLES}
        if self._outbox is not None:
            self._outbox.delivered.clear()
        if not self._note_is_blank:
            self._noted = []
            self._note_is_blank = True
            write_note(self._folder, [])

    def _count_unwritten(self) -> Counter[str]:
        counts = Counter({_lost_name(table): len(self._writing[table]) for table in ("frames", "messages")})
        for table in ("observations", "outages"):
            own = filter(self._is_own, self._writing[table])
            counts[_lost_name(table)] = sum(number_of(key) > self._last_written_number for key in own)
        return +counts

    def _note_unwritten(self, frame_correction: float) -> None:
        """Leave word of what would be lost if the loop ended now."""
        stretch = None
        for row in self._writing["frames"].values():
            stretch = _reaching(stretch, row)
        if stretch is None:
            return
        with self._lock:
            ended = stretch.ended if self._dropped_frames is None else self._dropped_frames.ended
            lost = json.dumps(self._count_unwritten() + self._dropped)
        stretch = stretch._replace(time=stretch.time + frame_correction, ended=ended + frame_correction, lost=lost)
        self._note_is_blank = False
        write_note(self._folder, [*self._noted, stretch])

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            self._folder.mkdir(parents=True, exist_ok=True)  # which a full disk may not have allowed at the start
            self._connection = open_for_writing(self._folder / LOG)
        return self._connection


@dataclass(frozen=True)
class _Taken:
    """What goes with the rows that were taken for one transaction."""

    news: list[Observation | Outage]
    view: View | None
    settings: str
    last_number: int


def _lost_name(table: str) -> str:
    return "messages not sent" if table == "messages" else table + NOT_LOGGED


def _reaching(stretch: Unlogged | None, frame: Row) -> Unlogged:
    """Return the stretch, made to reach to this row of `frames`."""
    session, number, taken, *_ = frame
    if stretch is None:
        return Unlogged(session, number, taken, taken, lost=None)
    return Unlogged(stretch.session, stretch.frame, min(stretch.time, taken), max(stretch.ended, taken), lost=None)


def _upsert(table: str, frame_correction: float) -> str:
    """Return the statement that writes a row, and turns its frames' steady times into dates."""
    names = columns_of(table)
    marks = (f"? + {frame_correction!r}" if name in FRAME_TIMES.get(table, ()) else "?" for name in names)
    values = f"INTO {table} VALUES ({', '.join(marks)})"
    if table != "observations":
        return f"INSERT OR REPLACE {values}"
    changes = ", ".join(f"{name} = excluded.{name}" for name in names[1:])
    return f"INSERT {values} ON CONFLICT (id) DO UPDATE SET {changes}"  # which keeps their order
