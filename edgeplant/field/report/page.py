"""The report's page: one file, with no script and nothing to fetch."""

from __future__ import annotations

import base64
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edgeplant.field.frames import format_time
from edgeplant.field.records import FINDING, UNSURE, UNUSABLE
from edgeplant.field.report import charts
from edgeplant.field.report.survey import CAMERA_OUT, Mark, Survey, Tally
from edgeplant.runtime.progress import clock

MOST_PICTURES = {FINDING: 48, UNSURE: 12}
MOST_GAPS = 100
MOST_SESSIONS = 50
_THUMBNAIL_SIDE = 360
_THUMBNAIL_QUALITY = 75


def render(survey: Survey, folder: Path) -> str:
    """Return the page for the log in `folder`. A section with nothing to show is left out."""
    summary = survey.summary()
    colours = dict(zip(summary["diseases"], charts.PALETTE, strict=False))
    sections = {
        "Where": _where(survey, summary, colours),
        "By disease": _diseases(survey, summary),
        "Over time": _over_time(survey, colours),
        "Gaps in coverage": _gaps(survey),
        "Findings": _gallery(survey, folder, FINDING),
        "Unsure": _gallery(survey, folder, UNSURE),
        "Sessions": _sessions(survey),
    }
    body = _heading(survey, summary, folder)
    body += "".join(f"<h2>{title}</h2>{content}" for title, content in sections.items() if content)
    return Path(__file__).with_name("report.html").read_text(encoding="utf-8").replace("<!-- body -->", body)


def _heading(survey: Survey, summary: Mapping[str, Any], folder: Path) -> str:
    counts = [f"{count:,} {status}" for status, count in summary["observations"].items() if count]
    listed = ", ".join(counts) if counts else "none"
    parts = [
        f"<h1>Field report: {escape(folder.resolve().name)}</h1>",
        _note(f"{summary['frames']:,} frames gave {len(survey.marks):,} observations: {listed}. Times are UTC."),
    ]
    lost: Counter[str] = Counter()
    for session in survey.sessions:
        if session["lost"]:
            lost.update(json.loads(session["lost"]))
    parts += [f'<p class="notice">{escape(what.capitalize())}: {count:,}.</p>' for what, count in lost.items()]
    return "".join(parts)


def _where(survey: Survey, summary: Mapping[str, Any], colours: Mapping[str, str]) -> str:
    drawing = charts.field_map(survey, colours)
    if not drawing:
        return _note("Nothing has a position. It comes from --gps, or from a photo's EXIF.")
    keys = list(colours.items())
    if len(summary["diseases"]) > len(colours):
        keys.append(("other diseases", charts.OTHER))
    keys += [(status, colour) for status, colour in charts.STATUS_COLOURS.items() if survey.statuses[status]]
    note = f"{summary['located']:,} of {len(survey.marks):,} have a position."
    if any(gap.kind == CAMERA_OUT for gap in survey.gaps):
        note += " A cross is where the camera went out."
    return drawing + _legend(keys) + _note(note)


def _diseases(survey: Survey, summary: Mapping[str, Any]) -> str:
    if not summary["diseases"]:
        return _note("No finding." if survey.judged_frames else "No frame could be judged.")
    keys = ("incidence", "share_of_frames", "severity", "worst_severity")
    rows = (
        [name, f"{row['findings']:,}", *(_percent(row[key]) for key in keys)]
        for name, row in summary["diseases"].items()
    )
    if survey.has_incidence:
        judged = survey.judged.total()
        meaning = f"Incidence is the share of the {judged:,} observations that were neither unsure nor unusable."
    else:
        meaning = "The model has no healthy class, so its objects give no incidence; go by the share of frames."
    header = ["Disease", "Findings", "Incidence", "Share of frames", "Mean severity", "Worst severity"]
    return _table(header, rows, numbers=range(1, 6)) + _note(f"{meaning} Severity needs a segmenter.")


def _over_time(survey: Survey, colours: Mapping[str, str]) -> str:
    def tally(name: str, index: int) -> Tally:
        return survey.over_time.get((name, index), Tally())

    def incidence(name: str, index: int) -> float | None:
        judged = survey.judged[index]
        return tally(name, index).findings / judged if judged else None

    def share_of_frames(name: str, index: int) -> float | None:
        judged = survey.judged_frames[index]
        return tally(name, index).frames / judged if judged else None

    def severity(name: str, index: int) -> float | None:
        return tally(name, index).severity

    measures = {"Incidence": incidence} if survey.has_incidence else {"Share of frames": share_of_frames}
    measures["Mean severity of the findings"] = severity
    parts = []
    for title, measure in measures.items():
        if chart := charts.time_chart(survey, colours, measure, title):
            parts.append(f"<h3>{title}, for each {clock(survey.bin_s)}</h3>{chart}")
    if not parts:
        return ""
    return "".join(parts) + _legend(colours.items())


