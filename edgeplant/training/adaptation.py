"""Learning from photos without labels, as far as the tasks share it. docs/adaptation.md describes the methods."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from edgeplant.data.dataset import Sample
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.results import Result
from edgeplant.training.loop import Batch, GiveUpError, TrainSpec
from edgeplant.training.network import Network

NORM_INPUTS = 512  # that batch-norm statistics are taken from, at most
LEAST_DRAWN = 256  # target inputs in an epoch, unless the source has fewer
_CRITIC_WIDTH, _REVERSAL = 256, 0.3


@dataclass(frozen=True)
class Unlabelled:
    """Photos from the field, and how the model sees and decodes them."""

    samples: tuple[Sample, ...]  # in an order that says nothing of time or place
    pixels: Callable[[Sample], np.ndarray]
    preprocess: Preprocess
    postprocess: Postprocess
    classes: tuple[str, ...]
    source: Sequence[Sample] = ()  # the labelled train photos

    def inputs(self) -> Iterator[np.ndarray]:
        return (window for sample in self.samples for window in self.pixels(sample))


@dataclass(frozen=True)
class Spread:
    """How a model's answers on the target are spread."""

    classes: float  # in effect: so many, found equally often, would have the same entropy
    found: float  # the share of photos in which it finds a class

    @classmethod
    def of(cls, answers: Sequence[Result]) -> Spread:
        counts = np.array(list(Counter(label for answer in answers for label in answer.labels).values()), float)
        shares = counts / max(1.0, counts.sum())
        return cls(math.exp(-(shares * np.log(shares)).sum()), sum(bool(a.labels) for a in answers) / len(answers))

    def collapse_from(self, before: Spread, balanced: bool) -> str | None:
        """What has gone wrong since, if anything has. Unless the target is `balanced`, two classes may be the truth."""
        if before.found >= 0.1 and self.found < before.found / 4:
            return f"it finds something in {self.found:.0%} of the target photos, down from {before.found:.0%}"
        if before.classes - self.classes > max(0.4, (before.classes - 1) / 2) and (balanced or self.classes < 1.25):
            return f"its answers collapse from {before.classes:.1f} classes in effect onto {self.classes:.1f}"
        return None


def batch_norms(network: nn.Module) -> list[_BatchNorm]:
    return [module for module in network.modules() if isinstance(module, _BatchNorm) and module.track_running_stats]


@torch.no_grad()
def take_statistics(network: Network, target: Unlabelled, at_once: int) -> None:
    """Replace every batch norm's mean and variance with those of the target (Li and others, 2016)."""
    rng, device = np.random.default_rng(0), next(network.eval().parameters()).device
    photos = target.samples[:NORM_INPUTS]
    views = [(s, index) for s in photos for index in range(len(target.preprocess.layout(s.size_wh).windows))]
    chosen = rng.permutation(len(views))[:NORM_INPUTS]
    momenta = {norm: norm.momentum for norm in batch_norms(network)}
    for norm in momenta:
        norm.reset_running_stats()
        norm.train().momentum = None  # a plain mean over the batches
    for group in np.array_split(chosen, min(math.ceil(len(chosen) / at_once), len(chosen) // 2)):
        batch = torch.from_numpy(np.stack([target.pixels(views[i][0])[views[i][1]] for i in group])).to(device)
        network.stages(batch) if network.outputs_are_rows else network(batch)
    for norm, momentum in momenta.items():
        norm.eval().momentum = momentum


def class_thresholds(
    confidence: np.ndarray, class_id: np.ndarray, classes: int, threshold: float, balanced: bool
) -> np.ndarray:
    """(classes,): from which confidence a guess counts. Balanced, each class keeps its surer half at least."""
    guesses = (confidence[class_id == index] for index in range(classes))
    return np.array([min(threshold, np.median(own)) if balanced and len(own) else threshold for own in guesses])


def information_loss(logits: Tensor, diverse: bool) -> Tensor:
    """Each answer's entropy, less that of the batch's mean answer (Liang and others, 2020)."""
    logs = logits.log_softmax(1)
    mean = logs.exp().mean(0)
    entropy = -(logs.exp() * logs).sum(1).mean()
    return entropy + (torch.xlogy(mean, mean + 1e-8).sum() + math.log(len(mean)) if diverse else 0.0)


def paired(source: TrainSpec, make_target: Callable[[], TrainSpec | None]) -> TrainSpec:
    """Each batch has as many source inputs as target ones, and each half goes through the network on its own.

    The target's lesson is made anew for every epoch, so its pseudo-labels are the current network's.
    """
    current: list[TrainSpec] = []
    own = len(source.batch(source.draw(np.random.default_rng(0))[:2], 0)[1])

    def draw(rng: np.random.Generator) -> np.ndarray:
        if (target := make_target()) is None:
            raise GiveUpError("no guess on the target reaches --threshold")
        current[:] = [target]
        orders = [[spec.draw(rng)] for spec in (source, target)]
        count = max(len(orders[1][0]), min(len(orders[0][0]), LEAST_DRAWN))
        for spec, order in zip((source, target), orders, strict=True):
            order += [spec.draw(rng) for _ in range((count - 1) // len(order[0]))]
        return np.column_stack([np.resize(np.concatenate(order), count) for order in orders])

    def batch(indices: np.ndarray, seed: int) -> Batch:
        (inputs, truth), (others, guesses) = (
            source.batch(indices[:, 0], seed),
            current[0].batch(indices[:, 1], seed + 1),
        )
        return inputs, (*truth, others, *guesses)

    def loss(network: nn.Module, inputs: Tensor, *rest: Tensor) -> Tensor:
        return source.loss(network, inputs, *rest[:own]) + current[0].loss(network, *rest[own:])

    return TrainSpec(draw, batch, loss)


@contextmanager
def adversarial(spec: TrainSpec, network: nn.Module, head: nn.Linear) -> Iterator[TrainSpec]:
    """DANN (Ganin and others, 2016), for a `paired` lesson: a critic tells the halves apart by what `head` is given.

    Meanwhile the critic is part of the network, and so of its optimizer and checkpoints.
    """
    layers = nn.LayerNorm(head.in_features), nn.Linear(head.in_features, _CRITIC_WIDTH), nn.ReLU()
    network.critic = critic = nn.Sequential(*layers, nn.Linear(_CRITIC_WIDTH, 1))

    def loss(*arguments: Tensor) -> Tensor:
        seen: list[Tensor] = []
        with head.register_forward_pre_hook(lambda _, given: seen.append(given[0].float())):
            total = spec.loss(*arguments)
        features = torch.cat(seen)
        # The same values, whose gradient comes back reversed.
        said = critic((1 + _REVERSAL) * features.detach() - _REVERSAL * features).float()[:, 0]
        in_target = torch.arange(len(said), device=said.device) >= len(seen[0])
        return total + functional.binary_cross_entropy_with_logits(said, in_target.float())

    try:
        yield TrainSpec(spec.draw, spec.batch, loss)
    finally:
        del network.critic
