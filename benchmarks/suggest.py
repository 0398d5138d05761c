"""How many labels `suggest` saves against random ones. docs/benchmarks.md has the method and the figures.

    EDGEPLANT_DATA=FOLDER python benchmarks/suggest.py [--backbone dinov2] [--split val] [--work FOLDER]

The model is a linear head on a frozen backbone, whose features are computed once and kept in the work folder.
"""

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import probe
import timm
import torch
from PIL import Image
from stock import MEAN, SCALE, Photos

from edgeplant.metrics import active_learning
from edgeplant.tasks.classify.train_spec import make_loss
from edgeplant.training.logistic import LinearHead, fit_logistic

DATA = Path(os.environ["EDGEPLANT_DATA"])
RANDOM_LABELS = {"field-leaves": 800, "beans": 200}  # whose accuracy is to be reached
MOBILENET_SIDE = 160
SEEDS = (0, 1, 2)
FIRST_LABELS = 10  # of each class
ROUNDS = 10  # after which as many photos are labelled as at random
RANDOM_DRAWS = 3  # for each seed, so that the accuracy to reach is not one draw's luck

Chooser = Callable[[np.ndarray, int], list[int]]  # (photos, classes) probabilities and a count -> rows


def mobilenet_features(photos: Photos) -> np.ndarray:
    model = timm.create_model("mobilenetv4_conv_small.e2400_r224_in1k", pretrained=True, num_classes=0).eval()
    size_wh = (MOBILENET_SIDE, MOBILENET_SIDE)
    rows = []
    for start in range(0, len(photos), 16):
        images = [Image.open(path).convert("RGB").resize(size_wh) for path, _ in photos[start : start + 16]]
        pixels = (np.stack(images).transpose(0, 3, 1, 2).astype(np.float32) - MEAN) * SCALE
        with torch.no_grad():
            rows.append(model.forward_features(torch.from_numpy(pixels)).mean(dim=(2, 3)).numpy())
    return np.concatenate(rows)


BACKBONES = {"dinov2": probe.features, "mobilenet": mobilenet_features}


@dataclass(frozen=True)
class Split:
    features: torch.Tensor
    labels: np.ndarray

    @classmethod
    def read(cls, dataset: str, backbone: str, split: str, work: Path) -> "Split":
        classes = sorted(folder.name for folder in (DATA / dataset / "train").iterdir())
        photos = [(path, classes.index(path.parent.name)) for path in sorted((DATA / dataset / split).glob("*/*.jpg"))]
        file = work / f"{dataset}-{backbone}-{split}.npy"
        if not file.exists():
            np.save(file, BACKBONES[backbone](photos))
        return cls(torch.from_numpy(np.load(file)), np.array([label for _, label in photos]))

    def fit(self, rows: np.ndarray) -> LinearHead:
        truth = np.eye(self.labels.max() + 1, dtype=bool)[self.labels[rows]]
        loss = make_loss(truth, multi_label=False, weighted=True)
        return fit_logistic(self.features[rows], torch.from_numpy(truth).float(), loss, val_loss=None)

    def accuracy(self, head: LinearHead) -> float:
        return 100 * float(np.mean(head(self.features).argmax(dim=1).numpy() == self.labels))

    def first_labelled(self, seed: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        by_class = (np.flatnonzero(self.labels == label) for label in np.unique(self.labels))
        return np.concatenate([rng.permutation(rows)[:FIRST_LABELS] for rows in by_class])

    def unlabelled(self, labelled: np.ndarray) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.labels)), labelled)


def as_suggest(probabilities: np.ndarray, count: int) -> list[int]:
    uncertainty = active_learning.of_one_label(probabilities)
    return active_learning.choose(uncertainty, active_learning.answer_descriptor(probabilities), count)


def in_rounds(choose: Chooser, train: Split, scored: Split, seed: int, count: int, rounds: int) -> list[float]:
    """The accuracy at the start, and after each round of `count` labels."""
    labelled = train.first_labelled(seed)
    heads = [train.fit(labelled)]
    for _ in range(rounds):
        pool = train.unlabelled(labelled)
        probabilities = heads[-1](train.features[pool]).softmax(dim=1).numpy()
        labelled = np.concatenate([labelled, pool[choose(probabilities, count)]])
        heads.append(train.fit(labelled))
    return [scored.accuracy(head) for head in heads]


def at_random(train: Split, scored: Split, seed: int, count: int) -> float:
    first = train.first_labelled(seed)
    rng = np.random.default_rng([seed, count])
    draws = (rng.permutation(train.unlabelled(first))[:count] for _ in range(RANDOM_DRAWS))
    return float(np.mean([scored.accuracy(train.fit(np.concatenate([first, draw]))) for draw in draws]))


def describe(by_seed: list[float] | np.ndarray) -> str:
    return f"{np.mean(by_seed):.1f} ({', '.join(f'{each:.1f}' for each in by_seed)})"


def main(backbone: str, split: str, work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    for dataset, total in RANDOM_LABELS.items():
        train, scored = Split.read(dataset, backbone, "train", work), Split.read(dataset, backbone, split, work)
        count = total // ROUNDS
        fewer = round(0.7 * total)
        curves = np.array([in_rounds(as_suggest, train, scored, seed, count, ROUNDS) for seed in SEEDS])
        random = {labels: [at_random(train, scored, seed, labels) for seed in SEEDS] for labels in (fewer, total)}
        at_once = [in_rounds(as_suggest, train, scored, seed, fewer, rounds=1)[-1] for seed in SEEDS]

        print(f"{dataset}, {backbone}, {split} accuracy, by further labels")
        for number, by_seed in enumerate(curves.T):
            print(f"  {number * count} suggested: {describe(by_seed)}")
        print(f"  {fewer} suggested in one round: {describe(at_once)}")
        for labels, accuracies in random.items():
            print(f"  {labels} random: {describe(accuracies)}")
        print(f"  all of train: {scored.accuracy(train.fit(np.arange(len(train.labels)))):.1f}")
        is_reached = curves.mean(axis=0)[round(fewer / count)] >= np.mean(random[total])
        print(f"  {fewer} suggested {'reach' if is_reached else 'fall short of'} {total} random", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--backbone", choices=BACKBONES, default="mobilenet")
    parser.add_argument("--split", choices=("val", "test"), default="test")
    parser.add_argument("--work", type=Path, default=Path(__file__).parent / "work" / "suggest")
    main(**vars(parser.parse_args()))
