"""The page on which a classifier's guesses are confirmed or corrected. It needs no other file and no server."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from pathlib import Path

import cv2

from edgeplant.report.pages import data_uri, write_page
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.results import Result
from edgeplant.store.suggestions import LABELS, PAGE

_LONGEST_SIDE = 1600
_PIXELS_IN_PAGE = 400e6  # squares of the longer side, in all, so that a browser can hold a page of any length
_JPEG_QUALITY = 85


def write_labelling_page(folder: Path, final_folder: Path, photos: Sequence[tuple[str, Result]]) -> None:
    """Write the page into `folder`. `photos` has each one's path from there, and the model's answer.

    The table that the page saves names the photos in `final_folder`, so that it is a dataset wherever it is put.
    """
    side = min(_LONGEST_SIDE, int((_PIXELS_IN_PAGE / len(photos)) ** 0.5))
    items = [
        {
            "file": (final_folder / name).as_posix(),
            "picture": _picture(folder / name, side),
            "guess": result.labels,
            "probabilities": [round(float(each), 3) for each in result.probabilities],
        }
        for name, result in photos
    ]
    _, first = photos[0]
    task = {
        "id": hashlib.sha256(ascii(items).encode()).hexdigest(),  # under which the browser keeps the work so far
        "table": LABELS,
        "folder": final_folder.name,
        "classes": first.classes,
        "multiLabel": first.multi_label,
        "photos": items,
    }
    write_page(folder / PAGE, "labelling.html", name=final_folder.name, task=task)


def _picture(path: Path, longest_side: int) -> str:
    bgr = read_photo(path, longest_side)
    scale = longest_side / max(bgr.shape[:2])
    if scale < 1:
        size_wh = [max(1, round(side * scale)) for side in bgr.shape[1::-1]]
        bgr = cv2.resize(bgr, size_wh, interpolation=cv2.INTER_AREA)
    _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    return data_uri(jpeg.tobytes(), "image/jpeg")
