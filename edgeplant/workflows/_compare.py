"""`compare`: models of one task side by side, on the same photos and interleaved on the same machine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edgeplant.pipeline.compare import compare_models
from edgeplant.report.comparison import Comparison
from edgeplant.store.recipe import refuse_other_keys, resolve_recipe


def compare(
    models: Sequence[str | Path],
    data: str | Path,
    out: str | Path,
    split: str = "test",
    seconds: float = 3.0,
    threads: int | None = None,
    frame_wh: tuple[int, int] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Comparison:
    """Score and time runs and bundles. A run's score is unexported, and it is timed in FP32 on ONNX Runtime."""
    refuse_other_keys(overrides, "compare", ("data",))
    return compare_models(
        folders=[Path(model).expanduser() for model in models],
        settings=resolve_recipe(data, overrides).data,
        out=Path(out),
        split=split,
        seconds=seconds,
        threads=threads,
        frame_wh=frame_wh,
    )
