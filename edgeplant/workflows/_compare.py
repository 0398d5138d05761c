"""`compare`: models of one task side by side, on the same photos and interleaved on the same machine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from os import fspath
from pathlib import Path
from typing import Any

from edgeplant.pipeline.compare import compare_models
from edgeplant.report.comparison import RECORD, Comparison
from edgeplant.store.recipe import refuse_other_keys, resolve_recipe
from edgeplant.store.writing import overwriting
from edgeplant.workflows._arguments import Location, paths_of


def compare(
    models: Location | Iterable[Location],
    data: Location,
    out: str | Path,
    split: str = "test",
    seconds: float = 3.0,
    threads: int | None = None,
    frame_wh: tuple[int, int] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    overwrite: bool = False,
) -> Comparison:
    """Score and time runs and bundles. A run's score is unexported, and it is timed in FP32 on ONNX Runtime."""
    refuse_other_keys(overrides, "compare", ("data",))
    with overwriting(out, overwrite, RECORD):
        return compare_models(
            folders=paths_of(models),
            settings=resolve_recipe(fspath(data), overrides).data,
            out=Path(out),
            split=split,
            seconds=seconds,
            threads=threads,
            frame_wh=frame_wh,
        )
