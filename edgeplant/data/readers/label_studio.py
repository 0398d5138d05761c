"""Read Label Studio's exports JSON, JSON-MIN and CSV: choices, rectangles, polygons, ellipses and brush strokes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from edgeplant.data.dataset import Shape, Skipped
from edgeplant.data.readers.columns import key
from edgeplant.data.readers.folder import Folder
from edgeplant.data.readers.label_studio_tasks import Result, Task, read_tasks
from edgeplant.data.readers.reading import (
    Entry,
    Reading,
    blaming,
    box,
    class_name,
    ellipse,
    number,
    outline,
    painted,
    points_of,
    regions_or_tags,
    stated_size,
)
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.runtime.photos import MAX_PIXELS, read_header
from edgeplant.store.data_settings import DataSettings

_CLASS_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "brushlabels", "labels", "choices", "taxonomy")
_GEOMETRY_KEYS = frozenset({"x", "points", "rle", "vertices", "imageDataURL"})
_LIKELY_QUESTIONS = ("label", "labels", "class", "choice", "disease", "diagnosis", "category")
_DISAGREEMENT = "its annotations in Label Studio differ; delete all but one, or mark one as ground truth"
_CHANNELS = 4  # a brush stroke is an RGBA picture


def read(folder: Folder, settings: DataSettings) -> Reading:
    reading = Reading("shapes")
    tagged = []
    for file in folder.annotations(".json", ".csv", ".tsv"):
        tasks = read_tasks(file)
        if tasks:
            reading.used.add(file)
        for task in tasks:
            with blaming(task.where):
                name = _photo_name(task.image)
            photo = folder.photo_named(name, file, task.where)
            if photo is None:
                reading.lacks_photo(name, file)
            elif not task.annotations:
                reading.listed[photo] = folder.split_of(photo, file)
            else:
                tagged += _add_task(Entry(photo, file, split=folder.split_of(photo, file)), task, reading)
    question = _class_question([answers for _, answers in tagged], reading, settings)
    return regions_or_tags(reading, [replace(entry, labels=answers.get(question, ())) for entry, answers in tagged])


def _photo_name(address: str) -> str:
    """Return the path in an address such as `/data/local-files/?d=may/1.jpg` or `s3://bucket/may/1.jpg`."""
    if not address.startswith("/data/") and "://" not in address:
        return address
    parts = urlsplit(address)
    local = parse_qs(parts.query.replace("+", "%2B")).get("d")
    return local[0] if local else unquote(parts.path).lstrip("/")


def _add_task(entry: Entry, task: Task, reading: Reading) -> list[tuple[Entry, dict[str, tuple[str, ...]]]]:
    """Add a photo's regions to `reading`. Returns the photo with its answer to each question, unless it is skipped."""
    try:
        with blaming(task.where):
            size_wh = _size_of(entry.photo, [result for results in task.annotations for result in results])
            versions = [(_regions(results, size_wh), _answers(results)) for results in task.annotations]
        outcomes = [([(each.label, each.xyxy) for each in drawn if each], answers) for drawn, answers in versions]
        if any(outcome != outcomes[0] for outcome in outcomes):
            raise PhotoError(entry.photo, _DISAGREEMENT)
    except PhotoError as error:
        reading.other_images.add(entry.photo)
        reading.skipped.append(Skipped(str(entry.photo), error.reason))
        return []
    drawn, answers = versions[0]
    reading.add_drawn(replace(entry, shapes=tuple(filter(None, drawn)), stated_wh=size_wh), len(drawn))
    return [(entry, answers)]


def _size_of(photo: Path, results: Sequence[Result]) -> tuple[int, int]:
    sizes = (stated_size(result.get("original_width"), result.get("original_height")) for result in results)
    return next(filter(None, sizes), None) or read_header(photo).size_wh


def _is_region(result: Result) -> bool:
    return not _GEOMETRY_KEYS.isdisjoint(result.get("value", ()))


def _classes_in(result: Result) -> list[str]:
    chosen: list[Any] = next((result["value"][name] for name in _CLASS_KEYS if result.get("value", {}).get(name)), [])
    return [class_name(each[-1] if isinstance(each, list) else each) for each in chosen]  # a taxonomy gives paths


