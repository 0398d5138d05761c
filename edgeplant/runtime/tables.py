"""Results as rows, for a CSV file or a DataFrame."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgeplant.runtime.errors import PhotoError, require
from edgeplant.runtime.files import write_csv
from edgeplant.runtime.results import Result

Row = dict[str, Any]
_FRAME_COLUMNS = ("frame", "seconds")
_ANSWER_COLUMNS = ("label", "confidence", "labels", "severity_percent", "severity_over", "grade", "flaw")
_BOX_COLUMNS = ("label", "confidence", "left", "top", "right", "bottom")
_DECIMALS = 6


def photo_row(result: Result | PhotoError) -> Row:
    """One photo's row. One that is unusable or cannot be read has no figures, so that no sum or mean counts it."""
    if isinstance(result, PhotoError):
        return result.to_dict()
    row = _whereabouts(result) | {"label": result.label, "flaw": result.flaw}
    if result.unusable:
        return row
    row["labels"] = "; ".join(result.labels)
    if result.confidence is not None:
        row["confidence"] = round(result.confidence, _DECIMALS)
    rule = result.severity_rule if result.segments is None else result.segments.rule
    if rule is not None and (severity := result.severity) is not None:
        row["severity_percent"] = round(100 * severity, _DECIMALS - 2)
        row["severity_over"] = rule.over
        row["grade"] = rule.grade(severity)
    return row | _by_class(result)


def box_rows(result: Result) -> list[Row]:
    """A row for each box, with the area of its mask, the severity of a leaf and the number of a track, if any."""
    boxes = result.boxes
    if boxes is None or result.unusable:
        return []
    rows = []
    for index, xyxy in enumerate(boxes.xyxy.tolist()):
        values = result.classes[boxes.class_id[index]], float(boxes.confidence[index]), *xyxy
        row = _whereabouts(result) | dict(zip(_BOX_COLUMNS, values, strict=True))
        if boxes.masks is not None:
            row["area"] = boxes.masks[index].area
        if result.frame is not None:
            row["track"] = result.frame.tracks.get(index)
        rows.append(row)
    for leaf in result.leaves:
        rows[leaf.box].update(severity_percent=100 * leaf.severity, grade=leaf.grade)
    return rows


def write_table(path: Path, rows: Sequence[Row]) -> None:
    """Write photos' rows as a CSV file. Excel takes that for UTF-8 only by a byte order mark, which ASCII can spare."""
    header = _columns(rows, _ANSWER_COLUMNS, last=["error"])
    is_ascii = all(str(value).isascii() for row in rows for value in (*row, *row.values()))
    cells = ([row.get(name) for name in header] for row in rows)
    write_csv(path, header, cells, "utf-8" if is_ascii else "utf-8-sig")


def dataframe(results: Result | Iterable[Result | PhotoError], boxes: bool) -> Any:
    """A pandas DataFrame with a row for each photo, or for each box."""
    pandas = require("pandas")
    if isinstance(results, Result):
        results = [results]
    if boxes:
        rows = [row for result in results if isinstance(result, Result) for row in box_rows(result)]
        return pandas.DataFrame(rows, columns=_columns(rows, _BOX_COLUMNS))
    rows = [photo_row(result) for result in results]
    return pandas.DataFrame(rows, columns=_columns(rows, _ANSWER_COLUMNS, last=["error"]))


def _whereabouts(result: Result) -> Row:
    if result.frame is None:
        return {"image": result.image}
    return {"image": result.image, "frame": result.frame.number, "seconds": result.frame.seconds}


def _by_class(result: Result) -> Row:
    """Each class's boxes, or else its connected patches of lesion, or else its probability."""
    if result.boxes is not None:
        counts = np.bincount(result.boxes.class_id, minlength=len(result.classes)).tolist()
        return {f"count_{name}": count for name, count in zip(result.classes, counts, strict=True)}
    if (segments := result.segments) is not None:
        return {f"count_{segments.classes[index]}": len(segments.regions([index])) for index in segments.rule.lesions}
    probabilities = zip(result.classes, result.probabilities.tolist(), strict=True)
    return {f"probability_{name}": round(probability, _DECIMALS) for name, probability in probabilities}


def _columns(rows: Sequence[Row], always: Sequence[str], last: Sequence[str] = ()) -> list[str]:
    """The columns that every such table has, around those that only some rows bring."""
    present = dict.fromkeys(name for row in rows for name in row)
    first = ["image", *(name for name in _FRAME_COLUMNS if name in present), *always]
    return [*first, *(name for name in present if name not in first and name not in last), *last]
