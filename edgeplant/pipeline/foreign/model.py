"""What every reader makes of a model's file."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.store.imported_settings import ImportedSettings
from edgeplant.store.model_settings import ModelSettings
from edgeplant.training.network import Network

Changes = Mapping[str, Any]  # keys of the `model` section, with their values

IMAGENET: Changes = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
ZERO_TO_ONE: Changes = {"mean": (0.0, 0.0, 0.0), "std": (1.0, 1.0, 1.0)}
MINUS_ONE_TO_ONE: Changes = {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)}
ZERO_TO_255: Changes = {"mean": (0.0, 0.0, 0.0), "std": (1 / 255, 1 / 255, 1 / 255)}


@dataclass(frozen=True)
class ForeignModel:
    """A file's network, with what the file says of it."""

    task: str
    class_count: int
    classes: tuple[str, ...] | None  # None where the file names none
    settings: Changes  # as the file states them, or as is usual for its library
    network: Callable[[ModelSettings], Network]
    postprocess: Postprocess | None = None  # None: the task's own
    doubts: Sequence[Changes] = ()  # further alternatives to try


Reader = Callable[[Path, ImportedSettings], ForeignModel]


def preprocess_of(model: ModelSettings) -> Preprocess:
    return Preprocess(
        model.imgsz,
        reduced_jpeg=model.reduced_jpeg,
        tile_wh=model.tile,
        tile_overlap=model.tile_overlap,
        **model.light,
        **model.framing,
    )
