"""What a classifier learns from unlabelled photos."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import cv2
import numpy as np
import torch
from scipy.special import expit, softmax
from torch import Tensor, nn
from torch.nn import functional

from edgeplant.data.subsets import balanced_subset
from edgeplant.store.adapt_settings import AdaptSettings
from edgeplant.store.model_settings import TrainSettings
from edgeplant.tasks.classify.network import Classifier
from edgeplant.tasks.classify.pseudo_labels import guess_classes
from edgeplant.training.adaptation import Unlabelled, adversarial, class_thresholds, information_loss, paired
from edgeplant.training.augment import augment, flips_and_light, steps_for
from edgeplant.training.dino import features_of
from edgeplant.training.loop import Batch, TrainSpec

PSEUDO_WEIGHT = 0.5  # against the source's loss
DINO_WEIGHT, DINO_POWER = 2.0, 3  # the power sharpens its guesses
SHOWN_TO_DINO = 100  # source photos for each class
RECOLOURED = 0.7  # of the source's photos


@contextmanager
def make_adaptation_spec(
    source: TrainSpec, network: Classifier, target: Unlabelled, settings: AdaptSettings, train: TrainSettings
) -> Iterator[TrainSpec]:
    steps = steps_for(train, flips_and_light(target.preprocess.size_wh), whole_photos=True)
    steps = [step for step in steps if not step.keys() & {"Clutter", "Downscale"}]  # the field brings its own
    methods, several = settings.methods, target.postprocess.kind == "sigmoid"
    unseen = methods <= {"bn", "colour"}  # the target then only sets an epoch's length
    taught = [_by_dino(network, target, train.batch_size)] if "dino" in methods else []

    def loss(network: nn.Module, inputs: Tensor, guesses: Tensor, counted: Tensor, *dino: Tensor) -> Tensor:
        if unseen:
            return counted.sum()
        logits = network(inputs).float()
        if several:
            apart = functional.binary_cross_entropy_with_logits(logits, guesses, counted, reduction="sum")
        else:
            apart = (functional.cross_entropy(logits, guesses, reduction="none") * counted).sum()
        entropy = information_loss(logits, settings.balanced) if "entropy" in methods else 0.0
        from_dino = DINO_WEIGHT * functional.cross_entropy(logits, dino[0]) if dino else 0.0
        return PSEUDO_WEIGHT * apart / len(logits) + entropy + from_dino

    def make_target() -> TrainSpec | None:
        shape = len(target.samples), len(target.classes)
        guesses, counted = np.zeros(shape), np.zeros(shape if several else shape[0])
        if "pseudo" in methods:
            logits = _logits(network, target, train.batch_size)
            guesses, counted = (_each_class if several else _one_class)(logits, settings)
            if not counted.any() and methods <= {"bn", "pseudo"}:
                return None

        def batch(indices: np.ndarray, seed: int) -> Batch:
            photos = [target.pixels(target.samples[index])[0] for index in indices]
            inputs = np.stack(photos) if unseen else augment(steps, photos, seed)
            truth = tuple(torch.from_numpy(each[indices]).float() for each in (guesses, counted, *taught))
            return torch.from_numpy(inputs), truth

        return TrainSpec(lambda rng: rng.permutation(shape[0]), batch, loss)

    spec = paired(_in_colours_of(target, source) if "colour" in methods else source, make_target)
    with adversarial(spec, network, network.head) if "dann" in methods else nullcontext(spec) as whole:
        yield whole


def _logits(network: Classifier, target: Unlabelled, at_once: int) -> np.ndarray:
    return np.concatenate([outputs[0] for outputs in network.infer(target.inputs(), at_once)])


def _by_dino(network: Classifier, target: Unlabelled, at_once: int) -> np.ndarray:
    """(photos, classes). Where the two mostly agree the shift is mild, so the network's own guess has a say."""
    device, own = next(network.parameters()).device, softmax(_logits(network, target, at_once), axis=1)
    shown = balanced_subset(target.source, SHOWN_TO_DINO * len(target.classes))
    class_id = np.array([target.classes.index(sample.labels[0]) for sample in shown])
    known, unknown = features_of(shown, device), features_of(target.samples, device)
    sharpened = guess_classes(known, class_id, len(target.classes), unknown) ** DINO_POWER
    say = np.mean(own.argmax(axis=1) == sharpened.argmax(axis=1)) ** 2
    return say * own + (1 - say) * sharpened / sharpened.sum(axis=1, keepdims=True)


def _in_colours_of(target: Unlabelled, source: TrainSpec) -> TrainSpec:
    def batch(indices: np.ndarray, seed: int) -> Batch:
        (inputs, truth), rng = source.batch(indices, seed), np.random.default_rng([seed, 1])
        others = [target.pixels(target.samples[i])[0] for i in rng.integers(len(target.samples), size=len(inputs))]
        chosen = rng.random(len(inputs)) < RECOLOURED
        return torch.from_numpy(
            np.where(chosen[:, None, None, None], recoloured(inputs.numpy(), others), inputs)
        ), truth

    return replace(source, batch=batch)


def recoloured(batch: np.ndarray, others: Sequence[np.ndarray]) -> np.ndarray:
    """Move each photo's mean and spread in Lab as far as its partner's are from the batch's (after Reinhard, 2001).

    What sets a photo apart from its batch stays, since that may be its disease.
    """
    ours, theirs = ([cv2.cvtColor(each, cv2.COLOR_RGB2Lab) for each in side] for side in (batch, others))
    middle = tuple(slice(side // 5, side - side // 5) for side in batch.shape[1:3])  # where the leaf is
    own, wanted = (np.array([cv2.meanStdDev(each[middle]) for each in side])[..., 0] for side in (ours, theirs))
    gains = np.clip((wanted[:, 1] + 2) / (own[:, 1].mean(axis=0) + 2), 0.6, 1.7) ** 0.7
    shifts = wanted[:, 0] - own[:, 0].mean(axis=0) + own[:, 0] * (1 - gains)
    moves = (np.column_stack([np.diag(gain), shift]) for gain, shift in zip(gains, shifts, strict=True))
    return np.stack([cv2.cvtColor(each, cv2.COLOR_Lab2RGB) for each in map(cv2.transform, ours, moves)])


def _one_class(logits: np.ndarray, settings: AdaptSettings) -> tuple[np.ndarray, np.ndarray]:
    """Each photo's guess, (photos, classes), and whether it counts, (photos,)."""
    assert settings.threshold is not None
    best, sure = logits.argmax(axis=1), softmax(logits, axis=1).max(axis=1)
    least = class_thresholds(sure, best, logits.shape[1], settings.threshold, settings.balanced)
    return np.eye(logits.shape[1])[best], sure >= least[best]


def _each_class(logits: np.ndarray, settings: AdaptSettings) -> tuple[np.ndarray, np.ndarray]:
    """Whether each class is guessed to be in each photo, and whether that counts: both (photos, classes)."""
    assert settings.threshold is not None
    present, sure = logits > 0, expit(np.abs(logits))
    kind = 2 * np.arange(logits.shape[1]) + present
    least = class_thresholds(sure, kind, 2 * logits.shape[1], settings.threshold, settings.balanced)
    return present, sure >= least[kind]
