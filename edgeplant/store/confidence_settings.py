"""The `confidence` section of a recipe."""

from __future__ import annotations

from pydantic import Field

from edgeplant.store.section import Section, Share


class ConfidenceSettings(Section):
    """How a classifier with one label to a photo is calibrated, and when it abstains."""

    temperature: bool = True  # fit one on val
    max_error: Share | None = Field(default=None, gt=0, lt=1)  # among the answers that are not `unsure`
