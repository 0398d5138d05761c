"""The time charts, as SVG. They stretch to the page's width, and their text keeps its size."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from html import escape

from edgeplant.field.report.survey import Survey

# In pixels.
_HEIGHT = 200
_TOP = 14
_BOTTOM = 28
# In percent of the width.
_LEFT = 12
_RIGHT = 98
_LEAST_CHART_SHARE = 0.004  # at the top of a chart's axis
_MOST_TIME_LABELS = 4
_DAY_S = 86400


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

    def xy(index: float, share: float) -> tuple[str, float]:
        x = _LEFT + (_RIGHT - _LEFT) * index / len(bins)
        y = _HEIGHT - _BOTTOM - (_HEIGHT - _TOP - _BOTTOM) * share / (ticks * step)
        return f"{x:.2f}%", round(y, 1)

    parts = []
    for tick in range(ticks + 1):
        _, y = xy(0, tick * step)
        parts.append(_line(xy(0, tick * step), xy(len(bins), tick * step), "#dfe6e1"))
        parts.append(_text(f"{_LEFT - 1}%", y + 4, f"{100 * tick * step:g}%", "end"))
    time_format = _time_format(survey.bin_s, span_s=survey.bin_s * len(bins))
    for index in range(0, math.ceil(0.9 * len(bins)), math.ceil(len(bins) / _MOST_TIME_LABELS)):
        moment = datetime.fromtimestamp(survey.start + index * survey.bin_s, timezone.utc)
        parts.append(_text(xy(index, 0)[0], _HEIGHT - 8, moment.strftime(time_format), "middle"))
    for name, values in reversed(series.items()):
        points = {index: xy(index + 0.5, share) for index, share in enumerate(values) if share is not None}
        parts += [_line(points[index - 1], points[index], colours[name]) for index in points if index - 1 in points]
        parts += [f'<circle cx="{x}" cy="{y}" r="3" fill="{colours[name]}"/>' for x, y in points.values()]
    return f'<svg height="{_HEIGHT}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'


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


def _line(start: tuple[str, float], end: tuple[str, float], colour: str) -> str:
    return f'<line x1="{start[0]}" y1="{start[1]}" x2="{end[0]}" y2="{end[1]}" stroke="{colour}" stroke-width="1.5"/>'


def _text(x: str, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
