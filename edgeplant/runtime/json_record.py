"""The base of the typed values that stand for JSON objects in stored files."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from typing import Any, ClassVar, TypeVar

_Record = TypeVar("_Record", bound="JsonRecord")


@dataclass(frozen=True, kw_only=True)
class JsonRecord:
    """A frozen dataclass whose fields are the keys of a JSON object, in order.

    A key that is missing takes its field's default, so an older record still reads. A key that this release does not
    know is kept in `unknown` and written back, so rewriting a newer record loses nothing.
    """

    NESTED: ClassVar[Mapping[str, type[JsonRecord]]] = {}  # the keys whose values are records themselves

    unknown: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def from_dict(cls: type[_Record], stored: Mapping[str, Any]) -> _Record:
        """Read a stored object. Raises TypeError if it lacks a key that has no default."""
        names = {each.name for each in cls._stored_fields()}
        known = {key: value for key, value in stored.items() if key in names}
        unknown = {key: value for key, value in stored.items() if key not in names}
        for key, record_type in cls.NESTED.items():
            if known.get(key) is not None:
                known[key] = record_type.from_dict(known[key])
        return cls(**known, unknown=unknown)

    def to_dict(self) -> dict[str, Any]:
        """Return the object to store. A field at its default is left out, unless `_always_written` names it."""
        always_written = self._always_written()
        stored = {}
        for each in self._stored_fields():
            value = getattr(self, each.name)
            if each.name not in always_written and value == _default_of(each):
                continue
            stored[each.name] = value.to_dict() if isinstance(value, JsonRecord) else value
        return {**stored, **self.unknown}

    def _always_written(self) -> Collection[str]:
        return ()

    @classmethod
    def _stored_fields(cls) -> list[Field[Any]]:
        return [each for each in fields(cls) if each.name != "unknown"]


def _default_of(each: Field[Any]) -> object:
    if each.default_factory is not MISSING:
        return each.default_factory()
    return each.default