def _answers(results: Sequence[Result]) -> dict[str, tuple[str, ...]]:
    """Return what was chosen for the whole photo, by the name of the question."""
    whole = (result for result in results if not _is_region(result))
    return {str(each.get("from_name", "")): tuple(sorted(names)) for each in whole if (names := _classes_in(each))}


def _class_question(answers: Sequence[dict[str, tuple[str, ...]]], reading: Reading, settings: DataSettings) -> str:
    """Find which of the questions about whole photos asks for the class."""
    questions = {key(name): name for each in answers for name in each}
    if not questions or any(entry.shapes for entry in reading.entries):
        return next(iter(questions.values()), "")
    if settings.label_column:
        wanted = [key(settings.label_column)]
    else:
        wanted = list(questions if len(questions) == 1 else _LIKELY_QUESTIONS)
    found = [questions[name] for name in wanted if name in questions]
    if len(found) != 1:
        raise EdgeplantError(
            f"The photos in {min(reading.used)} have answers to {', '.join(questions.values()):.200}. "
            "Say which is the class, as in --set data.label_column=NAME."
        )
    return found[0]


def _regions(results: Sequence[Result], size_wh: tuple[int, int]) -> list[Shape | None]:
    """Return each region, or None for one with no area. Results with one id are a region and what is said of it."""
    by_id = defaultdict(list)
    for index, result in enumerate(results):
        if _is_region(result):
            by_id[result.get("id", index)].append(result)
    return [_shape(parts, size_wh) for parts in by_id.values()]


def _shape(parts: Sequence[Result], size_wh: tuple[int, int]) -> Shape | None:
    value = parts[0]["value"]
    if "vertices" in value or "imageDataURL" in value:
        raise ValueError("vectors and bitmasks are not read; draw polygons or brush strokes")
    if "x" in value and "height" not in value and "radiusX" not in value:  # a key point
        return None
    names = next(filter(None, map(_classes_in, sorted(parts, key=lambda part: "choices" in part["value"]))), [])
    if len(names) != 1:
        raise ValueError(f"a region needs one class, and one has {len(names)}")
    (label,) = names
    if "rle" in value:
        return painted(label, _decode_brush(value["rle"], size_wh), (0, 0), size_wh)
    scale = np.array(size_wh) / 100  # coordinates are percentages
    if "points" in value:
        points = points_of(value["points"]) * scale
        return outline(label, [points]) if len(points) >= 3 else None

    def pixels(across: str, down: str) -> list[float]:
        return (np.array([number(value[across]), number(value[down])]) * scale).tolist()

    x, y = pixels("x", "y")
    radians = math.radians(number(value.get("rotation") or 0))
    if "radiusX" in value:
        radius_x, radius_y = pixels("radiusX", "radiusY")
        return ellipse(label, x, y, radius_x, radius_y, radians)
    width, height = pixels("width", "height")
    # A rectangle turns about its first corner.
    corners = complex(x, y) + np.array([0, width, height * 1j, width + height * 1j]) * np.exp(1j * radians)
    return box(label, *map(float, (corners.real.min(), corners.imag.min(), corners.real.max(), corners.imag.max())))


def _decode_brush(packed: Any, size_wh: tuple[int, int]) -> np.ndarray:
    """Decode a brush stroke to (height, width) bool.

    Its bits hold the number of values, their size, four sizes that a run's length may have, and then the runs. Each
    run says whether it repeats one value or lists them all.
    """
    bits = "".join(f"{byte:08b}" for byte in bytes(list(packed)))
    position = 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        if position > len(bits):
            raise ValueError("a brush stroke is cut short")
        return int(bits[position - count : position], 2)

    width, height = size_wh
    total = take(32)
    if width * height > MAX_PIXELS or total != width * height * _CHANNELS:
        raise ValueError(f"a brush stroke does not have the photo's {width}x{height} pixels")
    value_bits = take(5) + 1
    length_bits = [take(4) + 1 for _ in range(4)]
    values = np.zeros(total, np.uint8)
    start = 0
    while start < total:
        repeats = take(1)
        end = start + 1 + take(length_bits[take(2)])
        values[start:end] = take(value_bits) if repeats else [take(value_bits) for _ in range(start, end)]
        start = end
    return values.reshape(height, width, _CHANNELS)[..., -1] > 127
