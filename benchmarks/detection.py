"""A detector on PlantDoc and Mask R-CNN on coffee lesions. docs/benchmarks.md has the method and the figures.

    EDGEPLANT_DATA=FOLDER python benchmarks/detection.py plantdoc coffee-lesions

Runs and bundles are kept in benchmarks/work/DATASET/ and used again; remove them to train anew.
"""

import json
import logging
import os
import sys
import time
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
# What `plantdoc-cpu` is timed against. It is hardly trained, so it has no boxes to make, which is in its favour.
RESNET = {
    "model": {"name": "yolo-resnet18", "imgsz": 192},
    "train": {"epochs": 1, "limit": 32, "freeze": 3},
    "export": {"engine": "openvino", "conf": 0.5},
}


def resnet_bundle(root: Path) -> Path:
    if not (bundle := WORK / "plantdoc" / "resnet18").exists():
        workflows.export(workflows.train(root, bundle.with_name("resnet18-run"), RESNET).folder, bundle)
    return bundle


def measure(name: str) -> dict[str, object]:
    root, work = Path(os.environ["EDGEPLANT_DATA"], name), WORK / name
    figures: dict[str, object] = {"dataset": name}
    if not (work / "run" / "weights.safetensors").exists():
        recipe, overrides = ("plantdoc-cpu", {"data.root": root}) if name == "plantdoc" else (root, MASK_RCNN)
        started = time.monotonic()
        workflows.train(recipe, work / "run", overrides)
        figures["training_minutes"] = (time.monotonic() - started) / 60
    run, bundles = read_run(work / "run"), [work / precision for precision in ("fp32", "int8")]
    for bundle in bundles:
        if not bundle.exists():
            workflows.export(run.folder, bundle, {"export.precision": bundle.name})
    baselines = [resnet_bundle(root)] if name == "plantdoc" else []
    profiles = workflows.profile([*bundles, *baselines], seconds=5)
    if baselines:
        figures["resnet18"] = {"latency_ms": profiles[-1].latency_ms["p50"], "size_bytes": profiles[-1].size_bytes}
    for bundle, profile in zip(bundles, profiles, strict=False):
        test = workflows.evaluate(bundle, root).score
        figures[bundle.name] = {
            "engine": profile.engine,
            "test": {"photos": test.images, "metrics": test.metrics, "intervals": test.intervals},
            "gate": read_manifest(bundle).gate,
            "latency_ms": profile.latency_ms["p50"],
            "size_bytes": profile.size_bytes,
        }
    return figures


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("edgeplant").setLevel(logging.INFO)
    for name in sys.argv[1:] or ["plantdoc", "coffee-lesions"]:
        print(json.dumps(measure(name), indent=2))
