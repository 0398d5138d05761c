"""The field log: SQLite, written behind the loop. docs/formats.md describes its tables."""

from __future__ import annotations

import json
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeplant.field.frames import Position
from edgeplant.field.judging import FrameResult
from edgeplant.field.records import Observation, Outage
from edgeplant.field.state import State
from edgeplant.runtime.errors import EdgeplantError

FORMAT_VERSION = 1
LOG = "field.sqlite"
_APPLICATION_ID = int.from_bytes(b"edpl", "big")
_FLUSH_S = 0.25
_RETRY_S = 1.0  # after a write has failed
MOST_WAITING = 20_000  # rows of each table that memory holds while the disk takes none
_TABLES = {
    "sessions": "id INTEGER PRIMARY KEY, started REAL, last_alive REAL, ended REAL, source TEXT, bundle TEXT,"
    " task TEXT, classes TEXT, settings TEXT, lost TEXT",
    "observations": "id TEXT PRIMARY KEY, session INTEGER, frame INTEGER, time REAL, latitude REAL, longitude REAL,"
    " status TEXT, label TEXT, labels TEXT, confidence REAL, severity REAL, boxes TEXT, width INTEGER, height INTEGER,"
    " frames INTEGER, first_seen REAL, last_seen REAL, reason TEXT, photo TEXT, snapshot TEXT",
    "outages": "id TEXT PRIMARY KEY, session INTEGER, time REAL, ended REAL, latitude REAL, longitude REAL,"
    " reason TEXT",
    "frames": "session INTEGER, number INTEGER, time REAL, latitude REAL, longitude REAL, status TEXT, label TEXT,"
    " labels TEXT, confidence REAL, severity REAL, boxes TEXT, reason TEXT, latency_ms REAL, age_ms REAL, stamp TEXT,"
    " PRIMARY KEY (session, number)",
}
Row = tuple[Any, ...]


@contextmanager
def reading(folder: Path) -> Iterator[sqlite3.Connection]:
    """Open one consistent view of the log, even while the loop writes. An empty file reads as an empty log."""
    path = folder / LOG
    if not path.is_file():
        raise EdgeplantError(f"{folder} has no {LOG}. Name the --out folder of `edgeplant field run`.")
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            connection.row_factory = sqlite3.Row
            if not _has_tables(connection, path):
                with closing(sqlite3.connect(":memory:")) as empty:
                    _create(empty)
                    yield empty
                return
            connection.execute("BEGIN")
            yield connection
    except sqlite3.OperationalError as error:
        raise OSError(0, f"It cannot be read now: {error}", str(path)) from error
    except sqlite3.DatabaseError as error:
        raise EdgeplantError(f"{path} is damaged ({error}). Move it away, or choose another folder.") from error


def _has_tables(connection: sqlite3.Connection, path: Path) -> bool:
    """Whether the file holds a field log, and is not still empty. Any other database is refused."""
    application_id = connection.execute("PRAGMA application_id").fetchone()[0]
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if application_id != _APPLICATION_ID and connection.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise EdgeplantError(f"{path} is another program's database. Choose another folder.")
    if version > FORMAT_VERSION:
        raise EdgeplantError(f"{path} has format version {version}; this release reads {FORMAT_VERSION}. Upgrade.")
    return application_id == _APPLICATION_ID


def _create(connection: sqlite3.Connection) -> None:
    tables = "".join(f"CREATE TABLE {name} ({columns});" for name, columns in _TABLES.items())
    marks = f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};"
    index = "CREATE INDEX stamps ON frames (stamp) WHERE stamp IS NOT NULL;"
    connection.executescript(f"BEGIN; {tables} {index} {marks} COMMIT;")


def seen_files(connection: sqlite3.Connection, bundle: str) -> Counter[str]:
    """Count the frames that this bundle has had of each photo and video, by its stamp."""
    query = "SELECT stamp FROM frames JOIN sessions ON session = id WHERE stamp IS NOT NULL AND bundle = ?"
    seen = Counter(row[0] for row in connection.execute(query, (bundle,)))
    query = "SELECT settings, (SELECT max(number) FROM frames WHERE session = id) FROM sessions WHERE bundle = ?"
    for settings, frames in connection.execute(query, (bundle,)):
        video = json.loads(settings)["video"]
        if video and frames:
            seen[video] += frames
    return seen


@dataclass(frozen=True)
class Session:
    """What the log records about one run of the loop."""

    id: int
    source: str
    bundle: str  # the SHA-256 of its manifest
    task: str
    classes: tuple[str, ...]
    settings: dict[str, Any]


