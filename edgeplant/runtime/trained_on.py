"""trained_on.json: the digests of the photos that a bundle learned from, by which `eval` knows them again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgeplant.runtime.files import read_document, sha256_of, write_document
from edgeplant.runtime.manifest import FORMAT_VERSION, TRAINED_ON


@dataclass(frozen=True)
class TrainedOn:
    """The photos that a bundle has seen, as digests."""

    digests: frozenset[str]
    from_elsewhere: frozenset[str] = frozenset()  # those of `digests` that are a target's or an earlier run's
    field_val: frozenset[str] | None = None  # the external val photos of its confidence fit; None before that fit
    unknown: Mapping[str, Any] = field(default_factory=dict, repr=False)  # a newer release's keys, to write back

    @classmethod
    def read(cls, bundle: Path) -> TrainedOn:
        stored = read_document(bundle / TRAINED_ON, FORMAT_VERSION)
        digests = frozenset(stored.pop("digests"))
        from_elsewhere = frozenset(stored.pop("from_elsewhere", ()))
        field_val = frozenset(stored.pop("field_val")) if "field_val" in stored else None
        return cls(digests, from_elsewhere, field_val, unknown=stored)

    def save(self, bundle: Path) -> str:
        """Write the file into a bundle's folder, and return its SHA-256 for the manifest."""
        stored = {"digests": sorted(self.digests), "from_elsewhere": sorted(self.from_elsewhere)}
        if self.field_val is not None:
            stored["field_val"] = sorted(self.field_val)
        write_document(bundle / TRAINED_ON, FORMAT_VERSION, {**stored, **self.unknown})
        return sha256_of(bundle / TRAINED_ON)
