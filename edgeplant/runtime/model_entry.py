"""One model of a bundle, as its manifest lists it."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.engines.spec import PIXELS, InputFormat
from edgeplant.runtime.preprocess import Preprocess

REFERENCES = "references.npz"  # `inputs`, (n, height, width, 3) uint8 RGB, and `output_I_J`: input I's output J


@dataclass(frozen=True)
class ModelEntry:
    """A model's files, with the engine that runs them and the processing on either side."""

    name: str
    engine: str
    precision: str
    files: tuple[str, ...]  # all that the engine loads; it is given the first
    preprocess: Preprocess
    postprocess: Postprocess
    classes: tuple[str, ...] = ()  # its own, where they are not the bundle's
    references: str = REFERENCES
    input_format: InputFormat = PIXELS

    @property
    def format_version(self) -> int:
        """The oldest manifest format that can hold this entry. Readers of version 1 feed every model uint8 NHWC."""
        return 1 if self.input_format == PIXELS else 2

    def to_dict(self) -> dict[str, Any]:
        entry = asdict(self)
        size_wh = entry["preprocess"].pop("size_wh")
        input_format = entry.pop("input_format")
        entry["input"] = {"size_wh": size_wh, **input_format}
        return entry

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> ModelEntry:
        model_input = entry["input"]
        width, height = model_input["size_wh"]
        settings: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in entry["preprocess"].items()
        }
        return cls(
            name=entry["name"],
            engine=entry["engine"],
            precision=entry["precision"],
            files=tuple(entry["files"]),
            preprocess=Preprocess((int(width), int(height)), **settings),
            postprocess=Postprocess.from_dict(entry["postprocess"]),
            classes=tuple(entry["classes"]),
            references=entry["references"],
            input_format=InputFormat(
                dtype=model_input.get("dtype", PIXELS.dtype),
                layout=model_input.get("layout", PIXELS.layout),
            ),
        )
