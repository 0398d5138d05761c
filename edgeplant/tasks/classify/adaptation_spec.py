"""The batches and the loss by which a classifier learns from unlabelled photos."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import cv2
import numpy as np
import torch
from scipy.special import expit, softmax
from torch import Tensor, nn
from torch.nn import functional

from edgeplant.data.subsets import balanced_subset
from edgeplant.runtime.products import Product
from edgeplant.store.adapt_settings import AdaptSettings
from edgeplant.store.model_settings import TrainSettings
from edgeplant.tasks.classify.network import Classifier
from edgeplant.tasks.classify.pseudo_labels import guess_classes
from edgeplant.training.adaptation import Unlabelled, adversarial, class_thresholds, information_loss, paired
from edgeplant.training.augment import augment, flips_and_light, steps_for
from edgeplant.training.loop import Batch, TrainSpec

PSEUDO_WEIGHT = 0.5  # against the source's loss
DINO_WEIGHT = 2.0
DINO_POWER = 3  # to which its guesses are raised, to sharpen them
SHOWN_TO_DINO = 100  # source photos for each class
RECOLOURED = 0.7  # of the source's photos
_SPREAD_GAINS = 0.6, 1.7  # the least and the most by which recolouring may stretch a channel
_SPREAD_DAMPING = 0.7  # the power to which that gain is raised


@contextmanager
def make_adaptation_spec(
    source: TrainSpec, network: Classifier, target: Unlabelled, settings: AdaptSettings, train: TrainSettings
) -> Iterator[TrainSpec]:
    """Pair each batch of the source with one of the target, and add the losses of the chosen methods."""
    methods = settings.methods
    multi_label = Product.SEVERAL_LABELS in target.postprocess.produces
    steps = steps_for(train, flips_and_light(target.preprocess.size_wh), whole_photos=True)
    steps = [step for step in steps if not step.keys() & {"Clutter", "Downscale"}]  # the field brings its own
    target_has_no_loss = methods <= {"bn", "colour"}  # it then only sets an epoch's length
    dino_guesses = _dino_guesses(network, target, train.batch_size) if "dino" in methods else None

    def loss(
        network: nn.Module, inputs: Tensor, guesses: Tensor, counted: Tensor, dino: Tensor | None = None
    ) -> Tensor:
        if target_has_no_loss:
            return counted.sum()  # a zero, on the right device
        logits = network(inputs).float()
        if multi_label:
            pseudo = functional.binary_cross_entropy_with_logits(logits, guesses, weight=counted, reduction="sum")
        else:
            pseudo = (functional.cross_entropy(logits, guesses, reduction="none") * counted).sum()
        entropy = information_loss(logits, settings.balanced) if "entropy" in methods else 0.0
        from_dino = 0.0 if dino is None else DINO_WEIGHT * functional.cross_entropy(logits, dino)
        return PSEUDO_WEIGHT * pseudo / len(logits) + entropy + from_dino

    def make_target() -> TrainSpec | None:
        photos = len(target.samples)
        if "pseudo" in methods:
            pseudo_labels = _multi_label_guesses if multi_label else _single_label_guesses
            guesses, counted = pseudo_labels(_logits(network, target, train.batch_size), settings)
            if not counted.any() and methods <= {"bn", "pseudo"}:
                return None
        else:
            guesses = np.zeros((photos, len(target.classes)))
            counted = np.zeros(guesses.shape if multi_label else photos)
        truths = [guesses, counted]
        if dino_guesses is not None:
            truths.append(dino_guesses)

        def batch(indices: np.ndarray, seed: int) -> Batch:
            images = [target.pixels(target.samples[index])[0] for index in indices]
            inputs = np.stack(images) if target_has_no_loss else augment(steps, images, seed)
            return torch.from_numpy(inputs), tuple(torch.from_numpy(truth[indices]).float() for truth in truths)

        return TrainSpec(lambda rng: rng.permutation(photos), batch, loss)

    if "colour" in methods:
        source = _in_colours_of(target, source)
    spec = paired(source, make_target)
    if "dann" in methods:
        with adversarial(spec, network, network.head) as with_adversary:
            yield with_adversary
    else:
        yield spec


def _logits(network: Classifier, target: Unlabelled, at_once: int) -> np.ndarray:
    return np.concatenate([outputs[0] for outputs in network.infer(target.inputs(), at_once)])


def _dino_guesses(network: Classifier, target: Unlabelled, at_once: int) -> np.ndarray:
    """Soft labels from DINOv2's features, (photos, classes).

    Where they mostly agree with the network's own guesses the shift is mild, so those have a say too.
    """
    device = next(network.parameters()).device
    own = softmax(_logits(network, target, at_once), axis=1)
    shown = balanced_subset(target.source, SHOWN_TO_DINO * len(target.classes))
    class_id = np.array([target.classes.index(sample.labels[0]) for sample in shown])
    known = target.dino.features_of(shown, device)
    unknown = target.dino.features_of(target.samples, device)
    sharpened = guess_classes(known, class_id, len(target.classes), unknown) ** DINO_POWER
    own_share = np.mean(own.argmax(axis=1) == sharpened.argmax(axis=1)) ** 2
    return own_share * own + (1 - own_share) * sharpened / sharpened.sum(axis=1, keepdims=True)


def _in_colours_of(target: Unlabelled, source: TrainSpec) -> TrainSpec:
    """The source's batches, with most photos given the colours of a random one of the target's."""

    def batch(indices: np.ndarray, seed: int) -> Batch:
        inputs, truth = source.batch(indices, seed)
        rng = np.random.default_rng([seed, 1])
        others = [target.pixels(target.samples[i])[0] for i in rng.integers(len(target.samples), size=len(inputs))]
        chosen = rng.random(len(inputs)) < RECOLOURED
        mixed = np.where(chosen[:, None, None, None], recoloured(inputs.numpy(), others), inputs)
        return torch.from_numpy(mixed), truth

    return replace(source, batch=batch)


def recoloured(batch: np.ndarray, others: Sequence[np.ndarray]) -> np.ndarray:
    """Move each photo's mean and spread in Lab as far as its partner's are from the batch's (after Reinhard, 2001).

    What sets a photo apart from its batch stays, since that may be its disease.
    """
    ours = [cv2.cvtColor(photo, cv2.COLOR_RGB2Lab) for photo in batch]
    theirs = [cv2.cvtColor(photo, cv2.COLOR_RGB2Lab) for photo in others]
    own_means, own_spreads = _means_and_spreads(ours)
    wanted_means, wanted_spreads = _means_and_spreads(theirs)
    ratios = (wanted_spreads + 2) / (own_spreads.mean(axis=0) + 2)  # the 2 steadies a channel that is nearly flat
    gains = np.clip(ratios, *_SPREAD_GAINS) ** _SPREAD_DAMPING
    shifts = wanted_means - own_means.mean(axis=0) + own_means * (1 - gains)
    moved = [
        cv2.transform(photo, np.column_stack([np.diag(gain), shift]))
        for photo, gain, shift in zip(ours, gains, shifts, strict=True)
    ]
    return np.stack([cv2.cvtColor(photo, cv2.COLOR_Lab2RGB) for photo in moved])


def _means_and_spreads(photos: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's mean and standard deviation, both (photos, 3), in the middle of a photo, where the leaf is."""
    middle = tuple(slice(side // 5, side - side // 5) for side in photos[0].shape[:2])
    statistics = np.array([cv2.meanStdDev(photo[middle]) for photo in photos])[..., 0]
    return statistics[:, 0], statistics[:, 1]


def _single_label_guesses(logits: np.ndarray, settings: AdaptSettings) -> tuple[np.ndarray, np.ndarray]:
    """Each photo's guess, (photos, classes), and whether it counts, (photos,)."""
    assert settings.threshold is not None
    best = logits.argmax(axis=1)
    sure = softmax(logits, axis=1).max(axis=1)
    least = class_thresholds(sure, best, logits.shape[1], settings.threshold, settings.balanced)
    return np.eye(logits.shape[1])[best], sure >= least[best]


def _multi_label_guesses(logits: np.ndarray, settings: AdaptSettings) -> tuple[np.ndarray, np.ndarray]:
    """Whether each class is guessed to be in each photo, and whether that counts: both (photos, classes)."""
    assert settings.threshold is not None
    present = logits > 0
    sure = expit(np.abs(logits))
    kind = 2 * np.arange(logits.shape[1]) + present  # a class's presence and its absence each get a threshold
    least = class_thresholds(sure, kind, 2 * logits.shape[1], settings.threshold, settings.balanced)
    return present, sure >= least[kind]
