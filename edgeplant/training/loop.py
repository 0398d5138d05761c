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
from edgeplant.runtime.machine import usable_cpus
from edgeplant.runtime.progress import clock, progress
from edgeplant.store.model_settings import TrainSettings
from edgeplant.store.run import Epoch
from edgeplant.store.score import Score
from edgeplant.training.hardware import Hardware, reusing_memory
from edgeplant.training.step import Loss, Stepper, Targets, count_batches

log = logging.getLogger("edgeplant")
CHECKPOINT_VERSION = 1
_MOST_LOADER_THREADS = 16
Batch = tuple[Tensor, Targets]


class GiveUpError(Exception):
    """A TrainSpec or a validation raises this to end the training. The epoch under way does not count."""


@dataclass(frozen=True)
class TrainSpec:
    """A task's part in training: the order of its inputs, their batches and the loss."""

    draw: Callable[[np.random.Generator], np.ndarray]  # an epoch's inputs, as indices in order
    batch: Callable[[np.ndarray, int], Batch]  # (indices, seed) -> augmented inputs and their targets
    loss: Loss


@dataclass(frozen=True)
class TrainerCallbacks:
    """The caller's hooks into a training. Each may wait, or raise to end it."""

    before_batch: Callable[[], object] = lambda: None
    after_epoch: Callable[[nn.Module, Sequence[Epoch]], object] = lambda *_: None
    on_giving_up: Callable[[str], object] = lambda _: None  # is told why
    is_out_of_time: Callable[[], bool] = lambda: False  # the training then ends with its best epoch, once it has one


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
    """Train, and leave `network` on the device with the weights of the epoch whose val loss was lowest.

    `validate` scores the network as it stands, with so many inputs at a time. So does `external`, for the record.
    Without `val_chooses`, val is only reported: training runs to the end and keeps its last weights.
    All chance in an epoch comes from `seed` and the epoch's number, so a resumed training equals an unbroken one.
    """
    if callbacks is None:
        callbacks = TrainerCallbacks()
    stepper = Stepper(network, spec.loss, settings, hardware)
    history: list[Epoch] = []
    best_weights: dict[str, Tensor] = {}
    if checkpoint and checkpoint.exists():
        history, best_weights = _load_checkpoint(checkpoint, stepper)
        log.info("Resuming after epoch %d.", len(history))
    while len(history) < settings.epochs:
        if val_chooses and _out_of_patience(history, settings.patience):
            break
        start = time.monotonic()
        number = len(history) + 1
        try:
            train_loss = _train_epoch(stepper, spec, settings, np.random.default_rng([seed, number]), number, callbacks)
            score = validate(stepper.at_once)
        except GiveUpError as reason:
            callbacks.on_giving_up(str(reason))
            break
        if not math.isfinite(train_loss + score.loss):
            raise _divergence(stepper, number)
        external_score = external(stepper.at_once) if external else None
        epoch = Epoch(
            number,
            train_loss=train_loss,
            val_loss=score.loss,
            val_metrics=score.metrics,
            lr=stepper.optimizer.param_groups[0]["lr"],
            seconds=time.monotonic() - start,
            external_metrics=external_score.metrics if external_score else {},
        )
        history.append(epoch)
        if best_epoch(history) == number or not val_chooses:
            best_weights = {name: value.to("cpu", copy=True) for name, value in network.state_dict().items()}
        if checkpoint:
            _save_checkpoint(checkpoint, stepper, history, best_weights)
        _log_epoch(epoch, settings.epochs, score, external_score)
        callbacks.after_epoch(network, history)
    if val_chooses and len(history) < settings.epochs and _out_of_patience(history, settings.patience):
        log.info("Stopped early: val has not improved since epoch %d.", best_epoch(history))
    if best_weights:
        network.load_state_dict(best_weights)
    return history


def best_epoch(history: Sequence[Epoch]) -> int:
    """Return the number of the epoch with the lowest val loss.

    Of equals it is the first, unless they score nothing. Then it is the last, since a detector from random weights
    learns for many epochs before its score shows it.
    """

    def rank(epoch: Epoch) -> tuple[float, int]:
        if any(epoch.val_metrics.values()):
            return epoch.val_loss, 0
        return epoch.val_loss, -epoch.epoch

    return min(history, key=rank).epoch


