"""Bring Label Studio's three exports into one form: tasks, each a photo with its annotations."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from edgeplant.data.readers.columns import key
from edgeplant.data.readers.reading import blaming, mentions
from edgeplant.runtime.photos import PHOTO_SUFFIXES
from edgeplant.store.text import read_json, read_table

Result = Mapping[str, Any]  # one region or answer, as the JSON export writes it
_SIGNS = ("from_name", "lead_time", "annotation_id", "file_upload", "/data/upload/", "/data/local-files/", 'labels"')
_BOOKKEEPING = frozenset({"id", "annotator", "annotationid", "createdat", "updatedat", "leadtime", "agreement"})


@dataclass(frozen=True)
class Task:
    """A photo's address, and the results of each annotation that counts. Predictions and skips never do."""

    image: str
    where: str
    annotations: list[list[Result]] = field(default_factory=list)


def read_tasks(file: Path) -> list[Task]:
    """Return a file's tasks, or none if it is no export of Label Studio's."""
    if not mentions(file, *_SIGNS):
        return []
    if file.suffix.lower() != ".json":
        table = read_table(file, lambda cells: _is_flat(dict.fromkeys(cells)))
        rows = [] if table is None else [(line, dict(zip(table.header, row, strict=True))) for line, row in table.rows]
        return _flat_tasks([(f"{file}, line {line}", row) for line, row in rows])
    document = read_json(file)
    if not isinstance(document, list) or not document or not isinstance(document[0], dict):
        return []
    records = [(f"{file}, task {index}", record) for index, record in enumerate(document, 1)]
    if isinstance(document[0].get("data"), dict):
        return [_full_task(where, record) for where, record in records]
    return _flat_tasks(records) if _is_flat(document[0]) else []


def _is_flat(record: Mapping[str, Any]) -> bool:
    """Tell whether a record is a row of JSON-MIN or CSV."""
    names = set(map(key, record))
    if len(names & {"annotator", "annotationid", "leadtime"}) > 1:
        return True
    return any(
        isinstance(value, str) and value.startswith(("/data/upload/", "/data/local-")) for value in record.values()
    )


def _full_task(where: str, record: Any) -> Task:
    with blaming(where):
        annotations = record.get("annotations") or record.get("completions") or []
        done = [each for each in annotations if not each.get("was_cancelled") and not each.get("skipped")]
        trusted = [each for each in done if each.get("ground_truth")] or done
        return Task(record["data"][_image_field(record["data"])], where, [list(each["result"]) for each in trusted])


def _flat_tasks(records: list[tuple[str, Any]]) -> list[Task]:
    """Gather the rows of each photo, since these exports have one for each annotation."""
    tasks: dict[str, Task] = {}
    for where, record in records:
        with blaming(where):
            image_field = _image_field(record)
            if not record[image_field]:  # such as a row of totals
                continue
            task = tasks.setdefault(record[image_field], Task(record[image_field], where))
            fields = {
                name: each for name, each in record.items() if name != image_field and key(name) not in _BOOKKEEPING
            }
            results = [result for name, value in fields.items() for result in _results_in(name, value)]
            if results or any(value for name, value in record.items() if key(name) in ("annotationid", "annotator")):
                task.annotations.append(results)
    return list(tasks.values())


def _results_in(name: str, value: Any) -> list[Result]:
    """Return the results that one field holds: a choice, several choices, or a list of regions."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        value = json.loads(value)
    if value is None or value == "":
        return []
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, dict) for item in items):
        return [{"from_name": name, "value": {"choices": [str(item) for item in items]}}]
    sizes = ("original_width", "original_height")
    return [{"from_name": name, "value": item, **{size: item.get(size) for size in sizes}} for item in items]


def _image_field(fields: Mapping[str, Any]) -> str:
    """Find the field with the photo's address, which each project names as it likes."""
    texts = {name: value for name, value in fields.items() if isinstance(value, str)}
    if "image" in texts:
        return "image"
    for name, text in texts.items():
        if any(suffix in unquote(text).lower() for suffix in PHOTO_SUFFIXES):
            return name
    raise ValueError("the task names no photo")
