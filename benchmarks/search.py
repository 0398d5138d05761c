"""A 20-minute search against the stock pipeline. docs/benchmarks.md has the method and the figures.

    EDGEPLANT_DATA=FOLDER python benchmarks/search.py coffee-symptoms plantvillage

Run it on a quiet machine. The stock model and the study are kept in benchmarks/work/DATASET/ and used again;
remove `study` there to search anew.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import stock

import edgeplant
from edgeplant.data.dataset import Dataset
from edgeplant.data.load import load_dataset
from edgeplant.metrics.intervals import paired_difference, wilson
from edgeplant.runtime.machine import machine_info
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.study import read_study

WORK = Path(__file__).parent / "work"
ROUNDS, TURN_SECONDS = 30, 0.3


def photos(dataset: Dataset, split: str) -> stock.Photos:
    return [(sample.path, dataset.classes.index(sample.labels[0])) for sample in dataset.split(split)]


def median_ms(sides: Sequence[Callable[[np.ndarray], object]], frames: Sequence[np.ndarray]) -> list[float]:
    """The sides take turns, and each goes round and round the same frames."""
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(ROUNDS):
        for side, own in zip(sides, times, strict=True):
            for frame in frames[:3]:
                side(frame)
            deadline = time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < deadline:
                side(frames[len(own) % len(frames)])
                own.append(time.perf_counter() - start)
    return [1000 * float(np.median(own)) for own in times]


def compare(name: str) -> dict[str, object]:
    root, work = Path(os.environ["EDGEPLANT_DATA"], name), WORK / name
    dataset, stock_file = load_dataset(resolve_recipe(root).data), work / "stock.xml"
    work.mkdir(parents=True, exist_ok=True)
    if not stock_file.exists():
        stock.build(photos(dataset, "train"), photos(dataset, "val"), stock_file)
    if not (work / "study").exists():
        command = ["edgeplant", "search", root, "--budget", "20m", "--out", work / "study"]
        subprocess.run([sys.executable, "-m", *command], check=True, stdout=sys.stderr)

    study, winner = read_study(work / "study"), edgeplant.load(work / "study" / "best")
    theirs = stock.load(stock_file, winner.threads)
    frames = [cv2.imread(str(path)) for path, _ in photos(dataset, "test")]
    truth = np.array([label for _, label in photos(dataset, "test")])
    stock_right = np.array([theirs(frame) for frame in frames]) == truth
    winner_right = np.array([dataset.classes.index(winner.predict(frame).labels[0]) for frame in frames]) == truth
    prepared, inputs = stock.prepare(frames[0]), winner.model.preprocess(frames[0])[0]
    request = stock.request_for(stock_file, winner.threads)
    engines = [
        lambda _: request.infer(prepared, share_inputs=True, share_outputs=True),
        lambda _: winner.engine.run(inputs),
    ]
    stock_ms, winner_ms, *engine_ms = median_ms([theirs, lambda frame: winner.predict(frame).label, *engines], frames)
    stock_bytes = stock_file.stat().st_size + stock_file.with_suffix(".bin").stat().st_size
    winner_bytes = winner.manifest.size_bytes(winner.folder)

    def side(right: np.ndarray, ms: float, size_bytes: int) -> dict[str, object]:
        return {"accuracy": right.mean(), "interval": wilson(right.sum(), len(right)), "ms": ms, "bytes": size_bytes}

    return {
        "dataset": name,
        "test_photos": len(frames),
        "stock": side(stock_right, stock_ms, stock_bytes),
        "winner": side(winner_right, winner_ms, winner_bytes),
        "times_faster": stock_ms / winner_ms,
        "engine_ms": engine_ms,
        "times_faster_in_the_engine": engine_ms[0] / engine_ms[1],
        "times_smaller": stock_bytes / winner_bytes,
        "accuracy_less_stock": paired_difference(winner_right, stock_right),
        "settings": study.trial(study.winner or 0).settings,
        "search": {"seconds": study.seconds, "trials": len(study.trials), "notes": study.notes},
        "machine": machine_info().to_dict(),
    }


if __name__ == "__main__":
    for name in sys.argv[1:] or ["coffee-symptoms", "plantvillage"]:
        print(json.dumps(compare(name), indent=2))
