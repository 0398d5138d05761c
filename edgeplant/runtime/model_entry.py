"""One model of a bundle, as its manifest lists it."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.preprocess import Preprocess

REFERENCES = "references.npz"  # `inputs`, (n, height, width, 3) uint8 RGB, and `output_I_J`: input I's output J


@dataclass(frozen=True)
class ModelEntry:
    name: str
    engine: str
    precision: str
    files: tuple[str, ...]  # all that the engine loads; it is given the first
    preprocess: Preprocess
    postprocess: Postprocess
    classes: tuple[str, ...] = ()  # its own, where they are not the bundle's
    references: str = REFERENCES

    def to_dict(self) -> dict[str, Any]:
        entry = asdict(self)
        entry["input"] = {"size_wh": entry["preprocess"].pop("size_wh"), "dtype": "uint8", "layout": "NHWC"}
        return entry

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> ModelEntry:
        width, height = entry["input"]["size_wh"]
        settings: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in entry["preprocess"].items()}
        preprocess = Preprocess((int(width), int(height)), **settings)
        postprocess = Postprocess.from_dict(entry["postprocess"])
        return cls(
            *(entry["name"], entry["engine"], entry["precision"], tuple(entry["files"]), preprocess, postprocess),
            classes=tuple(entry.get("classes", ())),
            references=entry.get("references", REFERENCES),
        )
