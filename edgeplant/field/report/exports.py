"""The report's files for other programs: a table, points and cells for a GIS, and waypoints for a receiver."""

from __future__ import annotations

import json
import re
import sqlite3
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path
from typing import Any

from edgeplant.field.frames import format_time
from edgeplant.field.log import labels_of
from edgeplant.field.records import FINDING
from edgeplant.field.report.grid import Cell
from edgeplant.field.report.markup import percent, severity_in_words
from edgeplant.field.report.pictures import picture_of
from edgeplant.field.report.survey import Survey
from edgeplant.runtime.files import replacing, write_csv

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
    "severity_over",
)
_ROWS = """
    SELECT o.*, latency_ms, age_ms, bundle, NULL AS severity_over
    FROM counted_observations o JOIN sessions s ON s.id = o.session
    LEFT JOIN frames f ON f.session = o.session AND f.number = o.frame ORDER BY o.time, o.place
"""
_CORNERS = ((-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5))  # anticlockwise, as RFC 7946 asks
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_GPX_START = """\
<?xml version="1.0" encoding="UTF-8"?>
<gpx version="1.1" creator="edgeplant" xmlns="http://www.topografix.com/GPX/1/1">
"""


def observations(connection: sqlite3.Connection, survey: Survey, folder: Path) -> Iterator[dict[str, Any]]:
    """Yield the observations that count, one at a time, since a log may be large."""
    severity_over = {run.id: run.setting("severity_over") for run in survey.runs}
    for row in connection.execute(_ROWS):
        values = {name: row[name] for name in _COLUMNS}
        for name in ("time", "first_seen", "last_seen"):
            values[name] = format_time(row[name])
        for name in ("confidence", "severity", "latency_ms", "age_ms"):
            if row[name] is not None:
                values[name] = round(row[name], 5)
        values["labels"] = labels_of(row)
        values["boxes"] = json.loads(row["boxes"]) if row["boxes"] else []
        if row["severity"] is not None:
            values["severity_over"] = severity_over[row["session"]]
        if picture_of(folder, row["status"], row["snapshot"]) is None:
            values["snapshot"] = None
        yield values


def write_table(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    write_csv(path, _COLUMNS, map(_csv_row, rows))


def write_points(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    """Write a point for each observation that has a position."""
    located = (row for row in rows if row["latitude"] is not None)
    _write_features(path, (_feature("Point", [row.pop("longitude"), row.pop("latitude")], row) for row in located))


def write_grid(path: Path, survey: Survey) -> None:
    """Write a square for each cell in which anything was judged. Every one has the same flat properties."""
    diseases = survey.ranked_diseases()

    def squares() -> Iterator[dict[str, Any]]:
        for field in survey.fields.all:
            for (column, row), cell in sorted(field.cells.items()):
                corners = (field.place_of(column + east, row + north, survey.cell_m) for east, north in _CORNERS)
                ring = [[round(corner.longitude, 8), round(corner.latitude, 8)] for corner in corners]
                where = {"field": field.number, "column": column, "row": row, "cell_m": survey.cell_m}
                yield _feature("Polygon", [ring], where | _cell_figures(cell, diseases, survey.has_incidence))

    _write_features(path, squares())


def write_waypoints(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    """Write a waypoint for each finding that has a position."""
    findings = (row for row in rows if row["status"] == FINDING and row["latitude"] is not None)
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.write(_GPX_START)
        for number, row in enumerate(findings, start=1):
            severity = severity_in_words(row["severity"], row["severity_over"])
            details = {"confidence": percent(row["confidence"], 0), "severity": severity, "photo": row["photo"]}
            children = {  # in the order of GPX's schema
                "time": row["time"],
                "name": f"{number} {', '.join(row['labels'])}",  # a receiver cuts a long name, and wants each to differ
                "cmt": row["id"],
                "desc": ", ".join(f"{name} {value}" for name, value in details.items() if value),
                "type": row["label"],
            }
            inner = "".join(f"<{tag}>{escape(_NOT_IN_XML.sub('?', text))}</{tag}>" for tag, text in children.items())
            file.write(f'<wpt lat="{row["latitude"]:.8f}" lon="{row["longitude"]:.8f}">{inner}</wpt>\n')
        file.write("</gpx>\n")


def _cell_figures(cell: Cell, diseases: list[str], has_incidence: bool) -> dict[str, Any]:
    figures = {
        "observations": cell.observations,
        "findings": cell.findings,
        "incidence": cell.share(of_frames=False) if has_incidence else None,
        "frames": cell.frames,
        "share_of_frames": cell.share(of_frames=True),
    }
    for name in diseases:
        figures[f"findings_{name}"] = cell.diseases[name]
        figures[f"incidence_{name}"] = cell.share(of_frames=False, disease=name) if has_incidence else None
        figures[f"share_of_frames_{name}"] = cell.share(of_frames=True, disease=name)
    return figures


def _csv_row(observation: dict[str, Any]) -> list[object]:
    cells = dict(observation)
    cells["labels"] = "; ".join(observation["labels"])
    cells["boxes"] = json.dumps(observation["boxes"]) if observation["boxes"] else ""
    return list(cells.values())


def _feature(kind: str, coordinates: list[Any], properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, "properties": properties}


def _write_features(path: Path, features: Iterable[dict[str, Any]]) -> None:
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        separator = "\n"
        for feature in features:
            file.write(separator + json.dumps(feature))
            separator = ",\n"
        file.write("\n]}\n")
