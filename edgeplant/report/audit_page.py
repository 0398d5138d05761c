"""An audit's page, on which its user looks at the photos, and keeps or drops each."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import cv2
import numpy as np

from edgeplant.data.dataset import Sample, Shape, Skipped
from edgeplant.data.exclusions import HEADER, REVIEWED, exclusion_line, name_digest
from edgeplant.report.audit import EXCLUSIONS, Audit, Choice, Status
from edgeplant.report.pages import data_uri, write_page
from edgeplant.runtime.errors import PhotoError
from edgeplant.runtime.files import write_atomic
from edgeplant.runtime.photos import read_photo

# These bound the findings that need no decision; audit.json holds everything.
MOST_SHOWN = 60  # photos or sets of them, under one heading
MOST_IN_A_SET = 4
MOST_ROWS = 200
MOST_EMBEDDED = 300  # pictures to decide on, inside the page; the rest are files beside it
PICTURES = "photos"
_LARGE_PIXELS = 800
_THUMBNAIL_PIXELS = 144
_BOX_MARGIN_PIXELS = 12
_BOX_COLOUR_BGR = (200, 0, 255)
_JPEG_QUALITY = 80


def write_audit_page(path: Path, audit: Audit) -> None:
    """Write the findings as an HTML file with its pictures inside it, or past a few hundred, beside it."""
    script = resources.files("edgeplant.report").joinpath("templates/audit.js").read_text(encoding="utf-8")
    numbers = {choice.name: number for number, choice in enumerate(audit.choices)}

    def picture(choice: Choice) -> str | None:
        photo = choice.sample.path if choice.sample else audit.dataset.root / choice.name
        try:
            pixels = read_photo(photo, min_side=_LARGE_PIXELS)
        except PhotoError:
            return None
        size_wh = choice.sample.size_wh if choice.sample else (pixels.shape[1], pixels.shape[0])
        jpeg = _drawn(pixels, size_wh, min(_LARGE_PIXELS, max(*size_wh, 2 * _THUMBNAIL_PIXELS)), choice.shapes)
        if numbers[choice.name] < MOST_EMBEDDED:
            return data_uri(jpeg, "image/jpeg")
        name = f"{PICTURES}/{numbers[choice.name]}.jpg"
        (path.parent / PICTURES).mkdir(exist_ok=True)
        write_atomic(path.parent / name, jpeg)
        return name

    write_page(
        path,
        "audit.html",
        audit=audit,
        status=Status,
        numbers=numbers,
        picture=picture,
        thumbnail=_thumbnail,
        examples_of=_examples_of,
        line_of=lambda choice: exclusion_line(Skipped(choice.name, choice.reason)),
        digest_of=name_digest,
        list_name=EXCLUSIONS,
        list_header=HEADER,
        reviewed_mark=REVIEWED,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        most_shown=MOST_SHOWN,
        most_rows=MOST_ROWS,
    )


def _examples_of(samples: Sequence[Sample]) -> list[Sample]:
    """Choose the few photos of a set to show: first one of each split and labelling, so that the fault is in view."""
    kinds = {(sample.split, frozenset(sample.labels)): sample for sample in reversed(samples)}
    return list(dict.fromkeys([*reversed(kinds.values()), *samples]))[:MOST_IN_A_SET]


def _thumbnail(sample: Sample, shape: Shape | None = None) -> str:
    pixels = read_photo(sample.path, min_side=_THUMBNAIL_PIXELS)
    return data_uri(_drawn(pixels, sample.size_wh, _THUMBNAIL_PIXELS, [shape] if shape else []), "image/jpeg")


def _drawn(pixels: np.ndarray, size_wh: tuple[int, int], side: int, shapes: Sequence[Shape]) -> bytes:
    """Return a photo as a JPEG `side` pixels long. Shapes' boxes are drawn over a margin that shows what sticks out."""
    margin = _BOX_MARGIN_PIXELS if shapes else 0
    scale = (side - 2 * margin) / max(size_wh)
    pixels = cv2.resize(pixels, [max(1, round(each * scale)) for each in size_wh], interpolation=cv2.INTER_AREA)
    pixels = np.pad(pixels, ((margin, margin), (margin, margin), (0, 0)), constant_values=255)
    height, width = pixels.shape[:2]
    # A box far outside the photo is drawn along the picture's edge.
    farthest = np.array([width, height, width, height]) - 2
    for shape in shapes:
        corners = np.clip(np.array(shape.xyxy) * scale + margin, 1, farthest).astype(int).tolist()
        cv2.rectangle(pixels, corners[:2], corners[2:], _BOX_COLOUR_BGR, thickness=2)
    _, jpeg = cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY))
    return jpeg.tobytes()
