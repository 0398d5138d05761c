"""Small pieces of a page, and of its sentences."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from html import escape

from edgeplant.field.frames import Position, format_time


def table(header: Sequence[str], rows: Sequence[Sequence[str]], numbers: Collection[int]) -> str:
    """`numbers` has the indices of the columns that are aligned to the right. An empty column is left out."""
    filled = [index for index in range(len(header)) if any(row[index] for row in rows)]

    def line(tag: str, cells: Sequence[str]) -> str:
        parts = []
        for index in filled:
            attributes = ' class="number"' if index in numbers else ""
            parts.append(f"<{tag}{attributes}>{escape(cells[index])}</{tag}>")
        return f"<tr>{''.join(parts)}</tr>"

    body = "".join(line("td", row) for row in rows)
    return f'<div class="scroll"><table><thead>{line("th", header)}</thead><tbody>{body}</tbody></table></div>'


def legend(keys: Iterable[tuple[str, str]]) -> str:
    items = "".join(f'<span><i style="background:{colour}"></i>{escape(name)}</span> ' for name, colour in keys)
    return f'<p class="legend">{items}</p>'


def note(text: str) -> str:
    return f'<p class="muted">{escape(text)}</p>'


def percent(share: float | None, digits: int = 1) -> str:
    return "" if share is None else f"{share:.{digits}%}"


def severity_in_words(severity: float | None, over: str | None) -> str:
    """The first release's logs do not say what a severity is a share of."""
    if severity is None or over is None:
        return percent(severity)
    return f"{percent(severity)} of the {over}"


def moment(time: float) -> str:
    return format_time(time)[:19].replace("T", " ")


def duration(seconds: float) -> str:
    """Write a duration in its two largest units, as 2 min 5 s."""
    if seconds < 10:
        return f"{round(seconds, 1):g} s"
    parts: list[str] = []
    left = round(seconds)
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count} {unit}" if count else "")
    return " ".join(parts[:2]).strip()


def coordinates(place: Position | None) -> str:
    return "" if place is None else f"{place.latitude:.6f}, {place.longitude:.6f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
