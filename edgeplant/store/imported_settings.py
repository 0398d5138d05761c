"""The `imported` section of a recipe."""

from __future__ import annotations

import csv
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from edgeplant.store.model_settings import Color, CropShare, Interpolation, Mean, Resize, SizeWH, Std
from edgeplant.store.section import Section


def _parse_names(value: Any) -> Any:
    """Read `rust,healthy` as a row of a CSV file, in which quotes protect a name that has a comma."""
    if not isinstance(value, str):
        return value
    rows = csv.reader(value.splitlines(), skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]


class ImportedSettings(Section):
    """How a model that another tool trained saw its photos. None: as its file says, or as is usual for its kind."""

    name: str | None = None  # timm's name for the architecture; None: model.name, unless the model only teaches
    imgsz: SizeWH | None = None  # likewise
    classes: Annotated[list[str] | None, BeforeValidator(_parse_names)] = Field(default=None, min_length=1)
    resize: Resize | None = None
    crop_pct: CropShare | None = None
    interpolation: Interpolation | None = None
    color: Color | None = None
    mean: Mean | None = None
    std: Std | None = None
    check: bool = True  # try the usual alternatives on val, and stop if one scores far better

    @property
    def of_model(self) -> dict[str, Any]:
        """The settings that were given, and that the `model` section has too."""
        return self.model_dump(mode="json", exclude={"classes", "check"}, exclude_none=True)
