"""Durations, shares and image sizes as people type them."""

from __future__ import annotations

import re

MIN_SIDE = 16
MAX_SIDE = 4096
_MOST_DURATION_CHARACTERS = 100  # which bounds the time that the pattern can take
_DURATION_PART = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*(ms|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s|$)\s*")
_SECONDS_BY_INITIAL = {"": 1.0, "s": 1.0, "m": 60.0, "h": 3600.0}


def parse_duration(value: object) -> float:
    """Return the seconds in 90, "90s", "20m", "20 min" or "1h30m"."""
    text = str(value).strip().lower()[:_MOST_DURATION_CHARACTERS]
    parts = _DURATION_PART.findall(text)
    seconds = sum(float(number) * _seconds_in(unit) for number, unit in parts)
    leftover = _DURATION_PART.sub("", text)
    lacks_last_unit = len(parts) > 1 and not parts[-1][1]  # 1h30
    if leftover or lacks_last_unit or seconds <= 0:
        raise ValueError(f"expected a duration such as 90s, 20m or 1h30m, got {value!r}")
    return seconds


def _seconds_in(unit: str) -> float:
    return 0.001 if unit == "ms" else _SECONDS_BY_INITIAL[unit[:1]]


def parse_share(value: object) -> float:
    """Return 0.05 for 0.05 or "5%"."""
    text = str(value).strip()
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise ValueError(f"expected a share such as 0.05 or 5%, got {value!r}") from None
    return number / 100 if text.endswith("%") else number


def parse_size_wh(value: object) -> tuple[int, int]:
    """Return (width, height) for 224, "640x384" or [640, 384]."""
    parts = value if isinstance(value, list | tuple) else re.split("[x\u00d7]", str(value).lower())
    texts = [str(part).strip() for part in parts]
    if len(texts) not in (1, 2) or not all(text.isdecimal() and MIN_SIDE <= int(text) <= MAX_SIDE for text in texts):
        raise ValueError(f"expected a size such as 224 or 640x384, {MIN_SIDE} to {MAX_SIDE} a side, got {value!r}")
    return int(texts[0]), int(texts[-1])


def format_size_wh(size_wh: tuple[int, int]) -> int | str:
    """Return a size as it is typed: 224 for a square, and else such as "640x384"."""
    width, height = size_wh
    return width if width == height else f"{width}x{height}"
