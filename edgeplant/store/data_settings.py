"""The `data` section of a recipe."""

from __future__ import annotations

import math
import re
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from edgeplant.store.section import AnyCase, FileOrName, FilePath, Section


class SplitRatios(Section):
    """The shares of our own split, for a dataset that brings none."""

    train: float = Field(default=0.8, gt=0, le=1)
    val: float = Field(default=0.1, ge=0, lt=1)
    test: float = Field(default=0.1, ge=0, lt=1)

    @model_validator(mode="after")
    def _check_sum(self) -> SplitRatios:
        total = self.train + self.val + self.test
        if not math.isclose(total, 1, abs_tol=1e-6):
            raise ValueError(f"train, val and test must add up to 1, not {total:g}; give all three")
        return self


def _parse_colour(value: Any) -> Any:
    """Read `"#ff0000"` as `[255, 0, 0]`."""
    if isinstance(value, str) and re.fullmatch("#[0-9a-fA-F]{6}", value):
        return tuple(bytes.fromhex(value[1:]))
    if value is None:
        raise ValueError('give a pixel value, [R, G, B], or "#rrggbb" with the quotes')
    return value


RULES = 2  # raised when files that were read without an error are read otherwise
Format = Literal[
    "yolo",
    "coco",
    "voc",
    "labelme",
    "via",
    "masks",
    "cvat",
    "label-studio",
    "box-table",
    "roboflow-csv",
    "csv",
    "excel",
    "huggingface",
    "folders",
]
Byte = Annotated[int, Field(ge=0, le=255)]
MaskValue = Annotated[Annotated[int, Field(ge=0)] | tuple[Byte, Byte, Byte], BeforeValidator(_parse_colour)]


class Source(Section):
    """One part of a dataset, such as one day's photos. A bare path stands for `path`."""

    path: str  # a folder or an annotation file, from the dataset's root
    format: Annotated[Format | None, AnyCase] = None
    split: Annotated[Literal["train", "val", "test"] | None, AnyCase] = None  # puts all of it in one split

    @property
    def is_outside(self) -> bool:
        """Whether its path leads out of the root."""
        path = PureWindowsPath(self.path)  # which takes both kinds of slash
        return bool(path.anchor) or ".." in path.parts


def _as_source(value: Any) -> Any:
    return {"path": str(value)} if isinstance(value, str | int) else value


def _as_dataset(value: Any) -> Any:
    return {"root": value} if isinstance(value, str | int | Path) else value


class DataSettings(Section):
    """Where a dataset is, how to read it, and how to split it."""

    root: FilePath | None = None  # a dataset folder or file
    # Parts of the root, each with its own format or split. None: all of it.
    sources: list[Annotated[Source, BeforeValidator(_as_source)]] | None = Field(default=None, min_length=1)
    format: Annotated[Format | None, AnyCase] = None  # None: inferred
    classes: list[str] | None = Field(default=None, min_length=1)  # names by number, for labels that are numbers
    mask_values: dict[str, MaskValue] | None = Field(default=None, min_length=1)  # class -> pixel value or RGB
    mask_folder: str | None = None  # the folder of masks to use, by its name
    label_column: str | None = None  # the column of a CSV, or the attribute of VIA's regions, that holds the class
    label_separator: Annotated[Literal["space", "comma", "semicolon", "bar", "none"] | None, AnyCase] = (
        None  # in a cell
    )
    multi_label: bool | None = None  # whether a photo may have any number of classes. None: inferred
    box_format: Annotated[Literal["xyxy", "xywh", "cxcywh"] | None, AnyCase] = None  # the order of a table's numbers
    class_folder: Annotated[Literal["first", "last", "all"] | None, AnyCase] = None  # which nested folder is the class
    split: SplitRatios = SplitRatios()
    group_by: str | None = None
    unlabelled: Annotated[Literal["skip", "background"] | None, AnyCase] = None
    # A file, a shipped map's name, or the map itself.
    label_map: Annotated[str | dict[str, str | None] | None, FileOrName] = None
    exclude: FilePath | None = None  # an exclusion list, as `data audit` writes it
    # Further datasets, as `retrain` adds them, whose photos all go to train. A bare path stands for `root`.
    added: list[Annotated[DataSettings, BeforeValidator(_as_dataset)]] = Field(default_factory=list)
    # The edition of the rules by which files are read. A stored run keeps its own, and so its classes and its task.
    rules: int = Field(default=RULES, ge=1, le=RULES)

    @property
    def has_first_rules(self) -> bool:
        return self.rules == 1
