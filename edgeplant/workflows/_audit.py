"""`edgeplant data audit` finds what is wrong with a dataset, and which photos to leave out."""

from __future__ import annotations

from collections.abc import Mapping
from os import fspath
from pathlib import Path
from typing import Any

from edgeplant.pipeline.audit import audit_dataset
from edgeplant.report.audit import FINDINGS, Audit
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.writing import overwriting
from edgeplant.workflows._arguments import Location


def audit(
    data: Location,
    out: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    label_check: bool = True,
    imgsz: int | None = None,
    overwrite: bool = False,
) -> Audit:
    """Audit a dataset, and write the page, the findings and an exclusion list into the folder `out`.

    `label_check` looks for wrong labels, on pictures of `imgsz` pixels a side. It needs pretrained weights.
    """
    with overwriting(out, overwrite, FINDINGS):
        return audit_dataset(resolve_recipe(fspath(data), overrides), Path(out), label_check=label_check, imgsz=imgsz)
