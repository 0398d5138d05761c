"""A study's stored sentences and setting names, in words for a reader who does not build networks."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

# The terms of `describe_model`, the verdicts, the advice and the notes. They are stored, and the terminal shows them.
_TERMS = {
    r"(?:(?<=on val)|(?<=%)) to stage (\d+)": r" when cut after layer group \1",
    r" to stage (\d+)": r" cut after layer group \1",
    r", 1 frozen stage\b": ", its first layer group not retrained",
    r", (\d+) frozen stages\b": r", its first \1 layer groups not retrained",
    r", frozen with a linear head\b": ", only its last layer trained",
    r", pruned by (\d+%)": r", \1 of its channels removed",
    r", distilled\b": ", taught by another model",
    r", ((?:INT|FP)(\d+)) on ": r", in \2-bit numbers (\1) on ",
    r"\b(passed|failed) its gate\b": r"\1 the export check",
    r"-point gate\b": "-point export check",
    r"^the winner's graph\b": "the same network as the winner",
    r"^dropped: ": "not trained: ",
    r"^stopped: ": "stopped early: ",
}
_SETTINGS = {
    "model.name": "network",
    "model.stages": "layer groups kept",
    "model.imgsz": "input size",
    "model.prune": "share of channels removed",
    "train.freeze": "layer groups not retrained",
    "train.distill": "weight of the teacher",
    "train.lr": "learning rate",
    "export.calibration.method": "calibration",
    "export.calibration.samples": "calibration photos",
    "classifier.name": "classifier",
    "classifier.stages": "classifier's layer groups kept",
    "classifier.imgsz": "classifier's input size",
}


def plain_words(text: str) -> str:
    """Reword the terms of the trade in one of a study's sentences."""
    for term, plain in _TERMS.items():
        text = re.sub(term, plain, text)
    return text


def describe_settings(settings: Mapping[str, Any]) -> str:
    """Such as `learning rate 0.002, epochs 15`."""
    parts = []
    for key, value in settings.items():
        if value is None:
            value = "all" if key.endswith(".stages") else "default"
        elif isinstance(value, float):
            value = f"{value:.3g}"
        name = _SETTINGS.get(key, key.rpartition(".")[2].replace("_", " "))
        parts.append(f"{name} {value}")
    return ", ".join(parts)
