"""The field log's tables, and how it is opened. docs/formats.md describes them."""

from __future__ import annotations

import json
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from edgeplant.field.frames import Position
from edgeplant.runtime.errors import EdgeplantError

FORMAT_VERSION = 1
LOG = "field.sqlite"
_APPLICATION_ID = int.from_bytes(b"edpl", "big")
# After a roll-back the first release writes the first four tables, by position. So they can get no new column, and
# whatever else must be stored goes into a table of its own, which that release passes over.
TABLES = {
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
    "clocks": "session INTEGER PRIMARY KEY, boot TEXT, origin REAL, dated_by TEXT, dates_frames INTEGER",
    "clock_steps": "session INTEGER, number INTEGER, time REAL, seconds REAL, clock TEXT,"
    " PRIMARY KEY (session, number)",
    "unlogged": "session INTEGER, frame INTEGER, time REAL, ended REAL, lost TEXT, PRIMARY KEY (session, frame)",
    "messages": "session INTEGER, number INTEGER, status TEXT, payload TEXT, PRIMARY KEY (session, number)",
    "views": "source TEXT PRIMARY KEY, session INTEGER, uptime REAL, picture BLOB, things TEXT",
}
# The columns that hold a frame's time.
FRAME_TIMES = {
    "observations": ("time", "first_seen", "last_seen"),
    "outages": ("time", "ended"),
    "frames": ("time",),
    "unlogged": ("time", "ended"),
}


@contextmanager
def reading(folder: Path) -> Iterator[sqlite3.Connection]:
    """Open one consistent view of the log, even while the loop writes. A table that the file lacks reads as empty."""
    path = folder / LOG
    if not path.is_file():
        raise EdgeplantError(f"{folder} has no {LOG}. Name the --out folder of `edgeplant field run`.")
    try:
        with ExitStack() as stack:
            try:
                connection = stack.enter_context(closing(_open_view(path)))
            except sqlite3.OperationalError:
                # Even to read, SQLite makes a file beside the log, which a read-only or full card does not allow.
                copy = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                for name in (LOG, f"{LOG}-wal"):
                    if (folder / name).is_file():
                        shutil.copyfile(folder / name, copy / name)
                connection = stack.enter_context(closing(_open_view(copy / LOG)))
            yield connection
    except sqlite3.OperationalError as error:
        raise OSError(0, f"It cannot be read now: {error}", str(path)) from error
    except sqlite3.DatabaseError as error:
        raise EdgeplantError(f"{path} is damaged ({error}). Move it away, or choose another folder.") from error


def open_for_writing(path: Path) -> sqlite3.Connection:
    """Open the log, and give it the tables that it lacks."""
    connection = sqlite3.connect(path, timeout=1.0, check_same_thread=False)
    try:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")  # with less, a power cut takes whole minutes
        connection.execute("PRAGMA journal_size_limit = 8000000")
        if missing := _missing_tables(connection, path):
            tables = "".join(f"CREATE TABLE {name} ({TABLES[name]});" for name in missing)
            marks = f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};"
            index = "CREATE INDEX IF NOT EXISTS stamps ON frames (stamp) WHERE stamp IS NOT NULL;"
            connection.executescript(f"BEGIN; {tables} {index} {marks} COMMIT;")
    except BaseException:
        connection.close()
        raise
    return connection


def columns_of(table: str) -> list[str]:
    return [column.split()[0] for column in TABLES[table].partition(", PRIMARY KEY (")[0].split(",")]


def labels_of(row: sqlite3.Row) -> list[str]:
    """Return the labels of a row of the log, which fills its column `labels` only if there are several."""
    if row["labels"]:
        return json.loads(row["labels"])
    return [] if row["label"] is None else [row["label"]]


def position_of(row: sqlite3.Row) -> Position | None:
    return None if row["latitude"] is None else Position(row["latitude"], row["longitude"])


def _open_view(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None)
    try:
        connection.row_factory = sqlite3.Row
        connection.execute("BEGIN")
        for name in _missing_tables(connection, path):
            connection.execute(f"CREATE TEMP TABLE {name} ({TABLES[name]})")
    except BaseException:
        connection.close()
        raise
    return connection


def _missing_tables(connection: sqlite3.Connection, path: Path) -> list[str]:
    """An empty file lacks them all. Any database but a field log is refused."""
    application_id = connection.execute("PRAGMA application_id").fetchone()[0]
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    present = {row[0] for row in connection.execute("SELECT name FROM sqlite_master")}
    if application_id != _APPLICATION_ID and present:
        raise EdgeplantError(f"{path} is another program's database. Choose another folder.")
    if version > FORMAT_VERSION:
        raise EdgeplantError(f"{path} has format version {version}; this release reads {FORMAT_VERSION}. Upgrade.")
    return [name for name in TABLES if name not in present]