def oversampled(truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw as many indices as `truth`, (inputs, classes) bool, has rows, so that all classes come about as often."""
    rarity = (truth / np.maximum(truth.sum(axis=0), 1)).max(axis=1)  # of each input's rarest label
    rarity[rarity == 0] = 1 / max(1, (rarity == 0).sum())  # inputs with no label count as one more class
    return rng.choice(len(truth), len(truth), p=rarity / rarity.sum())


def _divergence(stepper: Stepper, epoch: int) -> EdgeplantError:
    remedy = f"Lower --lr from {stepper.peak_lr:g}"
    if stepper.scaler.is_enabled():
        remedy += ", or give --no-amp, since float16 overflows on some GPUs"
    return EdgeplantError(f"Training diverged in epoch {epoch}. {remedy}.")


def _out_of_patience(history: Sequence[Epoch], patience: int) -> bool:
    if patience == 0 or not history:
        return False
    return len(history) - best_epoch(history) >= patience


def _log_epoch(epoch: Epoch, epochs: int, val: Score, external: Score | None) -> None:
    parts = [f"loss {epoch.train_loss:.3f}", f"val {val.loss_name} {val.loss:.3f}", f"val {val.describe()}"]
    if external is not None:
        parts.append(f"external test {external.describe()}")
    parts.append(f"{clock(epoch.seconds * (epochs - epoch.epoch))} left")
    log.info("Epoch %d/%d: %s", epoch.epoch, epochs, ", ".join(parts))


def _train_epoch(
    stepper: Stepper,
    spec: TrainSpec,
    settings: TrainSettings,
    rng: np.random.Generator,
    number: int,
    callbacks: TrainerCallbacks,
) -> float:
    """Train for one epoch, and return its mean loss."""
    torch.manual_seed(int(rng.integers(2**32)))
    order = spec.draw(rng)
    # Batches of even size: a last one of two or three photos would jolt batch norm.
    groups = np.array_split(order, count_batches(len(order), settings.batch_size))
    seeds = rng.integers(2**32, size=len(groups)).tolist()
    jobs = list(zip(groups, seeds, strict=True))
    batches = load_batches(spec, jobs, loader_threads(stepper.hardware))
    stepper.network.train()
    losses = []
    with progress(f"Epoch {number}", len(jobs)) as advance:
        for index, (inputs, targets) in enumerate(batches):
            callbacks.before_batch()
            if number > 1 and callbacks.is_out_of_time():
                raise GiveUpError("the time ran out")
            done = (number - 1 + (index + 0.5) / len(jobs)) / settings.epochs
            losses.append(stepper.step(inputs, targets, done))
            advance(1)
    values = torch.stack(losses).cpu().double().numpy()
    sizes = np.array([len(group) for group in groups])
    is_finite = np.isfinite(values)
    if stepper.scaler.is_enabled() and is_finite.any():  # in float16 a batch may overflow, and the scaler skips it
        return float(np.average(values[is_finite], weights=sizes[is_finite]))
    return float(np.average(values, weights=sizes))


def loader_threads(hardware: Hardware) -> int:
    """Return how many threads make batches while a GPU works. A CPU that trains has no cores to spare."""
    if hardware.device.type != "cuda":
        return 0
    return min(len(usable_cpus()), _MOST_LOADER_THREADS)


def load_batches(spec: TrainSpec, jobs: Sequence[tuple[np.ndarray, int]], threads: int) -> Iterator[Batch]:
    """Yield the batch of each job, which is its indices and seed, in order. With `threads`, those make them ahead."""
    if not threads:
        yield from (spec.batch(*job) for job in jobs)
        return
    with ThreadPoolExecutor(threads) as pool:
        coming: deque[Future[Batch]] = deque()
        for job in jobs:
            coming.append(pool.submit(_pinned_batch, spec, *job))
            if len(coming) > threads:
                yield coming.popleft().result()
        yield from (future.result() for future in coming)


def _pinned_batch(spec: TrainSpec, indices: np.ndarray, seed: int) -> Batch:
    """Make a batch in pinned memory, from which a GPU can copy while it works on the one before."""
    inputs, targets = spec.batch(indices, seed)
    return inputs.pin_memory(), tuple(target.contiguous().pin_memory() for target in targets)


def _save_checkpoint(path: Path, stepper: Stepper, history: Sequence[Epoch], best_weights: dict[str, Tensor]) -> None:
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


def _load_checkpoint(path: Path, stepper: Stepper) -> tuple[list[Epoch], dict[str, Tensor]]:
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
