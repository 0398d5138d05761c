"""Measure the table on which benchmarks/replay.py compares search methods.

    EDGEPLANT_DATA=FOLDER taskset -c 0 python -m benchmarks.table train
    python -m benchmarks.table time

`train` makes every run and bundle in benchmarks/work/table/, and resumes if stopped. Its costs are CPU seconds on one
core, so other work may go on beside it. `time` needs a quiet machine, and writes benchmarks/table.csv.
"""

import csv
import itertools
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import dataset_folder
from edgeplant import workflows
from edgeplant.pipeline.data import read_for_training
from edgeplant.pipeline.single_stage import single_stage_pipeline
from edgeplant.runtime.manifest import read_manifest
from edgeplant.store.recipe import resolve_recipe
from edgeplant.training.hardware import choose_hardware

HERE = Path(__file__).parent
WORK, TABLE = HERE / "work" / "table", HERE / "table.csv"
EPOCHS, TIMING_S = 10, 0.5
TRAININGS = {"model.stages": [1, 2, 3], "model.imgsz": [24, 32, 48, 64], "train.lr": [0.001, 0.002, 0.004]}
EXPORTS = [
    {"export.engine": engine, "export.precision": precision} | method
    for engine in ("onnxruntime", "openvino")
    for precision, method in [
        ("fp32", {}),
        *(("int8", {"export.calibration.method": each}) for each in ("minmax", "average")),
    ]
]


def timed(job: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.process_time()
    return job(*arguments), round(time.process_time() - start, 2)


def train() -> None:
    base = resolve_recipe(dataset_folder("coffee-symptoms"))
    base = base.changed({"train.epochs": EPOCHS, "export.calibration": {}})
    WORK.mkdir(parents=True, exist_ok=True)
    task, dataset = read_for_training(base)
    pipeline = single_stage_pipeline(task, dataset, WORK)
    hardware = choose_hardware(base.train)
    pipeline.photos.load([base.changed({"model.imgsz": size}) for size in TRAININGS["model.imgsz"]])
    for values in itertools.product(*TRAININGS.values()):
        settings, folder = dict(zip(TRAININGS, values, strict=True)), WORK / "-".join(map(str, values))
        if (folder / "rows.json").exists():
            continue
        recipe = base.changed(settings)
        trained, train_s = timed(pipeline.trainer.train, recipe, folder / "run", hardware)
        run = trained.run
        _, onnx_s = timed(pipeline.exporter.builder_for, run, recipe)
        rows = []
        for number, export in enumerate(EXPORTS):
            staged, export_s = timed(pipeline.exporter.export, run, recipe.changed(export), folder / str(number))
            manifest = staged.save()
            rows.append(
                {
                    **settings,
                    "export.calibration.method": None,
                    **export,
                    "accuracy": round(manifest.scores["val"]["metrics"]["accuracy"], 5),
                    "loss": round(manifest.scores["val"]["loss"], 4),
                    "gate_passed": manifest.gate["passed"],
                    "train_s": round(train_s + onnx_s, 2),
                    "export_s": export_s,
                    "bundle": str(folder / str(number)),
                }
            )
        (folder / "rows.json").write_text(json.dumps(rows))
        print(settings, train_s, [(row["accuracy"], row["export_s"]) for row in rows], flush=True)


def measure() -> None:
    rows = [row for file in sorted(WORK.glob("*/rows.json")) for row in json.loads(file.read_text())]
    # A row's neighbours in the table are timed at other moments, so that a slow spell favours no region of the space.
    for first in range(turns := len(rows) // len(EXPORTS)):
        group, start = rows[first::turns], time.monotonic()
        profiles = workflows.profile([row["bundle"] for row in group], seconds=TIMING_S)
        timing_s = round((time.monotonic() - start) / len(group), 2)
        for row, profile in zip(group, profiles, strict=True):
            facts = read_manifest(Path(row.pop("bundle"))).provenance
            row |= {key: facts[key] for key in ("parameters", "flops")}
            row["val_accuracies"] = " ".join(f"{epoch['val_metrics']['accuracy']:.4f}" for epoch in facts["history"])
            row |= {"latency_ms": profile.latency_ms["p50"], "size_bytes": profile.size_bytes, "timing_s": timing_s}
    with TABLE.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    {"train": train, "time": measure}[sys.argv[1]]()
