"""The parts of unsupervised domain adaptation that tasks share. docs/training.md describes the methods."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from edgeplant.data.dataset import Sample
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.results import Result
from edgeplant.training.dino import DinoEncoder
from edgeplant.training.loop import Batch, GiveUpError, TrainSpec
from edgeplant.training.memory import map_batches
from edgeplant.training.network import Network
from edgeplant.training.step import count_batches

NORM_INPUTS = 512  # the most inputs that batch-norm statistics are taken from
LEAST_DRAWN = 256  # target inputs in an epoch, unless the source has fewer
_CRITIC_WIDTH = 256
_GRADIENT_REVERSAL = 0.3  # the factor on the critic's gradient, as it flows back into the features
# A model has collapsed if it finds something in far fewer photos than before, or far fewer classes.
_LEAST_FOUND_TO_JUDGE = 0.1
_LEAST_SHARE_STILL_FOUND = 0.25
_MOST_CLASSES_LOST = 0.4  # or half of those beyond the first, if that is more
_ONE_CLASS_BELOW = 1.25


@dataclass(frozen=True)
class Unlabelled:
    """The target's photos, and how the model sees and decodes them."""

    samples: tuple[Sample, ...]  # in an order that says nothing of time or place
    pixels: Callable[[Sample], np.ndarray]
    preprocess: Preprocess
    postprocess: Postprocess
    classes: tuple[str, ...]
    source: Sequence[Sample] = ()  # the labelled train photos
    dino: DinoEncoder = field(default_factory=DinoEncoder)

    def inputs(self) -> Iterator[np.ndarray]:
        """Yield every window of every photo, each (height, width, 3) uint8."""
        for sample in self.samples:
            yield from self.pixels(sample)


@dataclass(frozen=True)
class Spread:
    """How a model's answers on the target are spread over the classes."""

    classes: float  # the perplexity: this many classes, found equally often, would have the same entropy
    found: float  # the share of photos in which it finds a class

    @classmethod
    def of(cls, answers: Sequence[Result]) -> Spread:
        label_counts = Counter(label for answer in answers for label in answer.labels)
        counts = np.array(list(label_counts.values()), float)
        shares = counts / max(1.0, counts.sum())
        entropy = -(shares * np.log(shares)).sum()
        with_labels = [answer for answer in answers if answer.labels]
        return cls(classes=math.exp(entropy), found=len(with_labels) / len(answers))

    def collapse_from(self, before: Spread, balanced: bool) -> str | None:
        """Say how the model has collapsed, if it has. Unless the target is `balanced`, two classes may be the truth."""
        if before.found >= _LEAST_FOUND_TO_JUDGE and self.found < before.found * _LEAST_SHARE_STILL_FOUND:
            return f"it finds something in {self.found:.0%} of the target photos, down from {before.found:.0%}"
        lost_many = before.classes - self.classes > max(_MOST_CLASSES_LOST, (before.classes - 1) / 2)
        if lost_many and (balanced or self.classes < _ONE_CLASS_BELOW):
            return f"its answers collapse from {before.classes:.1f} classes in effect onto {self.classes:.1f}"
        return None


def batch_norms(network: nn.Module) -> list[_BatchNorm]:
    """Return the batch-norm layers that keep running statistics."""
    return [module for module in network.modules() if isinstance(module, _BatchNorm) and module.track_running_stats]


@torch.no_grad()
def take_statistics(network: Network, target: Unlabelled, at_once: int) -> None:
    """Replace every batch norm's mean and variance with those of the target (AdaBN; Li and others, 2016)."""
    device = next(network.eval().parameters()).device
    windows = [
        (sample, index)
        for sample in target.samples[:NORM_INPUTS]
        for index in range(len(target.preprocess.layout(sample.size_wh).windows))
    ]
    chosen = np.random.default_rng(0).permutation(len(windows))[:NORM_INPUTS]
    momenta = {norm: norm.momentum for norm in batch_norms(network)}
    for norm in momenta:
        norm.reset_running_stats()
        norm.train()
        norm.momentum = None  # a plain mean over the batches

    def look_at(members: list[tuple[Sample, int]]) -> None:
        pixels = np.stack([target.pixels(sample)[index] for sample, index in members])
        batch = torch.from_numpy(pixels).to(device)
        if network.outputs_are_rows:  # only its backbone takes a batch
            network.stages(batch)
        else:
            network(batch)

    for group in np.array_split(chosen, count_batches(len(chosen), at_once)):
        list(map_batches(look_at, [windows[position] for position in group], len(group)))
    for norm, momentum in momenta.items():
        norm.eval()
        norm.momentum = momentum


