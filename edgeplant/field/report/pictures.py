"""The observations that a reader can open on the page, each with its picture, its place and its source."""

from __future__ import annotations

import base64
import itertools
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

import cv2
import numpy as np

from edgeplant.field.records import FINDING, UNSURE
from edgeplant.field.report.markup import coordinates, moment, note, percent, severity_in_words
from edgeplant.field.report.survey import Mark, Survey
from edgeplant.field.snapshots import FOLDERS
from edgeplant.runtime.progress import clock

MOST_IN_GALLERY = {FINDING: 48, UNSURE: 12}
MOST_EMBEDDED = 300  # pictures. The page finds the others beside itself.
_THUMBNAIL_SIDE = 420
_THUMBNAIL_QUALITY = 70
_UNSURE_BOX = (0, 196, 217)  # BGR


def picture_of(folder: Path, status: str, snapshot: str | None) -> Path | None:
    """Return an observation's picture, unless the cap has taken it, or it is from before a revision."""
    if not snapshot or Path(snapshot).parent != Path(FOLDERS.get(status, "none")):
        return None
    path = folder / snapshot
    return path if path.is_file() and path.resolve().is_relative_to(folder.resolve()) else None


def title_of(mark: Mark) -> str:
    if mark.status == FINDING:
        return ", ".join(mark.labels)
    if mark.status == UNSURE and mark.labels and mark.labels != (UNSURE,):
        return f"unsure, perhaps {', '.join(mark.labels)}"
    return mark.status if mark.reason is None else f"{mark.status}: {mark.reason}"


class Cards:
    """Collects what the page's script shows of each observation that is on a map or in a gallery."""

    def __init__(self, survey: Survey, folder: Path, out: Path, colours: Mapping[str, str]) -> None:
        self._survey = survey
        self._folder = folder
        self._out = out
        self._colours = colours
        self._runs = {run.id: run for run in survey.runs}
        self._numbers: dict[str, int] = {}  # by the observation's id
        self._cards: list[dict[str, Any]] = []
        self._embedded = 0

    def gallery(self, status: str) -> str:
        """Show the surest pictures of each label, the labels taking turns. Call it first: its pictures are embedded."""
        by_label: dict[tuple[str, ...], list[Mark]] = defaultdict(list)
        marks = (mark for mark in self._survey.marks if mark.status == status and mark.snapshot)
        for mark in sorted(marks, key=lambda mark: -(mark.confidence or 0)):
            by_label[mark.labels].append(mark)
        in_turns = (mark for turn in itertools.zip_longest(*by_label.values()) for mark in turn if mark)
        figures = list(itertools.islice(self._figures(in_turns), MOST_IN_GALLERY[status]))
        if not figures:
            return ""
        count = note(f"{len(figures)} of {self._survey.statuses[status]:,}. Select one to enlarge it.")
        return f'<div class="gallery">{"".join(figures)}</div>{count}'

    def number_of(self, mark: Mark, embed: bool = True) -> int:
        """Return the number by which the script finds an observation's card."""
        if mark.id not in self._numbers:
            card = self._card(mark)
            if embed and "file" in card and self._embedded < MOST_EMBEDDED:
                card["picture"] = self._thumbnail(mark)
            self._numbers[mark.id] = len(self._cards)
            self._cards.append(card)
        return self._numbers[mark.id]

    def script(self) -> str:
        data = json.dumps(self._cards, separators=(",", ":")).replace("<", "\\u003c")
        return f'<script type="application/json" id="cards">{data}</script>'

    def _figures(self, marks: Iterable[Mark]) -> Iterable[str]:
        for mark in marks:
            thumbnail = self._thumbnail(mark)
            if thumbnail is None:
                continue
            title = escape(title_of(mark))
            colour = self._colours.get(mark.labels[0] if mark.status == FINDING else mark.status)
            yield (
                f'<figure><button data-card="{self.number_of(mark, embed=False)}"><img alt="{title}" src="{thumbnail}">'
                f'</button><figcaption><b><i style="background:{colour}"></i>{title} {percent(mark.confidence, 0)}</b>'
                f"{escape(mark.photo or moment(mark.time))}</figcaption></figure>"
            )

    def _card(self, mark: Mark) -> dict[str, Any]:
        run = self._runs[mark.session]
        source = run.source
        if mark.photo is not None:
            source = mark.photo
        elif run.setting("video") and run.setting("start") is not None:
            source += f", at {clock(mark.time - run.setting('start'))}"
        card = {
            "title": title_of(mark),
            "confidence": percent(mark.confidence, 0),
            "severity": severity_in_words(mark.severity, run.setting("severity_over")),
            "time": moment(mark.time),
            "place": coordinates(mark.position),
            "source": source,
            "link": self._link_to_photo(run.setting("path"), mark.photo),
            "file": quote(str(mark.snapshot)) if picture_of(self._folder, mark.status, mark.snapshot) else "",
            "id": mark.id,
        }
        return {key: value for key, value in card.items() if value}

    def _link_to_photo(self, source: str | None, photo: str | None) -> str:
        if source is None or photo is None:
            return ""
        path = Path(source) if Path(source).is_file() else Path(source, photo)
        if not path.is_file():
            return ""
        try:
            return "./" + quote(os.fsencode(Path(os.path.relpath(path, self._out.resolve())).as_posix()))
        except ValueError:  # it is on another drive
            return path.as_uri()

    def _thumbnail(self, mark: Mark) -> str | None:
        """Return a small JPEG of the picture as a data address, or None if it is gone or damaged."""
        path = picture_of(self._folder, mark.status, mark.snapshot)
        jpeg = b"" if path is None else path.read_bytes()
        pixels = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR) if jpeg else None
        if pixels is None:
            return None
        scale = min(1.0, _THUMBNAIL_SIDE / max(pixels.shape[:2]))
        size_wh = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
        small = cv2.resize(pixels, size_wh, interpolation=cv2.INTER_AREA)
        if mark.status == UNSURE and mark.boxes:  # the frame is stored as it was, and may show many leaves
            for box in json.loads(mark.boxes):
                left, top, right, bottom = (round(scale * value) for value in box["xyxy"])
                cv2.rectangle(small, (left, top), (right, bottom), _UNSURE_BOX, thickness=2)
        self._embedded += 1
        encoded = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, _THUMBNAIL_QUALITY])[1]
        return f"data:image/jpeg;base64,{base64.b64encode(encoded.tobytes()).decode()}"
