"""The report's page: one file, which needs no network."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from html import escape
from pathlib import Path

from edgeplant.field.records import FINDING, NOTHING, STATUSES, UNSURE, UNUSABLE
from edgeplant.field.report import charts, maps
from edgeplant.field.report.colours import STATUS_COLOURS, disease_colours
from edgeplant.field.report.conclusion import conclusion_of, title_of
from edgeplant.field.report.markup import coordinates, counted, duration, legend, moment, note, percent, table
from edgeplant.field.report.pictures import Cards
from edgeplant.field.report.selection import SHORT_DIGEST
from edgeplant.field.report.survey import Survey, Tally
from edgeplant.runtime.vote import is_lesion

MOST_GAPS = 100
MOST_RUNS = 50
_MOST_LINES = 7  # in a chart


def render(survey: Survey, folder: Path, out: Path) -> str:
    """Return the page for the log in `folder`, to be saved in `out`. A section with nothing to show is left out."""
    # Of every disease that the models know, so that none's colour depends on which others were found.
    known = (name for run in survey.runs for name in json.loads(run.classes) if name not in run.setting("healthy"))
    colours = disease_colours([*filter(is_lesion, known), *survey.diseases])
    cards = Cards(survey, folder, out, STATUS_COLOURS | colours)
    findings = cards.gallery(FINDING)
    unsure = cards.gallery(UNSURE)
    sections = {
        "Where": maps.where(survey, cards, colours),
        "By disease": _diseases(survey),
        "Worst places": maps.worst_cells(survey),
        "Findings": findings,
        "Over time": _over_time(survey, {name: colours[name] for name in survey.ranked_diseases()[:_MOST_LINES]}),
        "Gaps in coverage": _gaps(survey),
        "Unsure": unsure,
        "Runs": _runs(survey),
    }
    body = _heading(survey, folder)
    body += "".join(f"<h2>{title}</h2>{content}" for title, content in sections.items() if content)
    script = Path(__file__).with_name("report.js").read_text(encoding="utf-8")
    parts = {
        "title": escape(title_of(survey)),
        "body": body + cards.script(),
        "script": script,
        "hash": f"sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}",
    }
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    return re.sub(r"\{\{(\w+)}}", lambda name: parts[name[1]], template)


def _heading(survey: Survey, folder: Path) -> str:
    words = {FINDING: "with disease", NOTHING: "with nothing found"}
    found = (status for status in STATUSES if survey.statuses[status])
    counts = ", ".join(f"{survey.statuses[status]:,} {words.get(status, status)}" for status in found)
    about = f"The log in the folder {folder.resolve().name} has {counted(survey.frames.total(), 'frame')}"
    if survey.span is not None and not survey.is_undated:
        about += f" from {moment(survey.span[0])} to {moment(survey.span[1])}"
    about += f", which gave {counted(len(survey.marks), 'observation')}: {counts or 'none'}. Times are UTC."
    parts = [
        f"<h1>{escape(title_of(survey))}</h1>",
        f'<p class="conclusion">{escape(conclusion_of(survey))}</p>',
        *(f'<p class="notice">{escape(notice)}</p>' for notice in survey.notices),
        note(about),
    ]
    return "".join(parts)


def _severity_of(survey: Survey) -> str:
    return "severity" if survey.severity_over is None else f"severity of the {survey.severity_over}"


def _diseases(survey: Survey) -> str:
    keys = ("incidence", "share_of_frames", "severity", "worst_severity")
    rows = [
        [name, f"{row['findings']:,}", *(percent(row[key]) for key in keys)]
        for name, row in survey.summary()["diseases"].items()
    ]
    if not rows:
        return ""
    if survey.has_incidence:
        judged = counted(survey.judged.total(), "observation")
        meaning = f"Incidence is the share of the {judged} that were neither unsure nor unusable."
    else:
        meaning = "The model has no healthy class, so its objects give no incidence; go by the share of frames."
    if survey.severity_over == "frame":
        meaning += " The model outlines no leaf, so severity is a share of the frame, and depends on the distance."
    header = ["Disease", "Findings", "Incidence", "Share of frames", f"Mean {_severity_of(survey)}", "Worst"]
    return table(header, rows, numbers=range(1, 6)) + note(meaning)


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
    measures[f"Mean {_severity_of(survey)} in the findings"] = severity
    parts = []
    for title, measure in measures.items():
        if chart := charts.time_chart(survey, colours, measure, title):
            parts.append(f"<h3>{title}, for each {duration(survey.bin_s)}</h3>{chart}")
    if not parts:
        return ""
    return "".join(parts) + legend(colours.items())


def _gaps(survey: Survey) -> str:
    longest = sorted(survey.gaps, key=lambda gap: gap.seconds, reverse=True)[:MOST_GAPS]
    rows = [
        [moment(gap.start), duration(gap.seconds), gap.kind, gap.reason or "", coordinates(gap.position)]
        for gap in sorted(longest, key=lambda gap: gap.start)
    ]
    text = f"Of the frames, {survey.frames[UNUSABLE]:,} were unusable, and {survey.frames[UNSURE]:,} unsure."
    if len(rows) < len(survey.gaps):
        text += (
            f" These are the {len(rows)} longest of {len(survey.gaps):,} gaps; `field report --json` lists them all."
        )
    if not rows:
        return note(text)
    return table(["From", "For", "What", "Why", "Where"], rows, numbers=[1]) + note(text)


def _runs(survey: Survey) -> str:
    rows = [
        [moment(run.started), duration(run.last_alive - run.started), run.source, run.task, run.bundle[:SHORT_DIGEST]]
        for run in survey.runs[-MOST_RUNS:]
    ]
    return table(["Started", "For", "Source", "Task", "Bundle"], rows, numbers=[1]) if rows else ""
