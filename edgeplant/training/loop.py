"""The training loop: epochs, early stopping on val, and checkpoints to resume from."""

from __future__ import annotations

import logging
import math
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import replacing
from edgeplant.runtime.machine import default_threads
from edgeplant.runtime.progress import clock, progress
from edgeplant.store.model_settings import TrainSettings
from edgeplant.store.run import Epoch
from edgeplant.store.score import Score
from edgeplant.training.hardware import Hardware, reusing_memory
from edgeplant.training.step import Loss, Stepper, Targets

log = logging.getLogger("edgeplant")
CHECKPOINT_VERSION = 1
Batch = tuple[Tensor, Targets]


class GiveUpError(Exception):
    """From a lesson or a validation: the training ends, and the epoch under way does not count."""


@dataclass(frozen=True)
class TrainSpec:
    """What a task gives the loop."""

    draw: Callable[[np.random.Generator], np.ndarray]  # an epoch's inputs, as indices in order
    batch: Callable[[np.ndarray, int], Batch]  # (indices, seed) -> augmented inputs and their targets
    loss: Loss


@dataclass(frozen=True)
class TrainerCallbacks:
    """A caller's say in a training. Each may wait, or raise to end it."""

    before_batch: Callable[[], object] = lambda: None
    after_epoch: Callable[[nn.Module, Sequence[Epoch]], object] = lambda *_: None
    on_giving_up: Callable[[str], object] = lambda _: None  # is told why


@reusing_memory()
def fit(
    network: nn.Module,
    spec: TrainSpec,
    validate: Callable[[int], Score],
    settings: TrainSettings,
    hardware: Hardware,
    seed: int,
    checkpoint: Path | None = None,
    val_chooses: bool = True,
    callbacks: TrainerCallbacks | None = None,
    external: Callable[[int], Score] | None = None,
) -> list[Epoch]:
    """Train, and leave `network` on the CPU with the weights of the epoch whose val loss was lowest.

    `validate` scores the network as it stands, with so many inputs at a time. So does `external`, for the record.
    Without `val_chooses`, val is only reported: training runs to the end and keeps its last weights.
    All chance in an epoch comes from `seed` and the epoch's number, so a resumed training equals an unbroken one.
    """
    stepper, callbacks = Stepper(network, spec.loss, settings, hardware), callbacks or TrainerCallbacks()
    history: list[Epoch] = []
    best_weights: dict[str, Tensor] = {}
    if checkpoint and checkpoint.exists():
        history, best_weights = _restore(checkpoint, stepper)
        log.info("Resuming after epoch %d.", len(history))
    while len(history) < settings.epochs and not (val_chooses and _out_of_patience(history, settings.patience)):
        start, number = time.monotonic(), len(history) + 1
        try:
            train_loss = _train_epoch(stepper, spec, settings, np.random.default_rng([seed, number]), number, callbacks)
            score = validate(stepper.at_once)
        except GiveUpError as reason:
            callbacks.on_giving_up(str(reason))
            break
        if not math.isfinite(train_loss + score.loss):
            raise EdgeplantError(f"Training diverged in epoch {number}. Lower --lr from {stepper.peak_lr:g}.")
        other = external(stepper.at_once) if external else None
        lr, seconds = stepper.optimizer.param_groups[0]["lr"], time.monotonic() - start
        history.append(
            Epoch(number, train_loss, score.loss, score.metrics, lr, seconds, other.metrics if other else {})
        )
        if best_epoch(history) == number or not val_chooses:
            best_weights = {name: value.to("cpu", copy=True) for name, value in network.state_dict().items()}
        if checkpoint:
            _save(checkpoint, stepper, history, best_weights)
        log.info(
            "Epoch %d/%d: loss %.3f, val %s %.3f, val %s, %s%s left",
            *(number, settings.epochs, train_loss, score.loss_name, score.loss, score.describe()),
            f"external test {other.describe()}, " if other else "",
            clock(seconds * (settings.epochs - number)),
        )
        callbacks.after_epoch(network, history)
    if val_chooses and len(history) < settings.epochs:
        log.info("Stopped early: val has not improved since epoch %d.", best_epoch(history))
    network.cpu().load_state_dict(best_weights or network.state_dict())
    return history


