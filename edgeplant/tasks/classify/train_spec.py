"""A classifier's batches and loss, with class imbalance handled."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgeplant.data.dataset import Dataset
from edgeplant.metrics.classification import label_matrix
from edgeplant.store.model_settings import TrainSettings
from edgeplant.tasks.base import Pixels
from edgeplant.training.augment import augment, check_steps, flips_and_light, steps_for
from edgeplant.training.loop import Batch, TrainSpec, oversampled
from edgeplant.training.step import Loss


def make_train_spec(dataset: Dataset, pixels: Pixels, size_wh: tuple[int, int], settings: TrainSettings) -> TrainSpec:
    train = dataset.split("train")
    truth = label_matrix((sample.labels for sample in train), dataset.classes)
    steps = steps_for(settings, flips_and_light(size_wh), whole_photos=True)
    check_steps(steps, size_wh)

    def draw(rng: np.random.Generator) -> np.ndarray:
        return oversampled(truth, rng) if settings.imbalance == "oversample" else rng.permutation(len(train))

    def batch(indices: np.ndarray, seed: int) -> Batch:
        inputs = augment(steps, [pixels(train[index])[0] for index in indices], seed)
        return torch.from_numpy(inputs), (torch.from_numpy(truth[indices]).float(),)

    return TrainSpec(draw, batch, make_loss(truth, dataset.multi_label, weighted=settings.imbalance == "weights"))


def make_loss(truth: np.ndarray, multi_label: bool, weighted: bool) -> Loss:
    """Cross-entropy against (batch, classes) targets. `weighted` gives every class of `truth` the same total say."""
    counts = torch.from_numpy(np.maximum(truth.sum(axis=0), 1)).float()
    if multi_label:
        # The root of the full ratio: thresholds chosen on val do the rest, and the probabilities stay usable.
        weights = ((len(truth) - counts).clamp(min=1) / counts).sqrt()
    else:
        weights = len(truth) / (len(counts) * counts)

    def loss(network: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        logits = network(inputs).float()
        weight = weights.to(logits.device) if weighted else None
        if multi_label:
            return functional.binary_cross_entropy_with_logits(logits, targets, pos_weight=weight) * len(counts)
        return functional.cross_entropy(logits, targets, weight=weight)

    return loss
