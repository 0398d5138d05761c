"""The head of a report: when the survey was, and what it found."""

from __future__ import annotations

from datetime import date, datetime, timezone

from edgeplant.field.records import UNSURE, UNUSABLE
from edgeplant.field.report.markup import coordinates, counted, percent, severity_in_words
from edgeplant.field.report.survey import Survey

_MOST_NAMED = 3  # diseases


def title_of(survey: Survey) -> str:
    if survey.span is None:
        return "Field survey"
    first, last = (_day(datetime.fromtimestamp(time, timezone.utc).date()) for time in survey.span)
    days = first if first == last else f"{first} to {last}"
    if survey.is_undated:
        return f"Field survey of an unknown date, analysed on {days}"
    return f"Field survey, {days}"


def conclusion_of(survey: Survey) -> str:
    judged = survey.judged.total()
    names = survey.ranked_diseases()
    if not names:
        if not judged and not survey.judged_frames.total():
            return "Nothing could be judged, so this survey says nothing about disease."
        looked_at = counted(judged, "observation") if judged else counted(survey.judged_frames.total(), "frame")
        return " ".join([f"No disease was found in {looked_at}.", *_unjudged(survey)])
    sentences = [_finding(survey, name) for name in names[:_MOST_NAMED]]
    if len(names) > _MOST_NAMED:
        sentences.append(f"The table has {counted(len(names) - _MOST_NAMED, 'rarer disease')}.")
    if cells := survey.worst_cells():
        field, key, cell = cells[0]
        place = coordinates(field.place_of(*key, survey.cell_m))
        sentences.append(f"Look first around {place}, which has {counted(cell.findings, 'finding')}.")
    return " ".join([*sentences, *_unjudged(survey)])


def _day(day: date) -> str:
    return f"{day.day} {day:%B %Y}"


def _finding(survey: Survey, name: str) -> str:
    tally = survey.diseases[name]
    if survey.has_incidence:
        judged = survey.judged.total()
        how_often = f"in {tally.findings:,} of {counted(judged, 'observation')} ({percent(tally.findings / judged, 0)})"
    else:
        how_often = "once" if tally.findings == 1 else f"{tally.findings:,} times"
    sentence = f"{name[:1].upper()}{name[1:]} was found {how_often}"
    if tally.severity is not None:
        sentence += f", with a mean severity of {severity_in_words(tally.severity, survey.severity_over)}"
    return f"{sentence}."


def _unjudged(survey: Survey) -> list[str]:
    parts = [f"{survey.statuses[status]:,} {status}" for status in (UNSURE, UNUSABLE) if survey.statuses[status]]
    return [f"That leaves out {' and '.join(parts)}."] if parts else []