class LogWriter:
    """Writes the log from a thread of its own, in one synced transaction at a time. What fails is kept for the next."""

    def __init__(self, folder: Path, session: Session, state: State) -> None:
        self._path = folder / LOG
        self._session = session
        self._state = state
        self._started = time.time()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        # Table -> key -> row. The thread moves rows from the first to the second, and keeps them until written.
        self._waiting: dict[str, dict[object, Row]] = {name: {} for name in _TABLES}
        self._writing: dict[str, dict[object, Row]] = {name: {} for name in _TABLES}
        self._connection: sqlite3.Connection | None = None
        self._thread = threading.Thread(target=self._write, name="field log", daemon=True)
        self._thread.start()

    def add_frame(self, seen: FrameResult, status: str, latency_ms: float | None, age_ms: float) -> None:
        row = (
            self._session.id,
            seen.number,
            seen.frame.time,
            *_place(seen.position),
            status,
            *_labels(seen.verdict.labels),
            seen.verdict.confidence,
            seen.verdict.severity,
            _json(seen.verdict.boxes),
            _text(seen.verdict.reason),
            latency_ms,
            age_ms,
            seen.frame.stamp,
        )
        self._put("frames", seen.number, row)

    def put_observation(self, observation: Observation, snapshot: str | None) -> None:
        """Add the observation, or update it. Without a new `snapshot`, it keeps the one that it has."""
        width, height = (None, None) if observation.size_wh is None else observation.size_wh
        row = (
            observation.id,
            self._session.id,
            observation.frame,
            observation.time,
            *_place(observation.position),
            observation.status,
            *_labels(observation.labels),
            observation.confidence,
            observation.severity,
            _json(observation.boxes),
            width,
            height,
            observation.frames,
            observation.first_seen,
            observation.last_seen,
            _text(observation.reason),
            _text(observation.photo),
            snapshot,
        )
        with self._lock:
            earlier = self._waiting["observations"].get(observation.id)
        self._put("observations", observation.id, _keeping_snapshot(row, earlier))

    def put_outage(self, outage: Outage) -> None:
        row = (outage.id, self._session.id, outage.time, outage.ended, *_place(outage.position), _text(outage.reason))
        self._put("outages", outage.id, row)

    def close(self) -> None:
        """Write what is left, and mark the session as ended."""
        self._closing.set()
        self._thread.join()

    def _put(self, table: str, key: object, row: Row) -> None:
        with self._lock:
            rows = self._waiting[table]
            if len(rows) + len(self._writing[table]) < MOST_WAITING or key in rows:
                rows[key] = row
                return
        self._state.count_lost(f"{table} not logged")

    def _write(self) -> None:
        while True:
            pause_s = _FLUSH_S if self._flush(ended=None) else _RETRY_S
            if self._closing.wait(pause_s):
                break
        if not self._flush(ended=time.time()):
            for table in ("observations", "outages", "frames"):
                self._state.count_lost(f"{table} not logged", len(self._writing[table]))
        if self._connection is not None:
            self._connection.close()

    def _flush(self, ended: float | None) -> bool:
        """Write all that has come in, and return whether that worked."""
        with self._lock:
            for table, rows in self._waiting.items():
                unwritten = self._writing[table]
                for key, row in rows.items():
                    unwritten[key] = _keeping_snapshot(row, unwritten.get(key)) if table == "observations" else row
                rows.clear()
        self._writing["sessions"][self._session.id] = self._session_row(ended)
        try:
            with self._connect() as connection:
                for table, rows in self._writing.items():
                    connection.executemany(_UPSERTS[table], list(rows.values()))
        except sqlite3.Error as error:
            self._state.set_trouble("log", f"The log cannot be written ({error}). Inference goes on; free some space.")
            return False
        with self._lock:
            self._writing = {name: {} for name in _TABLES}
        self._state.set_trouble("log", None)
        return True

    def _session_row(self, ended: float | None) -> Row:
        session = self._session
        return (
            session.id,
            self._started,
            time.time(),
            ended,
            _text(session.source),
            session.bundle,
            _text(session.task),
            json.dumps(session.classes),
            json.dumps(session.settings),
            _json(self._state.lost()),
        )

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            connection = sqlite3.connect(self._path, timeout=1.0)
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                connection.execute("PRAGMA synchronous = FULL")  # with less, a power cut takes whole minutes
                connection.execute("PRAGMA journal_size_limit = 8000000")
                if not _has_tables(connection, self._path):
                    _create(connection)
            except sqlite3.Error:
                connection.close()
                raise
            self._connection = connection
        return self._connection


def _upsert(table: str) -> str:
    names = [column.split()[0] for column in _TABLES[table].partition(", PRIMARY KEY (")[0].split(",")]
    values = f"INTO {table} VALUES ({', '.join('?' * len(names))})"
    if table != "observations":
        return f"INSERT OR REPLACE {values}"
    changes = "".join(f"{name} = excluded.{name}, " for name in names[1:-1])
    return f"INSERT {values} ON CONFLICT (id) DO UPDATE SET {changes} snapshot = coalesce(excluded.snapshot, snapshot)"


_UPSERTS = {table: _upsert(table) for table in _TABLES}


def _keeping_snapshot(row: Row, earlier: Row | None) -> Row:
    """Give an observation's row the snapshot, its last column, of the row that it replaces, unless it has its own."""
    if earlier is None or row[-1] is not None:
        return row
    return (*row[:-1], earlier[-1])


def _place(position: Position | None) -> Row:
    return (position.latitude, position.longitude) if position else (None, None)


def _labels(labels: tuple[str, ...]) -> Row:
    """Return the columns `label`, which has the first, and `labels`, which has all of them if there are several."""
    if not labels:
        return None, None
    if len(labels) == 1:
        return _text(labels[0]), None
    return _text(labels[0]), _json(labels)


def _json(value: Any) -> str | None:
    return json.dumps(value, separators=(",", ":")) if value else None


def _text(text: str | None) -> str | None:
    """Escape the lone surrogates by which Python holds a file name that is not UTF-8. SQLite refuses them."""
    if text is None:
        return None
    return text.encode(errors="backslashreplace").decode()
