"""Reading what a page sends. Anyone who has seen the QR code can send anything, so every value is checked."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

MOST_CHARACTERS = 400
MOST_CONTAINERS = 100_000  # lists and objects in one message; each costs far more memory than its bracket
MOST_COUNT = 2**31 - 1


class BadMessageError(ValueError):
    """A message is not what our page sends."""


@dataclass(frozen=True)
class Fields:
    """A JSON object, whose values are checked as they are taken."""

    values: Mapping[str, Any]

    @classmethod
    def parse(cls, body: bytes) -> Fields:
        if body.count(b"[") + body.count(b"{") > MOST_CONTAINERS:
            raise BadMessageError(f"it has more than {MOST_CONTAINERS:,} lists and objects")
        try:
            return cls._of(json.loads(body), "it")
        except RecursionError as error:
            raise BadMessageError("it is nested too deeply") from error
        except ValueError as error:
            raise BadMessageError("it is not a JSON object") from error

    @classmethod
    def _of(cls, value: object, name: str) -> Fields:
        if not isinstance(value, dict):
            raise BadMessageError(f"{name} is not an object")
        return cls(value)

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def part(self, key: str) -> Fields:
        return self._of(self.values.get(key), key)

    def parts(self, key: str, most: int) -> list[Fields]:
        return [self._of(value, key) for value in self._list(key, most)]

    def flag(self, key: str) -> bool:
        value = self.values.get(key)
        if not isinstance(value, bool):
            raise BadMessageError(f"{key} is neither true nor false")
        return value

    def text(self, key: str) -> str:
        """Return a text that is safe to print: cut short, and without control characters."""
        value = self.values.get(key)
        if not isinstance(value, str):
            raise BadMessageError(f"{key} is not a text")
        return "".join(each if each.isprintable() else " " for each in value[:MOST_CHARACTERS]).strip()

    def number(self, key: str, most: float, least: float = 0) -> float:
        return float(_in_range(self.values.get(key), key, least, most))

    def count(self, key: str, most: int = MOST_COUNT, least: int = 0) -> int:
        return _whole(self.values.get(key), key, least, most)

    def numbers(self, key: str, longest: int, most: float, least: float = 0) -> list[float]:
        return [float(_in_range(value, key, least, most)) for value in self._list(key, longest)]

    def counts(self, key: str, longest: int, most: int = MOST_COUNT) -> list[int]:
        return [_whole(value, key, 0, most) for value in self._list(key, longest)]

    def _list(self, key: str, longest: int) -> list[Any]:
        value = self.values.get(key)
        if not isinstance(value, list) or len(value) > longest:
            raise BadMessageError(f"{key} is not a list of at most {longest:,}")
        return value


def _in_range(value: object, key: str, least: float, most: float) -> float:
    """NaN fails both comparisons, and the bounds must be finite, which keeps infinity out."""
    assert math.isfinite(least) and math.isfinite(most)
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most:
        raise BadMessageError(f"{key} is not a number from {least:g} to {most:g}")
    return value


def _whole(value: object, key: str, least: int, most: int) -> int:
    number = _in_range(value, key, least, most)
    if not isinstance(number, int):
        raise BadMessageError(f"{key} is not a whole number")
    return number
