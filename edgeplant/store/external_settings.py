"""The `external` section of a recipe."""

from __future__ import annotations

from typing import Annotated

from edgeplant.store.section import DataName, FileOrName, Section


class ExternalSettings(Section):
    """Labelled photos from elsewhere, each a dataset or a recipe. They are never trained on."""

    test: Annotated[str | None, DataName] = None  # only ever reported
    val: Annotated[str | None, DataName] = None  # fits the confidence, and decides a sweep
    label_map: Annotated[str | dict[str, str | None] | None, FileOrName] = None
