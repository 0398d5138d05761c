"""Durations, shares and image sizes as people type them."""

from __future__ import annotations

import re

MIN_SIDE, MAX_SIDE = 16, 4096
_PART = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*(ms|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s|$)\s*")
_SECONDS = {"": 1.0, "s": 1.0, "m": 60.0, "h": 3600.0}


def parse_duration(value: object) -> float:
    """Seconds, from 90, "90s", "20m", "20 min" or "1h30m"."""
    text = str(value).strip().lower()
    parts = _PART.findall(text[:100])
    unclear = len(parts) > 1 and not parts[-1][1]  # 1h30
    seconds = sum(float(number) * (0.001 if unit == "ms" else _SECONDS[unit[:1]]) for number, unit in parts)
    if _PART.sub("", text[:100]) or unclear or seconds <= 0:
        raise ValueError(f"expected a duration such as 90s, 20m or 1h30m, got {value!r}")
    return seconds


def parse_share(value: object) -> float:
    """0.05, from 0.05 or "5%"."""
    text = str(value).strip()
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise ValueError(f"expected a share such as 0.05 or 5%, got {value!r}") from None


def parse_size_wh(value: object) -> tuple[int, int]:
    """(width, height), from 224, "640x384" or [640, 384]."""
    parts = value if isinstance(value, list | tuple) else re.split("[x\u00d7]", str(value).lower())
    sides = [int(text) if (text := str(part).strip()).isdecimal() else 0 for part in parts]
    if len(sides) not in (1, 2) or not all(MIN_SIDE <= side <= MAX_SIDE for side in sides):
        raise ValueError(f"expected a size such as 224 or 640x384, {MIN_SIDE} to {MAX_SIDE} a side, got {value!r}")
    return sides[0], sides[-1]


def format_size_wh(size_wh: tuple[int, int]) -> int | str:
    return size_wh[0] if size_wh[0] == size_wh[1] else f"{size_wh[0]}x{size_wh[1]}"