def best_epoch(history: Sequence[Epoch]) -> int:
    """Of equals the first, unless they score nothing: a detector from random weights learns unseen for many epochs."""
    return min(history, key=lambda each: (each.val_loss, 0 if any(each.val_metrics.values()) else -each.epoch)).epoch


def oversampled(truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As many indices as `truth`, (inputs, classes) bool, has rows, drawn so that all classes come about as often."""
    rarity = (truth / np.maximum(truth.sum(axis=0), 1)).max(axis=1)  # of each input's rarest label
    rarity[rarity == 0] = 1 / max(1, (rarity == 0).sum())  # inputs with no label count as one more class
    return rng.choice(len(truth), len(truth), p=rarity / rarity.sum())


def _out_of_patience(history: Sequence[Epoch], patience: int) -> bool:
    return bool(patience and history) and len(history) - best_epoch(history) >= patience


def _train_epoch(
    stepper: Stepper,
    spec: TrainSpec,
    settings: TrainSettings,
    rng: np.random.Generator,
    number: int,
    callbacks: TrainerCallbacks,
) -> float:
    torch.manual_seed(int(rng.integers(2**32)))
    order = spec.draw(rng)
    # Batches of even size: a last one of two or three photos would jolt batch norm.
    groups = np.array_split(order, min(math.ceil(len(order) / settings.batch_size), len(order) // 2))
    jobs = list(zip(groups, rng.integers(2**32, size=len(groups)).tolist(), strict=True))
    stepper.network.train()
    total = 0.0
    with progress(f"Epoch {number}", len(jobs)) as advance:
        for index, (inputs, targets) in enumerate(_batches(spec, jobs, stepper.hardware.device.type == "cuda")):
            callbacks.before_batch()
            done = (number - 1 + (index + 0.5) / len(jobs)) / settings.epochs
            total += stepper.step(inputs, targets, done) * len(inputs)
            advance(1)
    return total / len(order)


def _batches(spec: TrainSpec, jobs: Sequence[tuple[np.ndarray, int]], ahead: bool) -> Iterator[Batch]:
    """The batches in order. With `ahead`, threads make them while a GPU works; a CPU has no cores to spare."""
    if not ahead:
        yield from (spec.batch(*job) for job in jobs)
        return
    threads = default_threads()
    with ThreadPoolExecutor(threads) as pool:
        coming: deque[Future[Batch]] = deque()
        for job in jobs:
            coming.append(pool.submit(spec.batch, *job))
            if len(coming) > threads:
                yield coming.popleft().result()
        yield from (future.result() for future in coming)


def _save(path: Path, stepper: Stepper, history: Sequence[Epoch], best_weights: dict[str, Tensor]) -> None:
    state: dict[str, Any] = {
        "format_version": CHECKPOINT_VERSION,
        "weights": stepper.network.state_dict(),
        "best_weights": best_weights,
        "optimizer": stepper.optimizer.state_dict(),
        "scaler": stepper.scaler.state_dict(),
        "history": [asdict(epoch) for epoch in history],
    }
    with replacing(path) as temporary, temporary.open("wb") as file:
        torch.save(state, file)


def _restore(path: Path, stepper: Stepper) -> tuple[list[Epoch], dict[str, Tensor]]:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        if state["format_version"] > CHECKPOINT_VERSION:
            raise EdgeplantError(f"{path} comes from a newer release. Upgrade edgeplant.")
        stepper.network.load_state_dict(state["weights"])
        stepper.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:  # empty if the run began without FP16
            stepper.scaler.load_state_dict(state["scaler"])
        return [Epoch(**epoch) for epoch in state["history"]], state["best_weights"]
    except (RuntimeError, KeyError, EOFError, pickle.UnpicklingError) as error:
        raise EdgeplantError(f"{path} is damaged. Remove it to train from the start.") from error
