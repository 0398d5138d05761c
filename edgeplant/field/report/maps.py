"""A map of each field, as SVG in metres. report.js zooms it, and opens its dots."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from edgeplant.field.frames import Position
from edgeplant.field.records import FINDING
from edgeplant.field.report.colours import STATUS_COLOURS
from edgeplant.field.report.gaps import CAMERA_OUT, VIDEO_DAMAGED
from edgeplant.field.report.grid import Field
from edgeplant.field.report.markup import coordinates, counted, legend, note, percent, table
from edgeplant.field.report.pictures import Cards
from edgeplant.field.report.survey import Mark, Survey

MOST_MAPS = 30
MOST_DOTS = {True: 20_000, False: 10_000}  # findings, and all others
MOST_CELLS = 20_000  # on one map
_WORST_CELLS = 10
_LEAST_MAP_M = 10
_MARGIN = 0.1  # of the longer side
_DRAWING_ORDER = (*STATUS_COLOURS, FINDING)  # findings go on top
_CELL_RGB = "192 57 43"
_CONTROLS = (
    '<div class="zoom"><button data-zoom="2" aria-label="Zoom in">+</button>'
    '<button data-zoom="0.5" aria-label="Zoom out">&minus;</button>'
    '<button data-zoom="0" aria-label="Show the whole field">all</button></div>'
    '<span class="start">Start</span><span class="scale"></span>'
)


def where(survey: Survey, cards: Cards, colours: Mapping[str, str]) -> str:
    """Return the maps with their legend."""
    fields = survey.fields.all
    if not fields:
        return note("Nothing has a position. It comes from --gps, or from a photo's EXIF.")
    located = [mark for mark in survey.marks if mark.position]
    dots = _thinned(located)
    by_field: dict[Field, list[Mark]] = defaultdict(list)
    for mark in dots:
        by_field[survey.fields(_place(mark))].append(mark)
    shown = sorted(fields, key=lambda field: -sum(cell.findings for cell in field.cells.values()))[:MOST_MAPS]
    keys = [(name, colours[name]) for name in survey.ranked_diseases()]
    keys += [(status, colour) for status, colour in STATUS_COLOURS.items() if survey.statuses[status]]
    parts = [legend(keys)]
    for field in sorted(shown, key=lambda field: field.number):
        if len(fields) > 1:
            parts.append(f"<h3>{escape(_heading(field, fields[0]))}</h3>")
        parts.append(_map(survey, field, by_field[field], cards, colours))
    text = (
        f"North is up, and a dot opens its picture. {len(located):,} of {counted(len(survey.marks), 'observation')} "
        f"have a position. The squares are {survey.cell_m:g} m wide, and redder where there is more disease."
    )
    if any(gap.kind in (CAMERA_OUT, VIDEO_DAMAGED) and gap.position for gap in survey.gaps):
        text += " A black square is where the frames broke off."
    if len(dots) < len(located) or len(shown) < len(fields):
        text += f" The maps show {len(dots):,} of them, in {len(shown)} of {len(fields):,} fields. The files have all."
    return "".join(parts) + note(text)


def worst_cells(survey: Survey) -> str:
    rows = [
        [
            str(field.number) if len(survey.fields.all) > 1 else "",
            coordinates(field.place_of(*key, survey.cell_m)),
            f"{cell.findings:,} of {cell.observations:,}" if survey.has_incidence else f"{cell.findings:,}",
            percent(cell.share(of_frames=not survey.has_incidence), 0),
            ", ".join(name for name, _ in cell.diseases.most_common()),
        ]
        for field, key, cell in survey.worst_cells()[:_WORST_CELLS]
    ]
    if not rows:
        return ""
    header = ["Field", "Middle of the cell", "Findings", _measure(survey), "Diseases"]
    text = f"These cells of {survey.cell_m:g} m have the most findings. grid.geojson has every cell."
    return table(header, rows, numbers=(2, 3)) + note(text)


def _measure(survey: Survey) -> str:
    return "Incidence" if survey.has_incidence else "Share of frames"


def _place(mark: Mark) -> Position:
    assert mark.position is not None
    return mark.position


def _thinned(marks: Sequence[Mark]) -> list[Mark]:
    kept = []
    for is_finding, most in MOST_DOTS.items():
        alike = [mark for mark in marks if (mark.status == FINDING) == is_finding]
        kept += alike[:: max(1, math.ceil(len(alike) / most))]
    return kept


def _heading(field: Field, first: Field) -> str:
    findings = counted(sum(cell.findings for cell in field.cells.values()), "finding")
    heading = f"Field {field.number}: {findings}, at {coordinates(field.start)}"
    if field is first:
        return heading
    return f"{heading}, {first.start.metres_to(field.start) / 1000:,.1f} km from the first"


def _map(survey: Survey, field: Field, marks: list[Mark], cards: Cards, colours: Mapping[str, str]) -> str:
    def xy(place: Position) -> tuple[float, float]:
        east, north = place.east_north_m(field.start)
        return round(east, 2), round(-north, 2)

    parts = _cells(survey, field)
    drawn = [(0.0, 0.0)]
    for stretch in survey.track:
        if survey.fields(stretch[0]) is field:
            points = [xy(place) for place in stretch if survey.fields(place) is field]
            parts.append(f'<polyline class="track" points="{" ".join(f"{x},{y}" for x, y in points)}"/>')
            drawn += points
    parts.append(_dots([(0.0, 0.0)], "origin", "#1c2420") + _dots([(0.0, 0.0)], "origin hole", "#fff"))
    dots = [(*xy(_place(mark)), cards.number_of(mark), int(mark.status == FINDING)) for mark in marks]
    layers: dict[tuple[int, str], list[tuple[float, float]]] = defaultdict(list)
    for mark, (x, y, *_) in zip(marks, dots, strict=True):
        layers[_DRAWING_ORDER.index(mark.status), mark.labels[0] if mark.status == FINDING else mark.status].append(
            (x, y)
        )
        drawn.append((x, y))
    # A rare disease goes over a common one.
    for (order, name), points in sorted(layers.items(), key=lambda layer: (layer[0][0], -len(layer[1]))):
        if _DRAWING_ORDER[order] == FINDING:
            parts.append(_dots(points, "rim", "#fff") + _dots(points, "finding", colours[name]))
        else:
            parts.append(_dots(points, "other", STATUS_COLOURS[name]))
    breaks = (gap.position for gap in survey.gaps if gap.kind in (CAMERA_OUT, VIDEO_DAMAGED) and gap.position)
    parts.append(_dots([xy(place) for place in breaks if survey.fields(place) is field], "break", "#000"))
    return (
        f'<div class="map" data-dots="{json.dumps(dots, separators=(",", ":"))}">'
        f'<svg viewBox="{_view_box(drawn)}" role="img" aria-label="A map of field {field.number}">'
        f"{''.join(parts)}</svg>{_CONTROLS}</div>"
    )


def _cells(survey: Survey, field: Field) -> list[str]:
    side = survey.cell_m
    squares = []
    for (column, row), cell in sorted(field.cells.items(), key=lambda item: -item[1].findings)[:MOST_CELLS]:
        share = cell.share(of_frames=not survey.has_incidence)
        if share is None:
            continue
        title = f"{_measure(survey)} {percent(share, 0)}: {counted(cell.findings, 'finding')}"
        squares.append(
            f'<rect class="cell" x="{(column - 0.5) * side:g}" y="{(-row - 0.5) * side:g}" width="{side:g}" '
            f'height="{side:g}" fill="rgb({_CELL_RGB}/{0.45 * share:.2f})"><title>{title}</title></rect>'
        )
    return squares


def _dots(points: Iterable[tuple[float, float]], kind: str, colour: str) -> str:
    """Draw lines of no length, whose ends keep their size however far the map is zoomed."""
    lines = "".join(f"M{x} {y}h0" for x, y in dict.fromkeys(points))
    return f'<path class="dot {kind}" stroke="{colour}" d="{lines}"/>' if lines else ""


def _view_box(points: Sequence[tuple[float, float]]) -> str:
    xs, ys = zip(*points, strict=True)
    width, height = max(xs) - min(xs), max(ys) - min(ys)
    margin = _MARGIN * max(width, height) + max(0, _LEAST_MAP_M - max(width, height)) / 2
    return f"{min(xs) - margin:.2f} {min(ys) - margin:.2f} {width + 2 * margin:.2f} {height + 2 * margin:.2f}"
