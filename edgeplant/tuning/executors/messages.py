"""What a search asks of a worker, and what it gets back. `settings` are dotted recipe keys with their values."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

from edgeplant.data.dataset import Skipped
from edgeplant.pipeline.protocols import EpochCost
from edgeplant.tuning.stopping import Curve

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class WorkerHardware:
    description: str
    gpu: bool


@dataclass(frozen=True)
class TrainReport:
    """A training that ran to its end, or was stopped as hopeless."""

    errors: list[float]  # on val, after each epoch
    val_error: float
    val_loss: float | None  # None: it was stopped
    parameters: int | None
    flops: int | None
    stopped: bool
    epochs: int  # that it ran, before any adaptation
    seconds: float
    reused_work: bool  # it resumed a checkpoint or took a part from an earlier run, so its time says little
    notes: tuple[str, ...] = ()  # what it had to leave out
    cut_short: bool = False  # by its deadline
    shallower_errors: tuple[float, ...] = ()  # of a probe, were it cut after stage 1, 2 and so on


class Request(Generic[Answer]):
    """A message to a worker. Each kind names the type of its answer."""

    answer_type: Any = None


@dataclass(frozen=True)
class Start(Request[WorkerHardware]):
    """Take up the recipe and dataset that are pickled in `job`."""

    job: Path
    scratch: Path
    answer_type = WorkerHardware


@dataclass(frozen=True)
class Ping(Request[None]):
    """Show that the worker still answers."""


@dataclass(frozen=True)
class CheckWeights(Request[bool]):
    """Whether a network's pretrained weights can be had."""

    settings: dict[str, Any]
    answer_type = bool


@dataclass(frozen=True)
class TimeEpoch(Request[EpochCost]):
    """Estimate an epoch's time from a few steps."""

    settings: dict[str, Any]
    answer_type = EpochCost


@dataclass(frozen=True)
class LoadPhotos(Request[list[Skipped]]):
    """Decode the photos once for all these input sizes. The answer lists those that cannot be read."""

    sizes_wh: tuple[tuple[int, int], ...]
    answer_type = list[Skipped]


@dataclass(frozen=True)
class ExportDraft(Request[None]):
    """Export the untrained network, for timing."""

    settings: dict[str, Any]
    folder: Path


@dataclass(frozen=True)
class Train(Request[TrainReport]):
    """Train into `folder`, or resume the training there."""

    settings: dict[str, Any]
    folder: Path
    rivals: tuple[Curve, ...] = ()
    deadline_s: float | None = None
    answer_type = TrainReport


@dataclass(frozen=True)
class Export(Request[float | None]):
    """Export a run and score it on val. The answer is its score on the transfer dataset, if there is one."""

    settings: dict[str, Any]
    run: Path
    folder: Path
    answer_type = float | None


@dataclass(frozen=True)
class Reply:
    """A worker's answer, in the form that JSON keeps, or why it has none."""

    answer: Any = None
    problem: str | None = None
    crashed: bool = False  # the problem was unforeseen and may have spoiled the process, as a CUDA fault does
    disk_full: bool = False
    warnings: tuple[str, ...] = ()


def encode_request(request: Request[Any]) -> dict[str, Any]:
    return {"kind": type(request).__name__, "fields": to_json(type(request), request)}


def decode_request(message: dict[str, Any]) -> Request[Any]:
    kinds = {kind.__name__: kind for kind in Request.__subclasses__()}
    return from_json(kinds[message["kind"]], message["fields"])


def to_json(kind: Any, value: Any) -> Any:
    """A value of this type as the lists, dicts and scalars that JSON keeps."""
    return _adapter(kind).dump_python(value, mode="json")


def from_json(kind: Any, stored: Any) -> Any:
    """The inverse of `to_json`."""
    return _adapter(kind).validate_python(stored)


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
