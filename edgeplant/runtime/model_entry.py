"""One model of a bundle, as its manifest lists it."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import PurePosixPath
from typing import Any

from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.engines.spec import PIXELS, InputFormat
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.preprocess import Preprocess

REFERENCES = "references.npz"  # `inputs`, (n, height, width, 3) uint8 RGB, and `output_I_J`: input I's output J


@dataclass(frozen=True)
class ModelEntry:
    """A model's files, with the engine that runs them and the processing on either side."""

    name: str
    engine: str
    precision: str
    files: tuple[str, ...]  # all that the engine may load; it is given the first
    preprocess: Preprocess
    postprocess: Postprocess
    classes: tuple[str, ...] = ()  # its own, where they are not the bundle's
    references: str = REFERENCES
    input_format: InputFormat = PIXELS

    @property
    def format_version(self) -> int:
        """The oldest manifest format that can hold this entry.

        Readers of version 1 feed every model uint8 NHWC, and those of version 2 would run bfloat16 as FP32. Before
        version 4 there are no crops, no Pillow filters and no BGR.
        """
        preprocess = self.preprocess
        if preprocess.crops or preprocess.pillow_filter or preprocess.color != "rgb":
            return 4
        if self.precision == "bf16":
            return 3
        return 1 if self.input_format == PIXELS else 2

    @property
    def loaded_files(self) -> list[str]:
        """Its files without a second graph, since a device loads only one of the two. The first is the larger."""
        second_graph = ENGINES[self.engine].int8.second_graph if self.engine in ENGINES else None
        return [name for name in self.files if PurePosixPath(name).name != second_graph]

    def to_dict(self) -> dict[str, Any]:
        entry = asdict(self)
        size_wh = entry["preprocess"].pop("size_wh")
        if self.format_version < 4:  # its readers refuse a key that they do not know
            del entry["preprocess"]["crop_pct"], entry["preprocess"]["pillow_filter"]
        input_format = entry.pop("input_format")
        if not self.postprocess.nms_across_classes:  # a runtime that lacks the key refuses the bundle
            del entry["postprocess"]["nms_across_classes"]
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
