"""A photo with its result written above it."""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np

from edgeplant.runtime.results import Result

_NARROWEST, _WIDEST = 400, 1600


def caption(result: Result) -> str:
    parts = (f"{label} {result.probabilities[result.classes.index(label)]:.0%}" for label in result.labels)
    return ", ".join(parts) or "no class found"


def write_overlay(bgr: np.ndarray, result: Result, path: Path) -> None:
    scale = min(max(bgr.shape[:2]), _WIDEST) / max(bgr.shape[:2])
    scale = max(scale, _NARROWEST / max(bgr.shape[:2]))
    size_wh = [max(1, round(side * scale)) for side in bgr.shape[1::-1]]
    picture = cv2.resize(bgr, size_wh, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    text, font = caption(result), cv2.FONT_HERSHEY_SIMPLEX
    band = max(28, size_wh[0] // 20)
    picture = cv2.copyMakeBorder(picture, band, 0, 0, 0, cv2.BORDER_CONSTANT, value=(32, 36, 28))
    size = min(band / 44, 0.94 * size_wh[0] / cv2.getTextSize(text, font, 1, 1)[0][0])
    cv2.putText(picture, text, (size_wh[0] // 50, band * 3 // 4), font, size, (255, 255, 255), 1, cv2.LINE_AA)
    path.write_bytes(cv2.imencode(".jpg", picture)[1].tobytes())
