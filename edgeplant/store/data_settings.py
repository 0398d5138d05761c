"""The `data` section of a recipe."""

from __future__ import annotations

import math
from typing import Annotated, Literal

from pydantic import Field, model_validator

from edgeplant.store.section import AnyCase, FilePath, Section


class SplitRatios(Section):
    """The shares of our own split, for a dataset that brings none."""

    train: float = Field(0.8, gt=0, le=1)
    val: float = Field(0.1, ge=0, lt=1)
    test: float = Field(0.1, ge=0, lt=1)

    @model_validator(mode="after")
    def _whole(self) -> SplitRatios:
        if not math.isclose(total := self.train + self.val + self.test, 1, abs_tol=1e-6):
            raise ValueError(f"train, val and test must add up to 1, not {total:g}; give all three")
        return self


class DataSettings(Section):
    root: FilePath | None = None  # a dataset folder or file
    split: SplitRatios = SplitRatios()
    group_by: str | None = None
    unlabelled: Annotated[Literal["skip", "background"] | None, AnyCase] = None
    label_map: str | dict[str, str | None] | None = None  # a file, a shipped map's name, or the map itself
    exclude: FilePath | None = None  # an exclusion list, as `data audit` writes it
