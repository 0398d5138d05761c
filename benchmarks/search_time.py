"""Where a search's time goes, by clocks around its calls to the worker and the device.

    EDGEPLANT_DATA=FOLDER python -m benchmarks.search_time

Start-up lasts until the first training. Export takes in the check against torch and the scores on val. The rest is
proposing, the test score and the report.
"""

import json
import shutil
import time
from collections import Counter
from collections.abc import Callable
from typing import Any
from unittest import mock

from benchmarks import WORK, dataset_folder
from edgeplant import workflows
from edgeplant.runtime.manifest import read_manifest

BUDGET = "5m"


def profile() -> dict[str, Any]:
    began = time.monotonic()
    spent: Counter[str] = Counter()
    from edgeplant.tuning.executors import messages
    from edgeplant.tuning.executors.client import WorkerClient
    from edgeplant.tuning.trial_runner import TrialRunner

    part_of = {messages.Train: "training", messages.ExportDraft: "export", messages.Export: "export"}

    def clocked(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(own: object, first: Any, *given: Any, **named: Any) -> Any:
            start = time.monotonic()
            part = part_of.get(type(first), "other") if isinstance(first, messages.Request) else "timing"
            if part in ("training", "export") and "start-up" not in spent:
                spent["start-up"] = start - began
            try:
                answer = function(own, first, *given, **named)
            finally:
                spent[part] += time.monotonic() - start
            if isinstance(first, messages.Export):
                made = read_manifest(first.folder)
                if made.precision == "int8":
                    spent["quantization"] += made.export_info.conversion_seconds
                    spent["export"] -= made.export_info.conversion_seconds
            return answer

        return call

    out = WORK / "search-time"
    shutil.rmtree(out, ignore_errors=True)
    with (
        mock.patch.object(WorkerClient, "_ask", clocked(WorkerClient._ask)),
        mock.patch.object(TrialRunner, "measure", clocked(TrialRunner.measure)),
    ):
        study = workflows.search(dataset_folder("coffee-symptoms"), out, {"search.budget": BUDGET}, began)
    parts = {name: spent[name] for name in ("start-up", "training", "export", "quantization", "timing")}
    return {
        "seconds": parts | {"the rest": time.monotonic() - began - sum(parts.values())},
        "trials": len(study.trials),
    }


if __name__ == "__main__":
    print(json.dumps(profile(), indent=2))
