"""`field report`: a CSV, a GeoJSON and a page, from a field log. It needs only the base install."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from edgeplant.field import log as logs
from edgeplant.field.frames import format_time
from edgeplant.field.report.page import render
from edgeplant.field.report.survey import labels_of, survey_of
from edgeplant.runtime.files import replacing, write_atomic, write_csv

TABLE = "observations.csv"
POINTS = "observations.geojson"
PAGE = "report.html"
_COLUMNS = (
    "id",
    "time",
    "latitude",
    "longitude",
    "status",
    "label",
    "labels",
    "confidence",
    "severity",
    "reason",
    "frames",
    "first_seen",
    "last_seen",
    "boxes",
    "width",
    "height",
    "photo",
    "snapshot",
    "latency_ms",
    "age_ms",
    "bundle",
)
_ROWS = """
    SELECT o.*, latency_ms, age_ms, bundle FROM observations o JOIN sessions s ON s.id = o.session
    LEFT JOIN frames f ON f.session = o.session AND f.number = o.frame ORDER BY o.time, o.rowid
"""


def write_report(folder: str | Path) -> dict[str, Any]:
    """Write the three files into the log's folder, and return the page's figures with the `files`."""
    folder = Path(folder).expanduser()
    with logs.reading(folder) as connection:
        write_csv(folder / TABLE, _COLUMNS, map(_csv_row, _observations(connection, folder)))
        _write_geojson(folder / POINTS, _observations(connection, folder))
        survey = survey_of(connection)
    write_atomic(folder / PAGE, render(survey, folder))
    return survey.summary() | {"files": [str(folder / name) for name in (PAGE, TABLE, POINTS)]}


def _observations(connection: sqlite3.Connection, folder: Path) -> Iterator[dict[str, Any]]:
    for row in connection.execute(_ROWS):
        values = {name: row[name] for name in _COLUMNS}
        for name in ("time", "first_seen", "last_seen"):
            values[name] = format_time(row[name])
        for name in ("confidence", "severity", "latency_ms", "age_ms"):
            if row[name] is not None:
                values[name] = round(row[name], 5)
        values["labels"] = labels_of(row)
        values["boxes"] = json.loads(row["boxes"]) if row["boxes"] else []
        if not (row["snapshot"] and (folder / row["snapshot"]).is_file()):  # the cap may have taken it
            values["snapshot"] = None
        yield values


def _csv_row(observation: dict[str, Any]) -> list[object]:
    cells = dict(observation)
    cells["labels"] = "; ".join(observation["labels"])
    cells["boxes"] = json.dumps(observation["boxes"]) if observation["boxes"] else ""
    return list(cells.values())


def _write_geojson(path: Path, observations: Iterable[dict[str, Any]]) -> None:
    """Write a point for each observation that has a position, one at a time, since a log may be large."""
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        separator = "\n"
        for observation in observations:
            if observation["latitude"] is not None:
                file.write(separator + json.dumps(_feature(observation)))
                separator = ",\n"
        file.write("\n]}\n")


def _feature(row: dict[str, Any]) -> dict[str, Any]:
    point = {"type": "Point", "coordinates": [row.pop("longitude"), row.pop("latitude")]}
    return {"type": "Feature", "geometry": point, "properties": row}
