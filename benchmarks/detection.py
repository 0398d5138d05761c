"""A detector on PlantDoc and Mask R-CNN on coffee lesions. docs/benchmarks.md has the method and the figures.

    EDGEPLANT_DATA=FOLDER python benchmarks/detection.py plantdoc coffee-lesions

Runs and bundles are kept in benchmarks/work/DATASET/ and used again; remove them to train anew.
"""

import json
import logging
import os
import sys
from pathlib import Path

from edgeplant import workflows
from edgeplant.runtime.manifest import read_manifest
from edgeplant.store.run import read_run

WORK = Path(__file__).parent / "work"
MASK_RCNN = {
    "task": "instances",
    "model": {"name": "mask-rcnn-resnet18", "stages": 2, "width": 0.25, "depth": 0.5, "imgsz": "384x192"},
    "train": {"epochs": 4, "batch_size": 4, "freeze": 1, "lr": 0.002},
}


def measure(name: str) -> dict[str, object]:
    root, work = Path(os.environ["EDGEPLANT_DATA"], name), WORK / name
    if not (work / "run" / "weights.safetensors").exists():
        recipe, overrides = ("plantdoc-cpu", {"data.root": root}) if name == "plantdoc" else (root, MASK_RCNN)
        workflows.train(recipe, work / "run", overrides)
    run, bundles = read_run(work / "run"), [work / precision for precision in ("fp32", "int8")]
    for bundle in bundles:
        if not bundle.exists():
            workflows.export(run.folder, bundle, {"export.precision": bundle.name})
    rows = {}
    for bundle, profile in zip(bundles, workflows.profile(bundles, seconds=3), strict=True):
        test = workflows.evaluate(bundle, root).score
        rows[bundle.name] = {
            "engine": profile.engine,
            "test": {"photos": test.images, "metrics": test.metrics, "intervals": test.intervals},
            "gate": read_manifest(bundle).gate,
            "latency_ms": profile.latency_ms["p50"],
            "size_bytes": profile.size_bytes,
        }
    return {"dataset": name, "training_minutes": sum(epoch.seconds for epoch in run.history) / 60, **rows}


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("edgeplant").setLevel(logging.INFO)
    for name in sys.argv[1:] or ["plantdoc", "coffee-lesions"]:
        print(json.dumps(measure(name), indent=2))