def _gaps(survey: Survey) -> str:
    longest = sorted(survey.gaps, key=lambda gap: gap.end - gap.start, reverse=True)[:MOST_GAPS]
    rows = [
        [
            _moment(gap.start),
            clock(gap.end - gap.start),
            gap.kind,
            "" if gap.reason is None else gap.reason,
            f"{gap.position.latitude:.6f}, {gap.position.longitude:.6f}" if gap.position else "",
        ]
        for gap in sorted(longest, key=lambda gap: gap.start)
    ]
    note = f"{survey.frames[UNUSABLE]:,} frames were unusable, and {survey.frames[UNSURE]:,} unsure."
    if len(rows) < len(survey.gaps):
        note += f" These are the {len(rows)} longest of {len(survey.gaps):,} gaps."
    if not rows:
        return _note(note)
    return _table(["From", "For", "What", "Why", "Where"], rows, numbers=[1]) + _note(note)


def _gallery(survey: Survey, folder: Path, status: str) -> str:
    """Show the surest pictures of each label, the labels taking turns."""
    by_label: dict[str | None, list[Mark]] = defaultdict(list)
    for mark in sorted(survey.marks, key=lambda mark: 0 if mark.confidence is None else -mark.confidence):
        if mark.status == status and mark.snapshot:
            by_label[mark.label].append(mark)
    in_turns = (mark for turn in itertools.zip_longest(*by_label.values()) for mark in turn if mark)
    figures = list(itertools.islice(_figures(in_turns, folder), MOST_PICTURES[status]))
    if not figures:
        return ""
    return f'<div class="gallery">{"".join(figures)}</div>' + _note(f"{len(figures)} of {survey.statuses[status]:,}.")


def _figures(marks: Iterable[Mark], folder: Path) -> Iterator[str]:
    for mark in marks:
        thumbnail = _thumbnail(folder, str(mark.snapshot))
        if thumbnail is None:
            continue
        label = mark.label if mark.label else "nothing"
        if mark.status == UNSURE:
            label += "?"
        yield (
            f'<figure><img alt="" src="data:image/jpeg;base64,{base64.b64encode(thumbnail).decode()}">'
            f"<figcaption><b>{escape(label)} {_percent(mark.confidence, 0)}</b> {_moment(mark.time)}</figcaption>"
            "</figure>"
        )


def _thumbnail(folder: Path, snapshot: str) -> bytes | None:
    """Return a small JPEG of a snapshot, or None if it is damaged or the cap has taken it."""
    path = (folder / snapshot).resolve()
    if not (path.is_relative_to(folder.resolve()) and path.is_file()):
        return None
    jpeg = path.read_bytes()
    pixels = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR) if jpeg else None
    if pixels is None:
        return None
    height, width = pixels.shape[:2]
    longest = max(height, width, _THUMBNAIL_SIDE)
    size_wh = [max(1, side * _THUMBNAIL_SIDE // longest) for side in (width, height)]
    small = cv2.resize(pixels, size_wh, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, _THUMBNAIL_QUALITY])[1].tobytes()


def _sessions(survey: Survey) -> str:
    if not survey.sessions:
        return ""
    rows = [
        [
            _moment(session["started"]),
            clock(session["last_alive"] - session["started"]),
            session["source"],
            session["task"],
            session["bundle"][:12],
        ]
        for session in survey.sessions[-MOST_SESSIONS:]
    ]
    return _table(["Started", "For", "Source", "Task", "Bundle"], rows, numbers=[1])


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], numbers: Sequence[int]) -> str:
    """`numbers` has the indices of the columns that are aligned to the right."""

    def line(tag: str, cells: Sequence[str]) -> str:
        parts = []
        for index, cell in enumerate(cells):
            attributes = ' class="number"' if index in numbers else ""
            parts.append(f"<{tag}{attributes}>{escape(cell)}</{tag}>")
        return f"<tr>{''.join(parts)}</tr>"

    body = "".join(line("td", row) for row in rows)
    return f'<div class="scroll"><table><thead>{line("th", header)}</thead><tbody>{body}</tbody></table></div>'


def _legend(keys: Iterable[tuple[str, str]]) -> str:
    items = "".join(f'<span><i style="background:{colour}"></i>{escape(name)}</span> ' for name, colour in keys)
    return f'<p class="legend">{items}</p>'


def _note(text: str) -> str:
    return f'<p class="muted">{escape(text)}</p>'


def _percent(share: float | None, digits: int = 1) -> str:
    return "" if share is None else f"{share:.{digits}%}"


def _moment(time: float) -> str:
    return format_time(time)[:19].replace("T", " ")
