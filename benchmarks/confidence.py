"""Calibration in the field, and photos that are no leaf.

    pip install ".[bench]"
    EDGEPLANT_DATA=FOLDER python -m benchmarks.confidence

It uses the runs of benchmarks/adaptation.py, and trains one more on coffee-symptoms.
"""

import tempfile
from pathlib import Path

import cv2
import numpy as np
import skimage.data

import edgeplant
from benchmarks import WORK, adaptation, dataset_folder
from benchmarks.adaptation import ADAPTED, CROPS, UNADAPTED
from edgeplant import workflows

COLOUR_PHOTOS = ("astronaut", "chelsea", "coffee", "hubble_deep_field", "immunohistochemistry", "retina", "rocket")
PLAIN, IN_FIELD = {"confidence.temperature": False}, {"external.val": str(CROPS)}
COFFEE = WORK / "coffee-symptoms" / "small"
SMALL = {"model.stages": 1, "model.imgsz": 48, "model.prune": 0.65, "train.epochs": 20, "train.lr": 0.004}
CASES = {
    "unadapted, no temperature": (UNADAPTED, PLAIN, CROPS),
    "unadapted, laboratory val": (UNADAPTED, {"confidence.max_error": 0.1}, CROPS),
    "unadapted, field val": (UNADAPTED, IN_FIELD, CROPS),
    "adapted, no temperature": (ADAPTED, PLAIN, CROPS),
    "adapted, field val": (ADAPTED, IN_FIELD | {"confidence.max_error": 0.5}, CROPS),
    "coffee-symptoms": (COFFEE, {"confidence.max_error": 0.02}, dataset_folder("coffee-symptoms")),
}


def write_others(folder: Path) -> None:
    """Fifteen square crops of each photo."""
    rng = np.random.default_rng(0)
    folder.mkdir()
    for name in COLOUR_PHOTOS:
        photo = getattr(skimage.data, name)()[..., ::-1]
        for number in range(15):
            side = int(min(photo.shape[:2]) * rng.uniform(0.4, 1))
            top, left = rng.integers(np.subtract(photo.shape[:2], side) + 1)
            cv2.imwrite(str(folder / f"{name}-{number}.png"), photo[top : top + side, left : left + side])


def main(work: Path) -> None:
    adaptation.prepare()
    write_others(others := work / "others")
    workflows.train(dataset_folder("coffee-symptoms"), COFFEE, SMALL)
    for name, (run, settings, data) in CASES.items():
        post = workflows.export(run, work / name, {"export.precision": "fp32", **settings}).models[0].postprocess
        scored = workflows.evaluate(work / name, data, not_leaves=others if post.unsure_below else None)
        own = scored.reliability
        print(f"{name}: temperature {post.temperature:.2f}, calibration error {100 * own.calibration_error:.1f}")
        if post.unsure_below:
            model = edgeplant.load(work / name)
            doubted = sum(
                model.predict(path, check_quality=False).confidence < post.unsure_below for path in others.iterdir()
            )
            print(f"  answers {own.coverage:.1%}, wrongly {own.answered_error:.1%} {own.answered_error_interval}")
            print(f"  not leaves, unsure and all: {scored.not_leaves}; by confidence alone {doubted}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
