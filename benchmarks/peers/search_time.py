"""Where a search's time goes, by clocks around its calls to the worker and the device."""

import shutil
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.peers.material import DATA, WORK
from edgeplant import workflows
from edgeplant.runtime.manifest import read_manifest

BUDGET = "5m"


def profile() -> dict[str, Any]:
    began, spent = time.monotonic(), Counter()
    from edgeplant.workflows.searching.trials import TrialRunner
    from edgeplant.workflows.searching.workshop import Workshop

    def clocked(function: Callable[..., Any], name: str | None) -> Callable[..., Any]:
        def call(own: object, *given: Any, **named: Any) -> Any:
            start, part = time.monotonic(), name or given[0]
            if part in ("train", "draft") and "start-up" not in spent:
                spent.clear()
                spent["start-up"] = start - began
            try:
                answer = function(own, *given, **named)
            finally:
                spent[{"train": "training", "draft": "export"}.get(part, part)] += time.monotonic() - start
            if part == "export" and (made := read_manifest(Path(named["folder"]))).precision == "int8":
                spent["quantization"] += made.provenance["conversion_seconds"]
                spent["export"] -= made.provenance["conversion_seconds"]
            return answer

        return call

    shutil.rmtree(out := WORK / "study", ignore_errors=True)
    with (
        mock.patch.object(Workshop, "_ask", clocked(Workshop._ask, None)),
        mock.patch.object(TrialRunner, "measure", clocked(TrialRunner.measure, "timing")),
    ):
        study = workflows.search(DATA / "coffee-symptoms", out, {"search.budget": BUDGET}, began)
    parts = {name: spent[name] for name in ("start-up", "training", "export", "quantization", "timing")}
    return {
        "seconds": parts | {"the rest": time.monotonic() - began - sum(parts.values())},
        "trials": len(study.trials),
    }
