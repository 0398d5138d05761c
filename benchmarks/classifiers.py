"""The winners of searches for a classifier, beside a DINOv2 probe's accuracy and a stock ResNet-18's time."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

import edgeplant
from benchmarks import WORK, Figures, dataset_folder, probe, stock
from benchmarks.scores import accuracy, describe_model, describe_study
from edgeplant import workflows
from edgeplant.data.load import load_dataset
from edgeplant.metrics.intervals import paired_difference
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.study import read_study

ROUNDS = 30
TURN_SECONDS = 0.3
Classifier = Callable[[np.ndarray], int]  # from a BGR array to a class index


@dataclass(frozen=True)
class Search:
    dataset: str
    name: str
    minutes: int
    share_of_stock: float | None = None  # the latency limit


LIMITED = Search("field-leaves", "limited", 20, share_of_stock=1 / 3)
LESION_CROPS = Search("coffee-symptoms", "default", 10)
SEARCHES = (Search("field-leaves", "default", 20), LIMITED, LESION_CROPS)
DATASETS = ("field-leaves", "coffee-symptoms")


class Peers:
    """One dataset's photos and peers. Each peer is made when it is first needed, and kept on disk."""

    def __init__(self, name: str) -> None:
        self._work = WORK / name
        self._work.mkdir(parents=True, exist_ok=True)
        dataset = load_dataset(resolve_recipe(dataset_folder(name)).data)
        self.classes = dataset.classes
        self._train, self._val, self._test = (
            [(sample.path, dataset.classes.index(sample.labels[0])) for sample in dataset.split(split)]
            for split in ("train", "val", "test")
        )
        self.frames = [cv2.imread(str(path)) for path, _ in self._test]
        self.truth = np.array([label for _, label in self._test])

    def stock_file(self) -> Path:
        if not (file := self._work / "stock.xml").exists():
            stock.build(self._train, file)
        return file

    def probe_answers(self) -> np.ndarray:
        """A class index for each test photo."""
        if not (file := self._work / "probe.npy").exists():
            np.save(file, probe.predict(self._train, self._val, self._test))
        return np.load(file)


def median_ms(sides: Mapping[str, Classifier], frames: Sequence[np.ndarray]) -> dict[str, float]:
    """The sides take turns, and each goes round and round the same frames."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(ROUNDS):
        for name, side in sides.items():
            for frame in frames[:3]:
                side(frame)
            deadline = time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < deadline:
                side(frames[len(times[name]) % len(frames)])
                times[name].append(time.perf_counter() - start)
    return {name: 1000 * float(np.median(own)) for name, own in times.items()}


def study_of(search: Search) -> Path:
    folder = WORK / search.dataset / search.name
    if not (folder / "best").exists():
        settings: dict[str, object] = {"search.budget": f"{search.minutes}m"}
        if search.share_of_stock:
            peers = Peers(search.dataset)
            stock_ms = median_ms({"stock": stock.load(peers.stock_file(), threads=1)}, peers.frames)["stock"]
            settings["search.limits.max_latency_ms"] = round(search.share_of_stock * stock_ms, 2)
        workflows.search(dataset_folder(search.dataset), folder, settings, overwrite=True)
    return folder


def prepare() -> None:
    for name in DATASETS:
        peers = Peers(name)
        peers.stock_file()
        peers.probe_answers()
    for search in SEARCHES:
        study_of(search)


def _classifier(bundle: Path, classes: Sequence[str]) -> Classifier:
    model = edgeplant.load(bundle, threads=1)
    return lambda frame: classes.index(model.predict(frame).labels[0])


def _compare(dataset: str) -> Figures:
    peers = Peers(dataset)
    studies = {search.name: study_of(search) for search in SEARCHES if search.dataset == dataset}
    bundles = {name: folder / "best" for name, folder in studies.items()} | {"fastest": studies["default"] / "fastest"}
    sides = {name: _classifier(bundle, peers.classes) for name, bundle in bundles.items()}
    latency_ms = median_ms(sides | {"stock": stock.load(peers.stock_file(), threads=1)}, peers.frames)
    probe_is_right = peers.probe_answers() == peers.truth

    def scored(name: str) -> Figures:
        is_right = np.array([sides[name](frame) for frame in peers.frames]) == peers.truth
        difference, interval = paired_difference(is_right, probe_is_right)
        ahead = {"value": difference, "interval": interval}
        return {"accuracy": accuracy(is_right), "ahead_of_probe": ahead, "ms": latency_ms[name]}

    stock_bytes = sum(peers.stock_file().with_suffix(suffix).stat().st_size for suffix in (".xml", ".bin"))
    return {
        "photos": len(peers.frames),
        "winners": {name: describe_study(folder) | scored(name) for name, folder in studies.items()},
        "fastest": describe_model(read_study(studies["default"]).fastest) | scored("fastest"),
        "stock": {"ms": latency_ms["stock"], "bytes": stock_bytes},
        "probe": {"accuracy": accuracy(probe_is_right)},
    }


def measure() -> Figures:
    cv2.setNumThreads(1)
    return {dataset: _compare(dataset) for dataset in DATASETS}
