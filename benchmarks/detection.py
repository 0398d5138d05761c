"""The recipe `plantdoc-cpu`: a detector of 30 classes in field photos, in FP32 and in INT8."""

import json
import time

from benchmarks import WORK, Figures, dataset_folder
from benchmarks.scores import estimate
from edgeplant import workflows

FOLDER = WORK / "plantdoc"
RUN, TRAINING = FOLDER / "run", FOLDER / "training.json"
BUNDLES = [FOLDER / "fp32", FOLDER / "int8"]


def prepare() -> None:
    if not TRAINING.exists():
        started = time.process_time()
        workflows.train("plantdoc-cpu", RUN, {"data.root": dataset_folder("plantdoc")}, overwrite=True)
        TRAINING.write_text(json.dumps({"cpu_minutes": (time.process_time() - started) / 60}))
    for bundle in BUNDLES:
        if not bundle.exists():
            workflows.export(RUN, bundle, {"export.precision": bundle.name})


def measure() -> Figures:
    figures = json.loads(TRAINING.read_text())
    for bundle, profile in zip(BUNDLES, workflows.profile(BUNDLES, seconds=5, threads=1), strict=True):
        score = workflows.evaluate(bundle, dataset_folder("plantdoc")).score
        figures["photos"] = score.images
        figures[bundle.name] = {
            "map50": estimate(score, "map50"),
            "metrics": score.metrics,
            "ms": profile.latency_ms["p50"],
            "bytes": profile.size_bytes,
        }
    return figures
