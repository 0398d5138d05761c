"""How many labels `suggest` saves against random ones.

The model is a linear head on a frozen backbone, whose features are computed once and kept.
"""

from dataclasses import dataclass

import numpy as np
import timm
import torch
from PIL import Image

from benchmarks import WORK, Figures, dataset_folder
from benchmarks.stock import MEAN, SCALE, Photos
from edgeplant.metrics import active_learning
from edgeplant.tasks.classify.train_spec import make_loss
from edgeplant.training.logistic import LinearHead, fit_logistic

FOLDER = WORK / "suggest"
FURTHER_LABELS = {"field-leaves": 800, "beans": 200}
MOBILENET_SIDE = 160
SEEDS = (0, 1, 2)
FIRST_LABELS = 10  # of each class
ROUNDS = 10
RANDOM_DRAWS = 3  # for each seed, so that the accuracy to reach is not one draw's luck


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


@dataclass(frozen=True)
class Split:
    features: torch.Tensor
    labels: np.ndarray

    @classmethod
    def read(cls, dataset: str, split: str) -> "Split":
        root = dataset_folder(dataset)
        classes = sorted(folder.name for folder in (root / "train").iterdir())
        photos = [(path, classes.index(path.parent.name)) for path in sorted((root / split).glob("*/*.jpg"))]
        if not (file := FOLDER / f"{dataset}-{split}.npy").exists():
            np.save(file, mobilenet_features(photos))
        return cls(torch.from_numpy(np.load(file)), np.array([label for _, label in photos]))

    def fit(self, rows: np.ndarray) -> LinearHead:
        truth = np.eye(self.labels.max() + 1, dtype=bool)[self.labels[rows]]
        loss = make_loss(truth, multi_label=False, weighted=True)
        return fit_logistic(self.features[rows], torch.from_numpy(truth).float(), loss, val_loss=None)

    def accuracy(self, head: LinearHead) -> float:
        return float(np.mean(head(self.features).argmax(dim=1).numpy() == self.labels))

    def first_labelled(self, seed: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        by_class = (np.flatnonzero(self.labels == label) for label in np.unique(self.labels))
        return np.concatenate([rng.permutation(rows)[:FIRST_LABELS] for rows in by_class])

    def unlabelled(self, labelled: np.ndarray) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.labels)), labelled)


def as_suggest(probabilities: np.ndarray, count: int) -> list[int]:
    uncertainty = active_learning.of_one_label(probabilities)
    return active_learning.choose(uncertainty, active_learning.answer_descriptor(probabilities), count)


def in_rounds(train: Split, scored: Split, seed: int, count: int, rounds: int) -> list[float]:
    """The accuracy at the start, and after each round of `count` labels."""
    labelled = train.first_labelled(seed)
    heads = [train.fit(labelled)]
    for _ in range(rounds):
        pool = train.unlabelled(labelled)
        probabilities = heads[-1](train.features[pool]).softmax(dim=1).numpy()
        labelled = np.concatenate([labelled, pool[as_suggest(probabilities, count)]])
        heads.append(train.fit(labelled))
    return [scored.accuracy(head) for head in heads]


def at_random(train: Split, scored: Split, seed: int, count: int) -> float:
    first = train.first_labelled(seed)
    rng = np.random.default_rng([seed, count])
    draws = (rng.permutation(train.unlabelled(first))[:count] for _ in range(RANDOM_DRAWS))
    return float(np.mean([scored.accuracy(train.fit(np.concatenate([first, draw]))) for draw in draws]))


def prepare() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    for dataset in FURTHER_LABELS:
        for split in ("train", "test"):
            Split.read(dataset, split)


def compare(dataset: str, labels: int) -> Figures:
    """Test accuracies, as means over the seeds."""
    train, test = Split.read(dataset, "train"), Split.read(dataset, "test")
    count = labels // ROUNDS
    curve = np.mean([in_rounds(train, test, seed, count, ROUNDS) for seed in SEEDS], axis=0)
    random = np.mean([at_random(train, test, seed, labels) for seed in SEEDS])
    rounds_as_good = np.flatnonzero(curve >= random)
    return {
        "labels": labels,
        "at_the_start": curve[0],
        "random": random,
        "in_rounds": curve[-1],
        "in_one_round": np.mean([in_rounds(train, test, seed, labels, rounds=1)[-1] for seed in SEEDS]),
        "labels_to_match_random": int(rounds_as_good[0]) * count if len(rounds_as_good) else None,
    }


def measure() -> Figures:
    return {dataset: compare(dataset, labels) for dataset, labels in FURTHER_LABELS.items()}