def class_thresholds(
    confidence: np.ndarray, class_id: np.ndarray, classes: int, threshold: float, balanced: bool
) -> np.ndarray:
    """Return each class's least confidence for a pseudo-label. If `balanced`, each keeps at least its surer half."""
    thresholds = []
    for index in range(classes):
        own = confidence[class_id == index]
        if balanced and len(own) > 0:
            thresholds.append(min(threshold, np.median(own)))
        else:
            thresholds.append(threshold)
    return np.array(thresholds)


def information_loss(logits: Tensor, diverse: bool) -> Tensor:
    """Return the answers' mean entropy; if `diverse`, less that of their mean (Liang and others, 2020)."""
    log_probabilities = logits.log_softmax(1)
    mean = log_probabilities.exp().mean(0)
    entropy = -(log_probabilities.exp() * log_probabilities).sum(1).mean()
    if not diverse:
        return entropy
    divergence_from_uniform = torch.xlogy(mean, mean + 1e-8).sum() + math.log(len(mean))
    return entropy + divergence_from_uniform


def paired(source: TrainSpec, make_target: Callable[[], TrainSpec | None]) -> TrainSpec:
    """Return a spec whose batches have as many source inputs as target ones. Each half has its own forward pass.

    The target's spec is made anew for every epoch, so its pseudo-labels are the current network's.
    """
    target: TrainSpec
    two_inputs = source.draw(np.random.default_rng(0))[:2]
    _, example_labels = source.batch(two_inputs, 0)
    source_tensors = len(example_labels)

    def draw(rng: np.random.Generator) -> np.ndarray:
        nonlocal target
        fresh = make_target()
        if fresh is None:
            raise GiveUpError("no guess on the target reaches --threshold")
        target = fresh
        source_order = source.draw(rng)
        target_order = target.draw(rng)
        count = max(len(target_order), min(len(source_order), LEAST_DRAWN))
        source_order = _extended(source_order, count, source, rng)
        target_order = _extended(target_order, count, target, rng)
        return np.column_stack([source_order, target_order])

    def batch(indices: np.ndarray, seed: int) -> Batch:
        source_inputs, labels = source.batch(indices[:, 0], seed)
        target_inputs, pseudo_labels = target.batch(indices[:, 1], seed + 1)
        return source_inputs, (*labels, target_inputs, *pseudo_labels)

    def loss(network: nn.Module, inputs: Tensor, *rest: Tensor) -> Tensor:
        return source.loss(network, inputs, *rest[:source_tensors]) + target.loss(network, *rest[source_tensors:])

    return TrainSpec(draw, batch, loss)


def _extended(order: np.ndarray, count: int, spec: TrainSpec, rng: np.random.Generator) -> np.ndarray:
    """Return exactly `count` indices: those of `order`, and then of as many further epochs of `spec` as it takes."""
    further = [spec.draw(rng) for _ in range((count - 1) // len(order))]
    return np.resize(np.concatenate([order, *further]), count)


@contextmanager
def adversarial(spec: TrainSpec, network: nn.Module, head: nn.Linear) -> Iterator[TrainSpec]:
    """Add DANN (Ganin and others, 2016) to a `paired` spec: a critic tells the domains apart by `head`'s input.

    Within this context the critic is part of the network, and so of its optimizer and checkpoints.
    """
    critic = nn.Sequential(
        nn.LayerNorm(head.in_features),
        nn.Linear(head.in_features, _CRITIC_WIDTH),
        nn.ReLU(),
        nn.Linear(_CRITIC_WIDTH, 1),
    )
    network.critic = critic

    def loss(*arguments: Tensor) -> Tensor:
        halves: list[Tensor] = []  # the source's features, and then the target's
        with head.register_forward_pre_hook(lambda _, inputs: halves.append(inputs[0].float())):
            task_loss = spec.loss(*arguments)
        features = torch.cat(halves)
        # The same values, whose gradient comes back reversed.
        reversed_features = (1 + _GRADIENT_REVERSAL) * features.detach() - _GRADIENT_REVERSAL * features
        domain_logits = critic(reversed_features).float()[:, 0]
        in_target = torch.arange(len(domain_logits), device=domain_logits.device) >= len(halves[0])
        return task_loss + functional.binary_cross_entropy_with_logits(domain_logits, in_target.float())

    try:
        yield TrainSpec(spec.draw, spec.batch, loss)
    finally:
        del network.critic
