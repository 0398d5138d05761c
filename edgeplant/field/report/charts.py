"""The map and the time charts, as SVG."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timezone
from html import escape

from edgeplant.field.frames import Position, format_time
from edgeplant.field.records import FINDING, HEALTHY, NOTHING, UNSURE, UNUSABLE
from edgeplant.field.report.survey import CAMERA_OUT, Survey

# Okabe and Ito's, less the green, which is the healthy leaves'.
PALETTE = ("#d55e00", "#0072b2", "#cc79a7", "#e69f00", "#56b4e9", "#6b3fa0", "#8c510a")
OTHER = "#7a1f1f"  # the diseases beyond the palette
OUT = "#000000"
STATUS_COLOURS = {NOTHING: "#b5c4ba", HEALTHY: "#009e73", UNUSABLE: "#555555", UNSURE: "#d9c400"}
_DRAWING_ORDER = (*STATUS_COLOURS, FINDING)  # findings go on top
# In pixels.
_WIDTH = 720
_MARGIN = 30
_MOST_MAP_HEIGHT = 480
_MOST_SCALE_BAR = 150
_SPOT = 3
_CHART_HEIGHT = 220
_CHART_LEFT = 52
_CHART_TOP = 14
_CHART_BOTTOM = 28
_LEAST_MAP_M = 10
_LEAST_CHART_SHARE = 0.004  # at the top of a chart's axis
_MOST_TIME_LABELS = 6
_DAY_S = 86400


class _Projection:
    """Puts places on a map that holds them all, with north up."""

    def __init__(self, places: Sequence[Position]) -> None:
        self.origin = places[0]
        easts, norths = zip(*(place.east_north_m(self.origin) for place in places), strict=True)
        across_m = max(easts) - min(easts)
        down_m = max(norths) - min(norths)
        self.pixels_per_m = min(
            (_WIDTH - 2 * _MARGIN) / max(across_m, _LEAST_MAP_M), _MOST_MAP_HEIGHT / max(down_m, _LEAST_MAP_M)
        )
        self.height = round(down_m * self.pixels_per_m) + 3 * _MARGIN
        self._origin_x = (_WIDTH - across_m * self.pixels_per_m) / 2 - min(easts) * self.pixels_per_m
        self._origin_y = _MARGIN + max(norths) * self.pixels_per_m

    def xy(self, place: Position) -> tuple[float, float]:
        east, north = place.east_north_m(self.origin)
        return round(self._origin_x + east * self.pixels_per_m, 1), round(self._origin_y - north * self.pixels_per_m, 1)


def field_map(survey: Survey, colours: Mapping[str, str]) -> str:
    """Draw the track with its observations and outages. Without any position, the drawing is empty."""
    places = [place for stretch in survey.track for place in stretch]
    places += [mark.position for mark in survey.marks if mark.position]
    if not places:
        return ""
    projection = _Projection(places)
    parts = []
    for stretch in survey.track:
        points = " ".join(f"{x},{y}" for x, y in map(projection.xy, stretch))
        parts.append(f'<polyline points="{points}" class="track"/>')
    parts += _map_marks(survey, colours, projection)
    outages = {projection.xy(gap.position) for gap in survey.gaps if gap.position and gap.kind == CAMERA_OUT}
    for x, y in sorted(outages):
        parts.append(f'<path d="M{x - 6} {y - 6}l12 12m0-12l-12 12" stroke="{OUT}" stroke-width="2"/>')
    parts += _map_footer(projection)
    return _svg(projection.height, parts, "The track, with its observations")


def _map_marks(survey: Survey, colours: Mapping[str, str], projection: _Projection) -> list[str]:
    """Marks of one colour that fall on the same spot are drawn once."""
    circles = []
    drawn = set()
    for mark in sorted(survey.marks, key=lambda mark: _DRAWING_ORDER.index(mark.status)):
        if mark.position is None:
            continue
        x, y = projection.xy(mark.position)
        is_finding = mark.status == FINDING
        colour = colours.get(str(mark.label), OTHER) if is_finding else STATUS_COLOURS[mark.status]
        spot = (x // _SPOT, y // _SPOT, colour)
        if spot in drawn:
            continue
        drawn.add(spot)
        name = mark.label if is_finding else mark.status
        radius = 5 if is_finding else 3
        title = escape(f"{name}, {format_time(mark.time)}")
        circles.append(f'<circle cx="{x}" cy="{y}" r="{radius}" fill="{colour}"><title>{title}</title></circle>')
    return circles


def _map_footer(projection: _Projection) -> list[str]:
    """Draw the scale bar, and say where the map is."""
    height = projection.height
    bar_m = _round_down(_MOST_SCALE_BAR / projection.pixels_per_m)
    bar = bar_m * projection.pixels_per_m
    where = f"north is up; starts at {projection.origin.latitude:.5f}, {projection.origin.longitude:.5f}"
    return [
        f'<path d="M{_MARGIN} {height - 16}v5h{bar:.1f}v-5" fill="none" stroke="#1c2420"/>',
        _text(_MARGIN + bar + 6, height - 10, f"{bar_m:,.0f} m"),
        _text(_WIDTH - 8, height - 10, where, "end"),
    ]


def time_chart(
    survey: Survey, colours: Mapping[str, str], value: Callable[[str, int], float | None], title: str
) -> str:
    """Draw `value(disease, bin)`, a share, as a line for each disease. A line breaks where nothing was measured."""
    bins = range(max([*survey.judged, *survey.judged_frames], default=0) + 1)
    series = {name: [value(name, index) for index in bins] for name in colours}
    measured = [share for shares in series.values() for share in shares if share is not None]
    if not measured:
        return ""
    highest = max(*measured, _LEAST_CHART_SHARE)
    step = _round_down(highest / 2)
    ticks = math.ceil(highest / step - 1e-9)
    plot_height = _CHART_HEIGHT - _CHART_TOP - _CHART_BOTTOM

    def xy(index: float, share: float) -> tuple[float, float]:
        x = _CHART_LEFT + (_WIDTH - _CHART_LEFT - _MARGIN) * index / len(bins)
        y = _CHART_HEIGHT - _CHART_BOTTOM - plot_height * share / (ticks * step)
        return round(x, 1), round(y, 1)

    parts = []
    for tick in range(ticks + 1):
        _, y = xy(0, tick * step)
        parts.append(f'<path d="M{_CHART_LEFT} {y}H{_WIDTH - _MARGIN}" stroke="#dfe6e1"/>')
        parts.append(_text(_CHART_LEFT - 6, y + 4, f"{100 * tick * step:g}%", "end"))
    time_format = _time_format(survey.bin_s, span_s=survey.bin_s * len(bins))
    for index in range(0, len(bins), math.ceil(len(bins) / _MOST_TIME_LABELS)):
        moment = datetime.fromtimestamp(survey.start + index * survey.bin_s, timezone.utc)
        x, _ = xy(index, 0)
        parts.append(_text(x, _CHART_HEIGHT - 8, moment.strftime(time_format), "middle"))
    for name, values in reversed(series.items()):
        points = {index: xy(index + 0.5, share) for index, share in enumerate(values) if share is not None}
        line = "".join(f"{'L' if index - 1 in points else 'M'}{x} {y}" for index, (x, y) in points.items())
        parts.append(f'<path d="{line}" fill="none" stroke="{colours[name]}" stroke-width="1.5"/>')
        parts += [f'<circle cx="{x}" cy="{y}" r="3" fill="{colours[name]}"/>' for x, y in points.values()]
    return _svg(_CHART_HEIGHT, parts, title)


def _time_format(bin_s: float, span_s: float) -> str:
    if bin_s >= _DAY_S:
        return "%Y-%m-%d"
    if bin_s < 60:
        return "%H:%M:%S"
    if span_s <= _DAY_S:
        return "%H:%M"
    return "%m-%d %H:%M"


def _round_down(value: float) -> float:
    """Round down to 1, 2 or 5 times a power of ten."""
    power = 10 ** math.floor(math.log10(value))
    return max(each for each in (1, 2, 5) if each == 1 or each * power <= value) * power


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _svg(height: int, parts: Sequence[str], title: str) -> str:
    return f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'
