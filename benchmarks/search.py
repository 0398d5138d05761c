"""20-minute searches against a DINOv2 probe and the stock pipeline. docs/benchmarks.md has the method and the figures.

    EDGEPLANT_DATA=FOLDER python benchmarks/search.py [CASE ...] [--seeds 0 1]

Run it on a quiet machine. The peers and the studies are kept in benchmarks/work/ and used again; remove a study there
to search anew.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import leaf_pool
import numpy as np
import probe
import stock

import edgeplant
from edgeplant.data.load import load_dataset
from edgeplant.metrics.intervals import paired_difference, wilson
from edgeplant.runtime.machine import machine_info
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.study import read_study

WORK = Path(__file__).parent / "work"
ROUNDS = 30
TURN_SECONDS = 0.3


@dataclass(frozen=True)
class Case:
    dataset: str
    peer: str  # whose accuracy the winner is held to: "probe" or "stock"
    share_of_stock: float | None = None  # the latency limit
    has_pool: bool = False


CASES = {
    "field-leaves": Case("field-leaves", "probe"),
    "field-leaves-limit": Case("field-leaves", "probe", share_of_stock=1 / 3),
    "field-leaves-pool": Case("field-leaves", "probe", share_of_stock=1 / 3, has_pool=True),
    "beans": Case("beans", "probe"),
    "coffee-symptoms": Case("coffee-symptoms", "stock"),
    "plantvillage": Case("plantvillage", "stock"),
}


class Peers:
    """One dataset's photos and peers. Each peer is made when it is first needed, and kept on disk."""

    def __init__(self, case: Case) -> None:
        self.root = Path(os.environ["EDGEPLANT_DATA"], case.dataset)
        self.work = WORK / case.dataset
        self.work.mkdir(parents=True, exist_ok=True)
        self._peer = case.peer
        dataset = load_dataset(resolve_recipe(self.root).data)
        self.classes = dataset.classes
        self._train, self._val, self._test = (
            [(sample.path, dataset.classes.index(sample.labels[0])) for sample in dataset.split(split)]
            for split in ("train", "val", "test")
        )
        self.frames = [cv2.imread(str(path)) for path, _ in self._test]
        self.truth = np.array([label for _, label in self._test])

    def stock_file(self) -> Path:
        """The stock model. Where only its speed counts, it is not fine-tuned."""
        is_scored = self._peer == "stock"
        file = self.work / ("stock.xml" if is_scored else "stock-untrained.xml")
        if not file.exists():
            stock.build(self._train, self._val, file, stock.EPOCHS if is_scored else 0)
        return file

    def answers(self) -> np.ndarray:
        """The peer's class index for each test photo."""
        if self._peer == "stock":
            classify = stock.load(self.stock_file(), threads())
            return np.array([classify(frame) for frame in self.frames])
        file = self.work / "probe.npy"
        if not file.exists():
            np.save(file, probe.predict(self._train, self._val, self._test))
        return np.load(file)

    def pool(self) -> Path:
        if not (self.work / "pool").exists():
            leaf_pool.write_pool(self.root.parent, self.work / "pool")
        return self.work / "pool"


def threads() -> int:
    return len(os.sched_getaffinity(0))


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


def search(name: str, seed: int, peers: Peers) -> Path:
    """The case's study, which is made if it is not there."""
    case = CASES[name]
    folder = peers.work / f"{name}-{seed}"
    if folder.exists():
        return folder
    flags = ["--budget", "20m", "--seed", str(seed), "--out", str(folder)]
    if case.share_of_stock:
        [stock_ms] = median_ms([stock.load(peers.stock_file(), threads())], peers.frames)
        flags += ["--max-latency-ms", f"{case.share_of_stock * stock_ms:.2f}"]
    if case.has_pool:
        flags += ["--pool", str(peers.pool())]
    subprocess.run([sys.executable, "-m", "edgeplant", "search", peers.root, *flags], check=True, stdout=sys.stderr)
    return folder


def compare(folder: Path, peers: Peers) -> dict[str, object]:
    """Score and time a study's winner, beside the peers."""
    study = read_study(folder)
    winner = edgeplant.load(folder / "best")
    answers = np.array([peers.classes.index(winner.predict(frame).labels[0]) for frame in peers.frames])
    winner_right = answers == peers.truth
    peer_right = peers.answers() == peers.truth
    stock_file = peers.stock_file()
    sides = [stock.load(stock_file, threads()), lambda frame: winner.predict(frame).label]
    stock_ms, winner_ms = median_ms(sides, peers.frames)
    stock_bytes = stock_file.stat().st_size + stock_file.with_suffix(".bin").stat().st_size
    return {
        "study": folder.name,
        "test_photos": len(peers.frames),
        "winner_accuracy": accuracy(winner_right),
        "peer_accuracy": accuracy(peer_right),
        "winner_less_peer": paired_difference(winner_right, peer_right),
        "winner_ms": winner_ms,
        "stock_ms": stock_ms,
        "times_faster": stock_ms / winner_ms,
        "winner_bytes": winner.manifest.size_bytes(winner.folder),
        "stock_bytes": stock_bytes,
        "settings": study.trial(study.winner or 0).settings,
        "search": {"seconds": study.seconds, "trials": len(study.trials), "notes": study.notes},
        "machine": machine_info().to_dict(),
    }


def accuracy(right: np.ndarray) -> dict[str, object]:
    return {"value": right.mean(), "interval": wilson(right.sum(), len(right))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    arguments = parser.parse_args()
    for name in arguments.cases or CASES:
        peers = Peers(CASES[name])
        for seed in arguments.seeds:
            print(json.dumps(compare(search(name, seed, peers), peers), indent=2), flush=True)


if __name__ == "__main__":
    main()
