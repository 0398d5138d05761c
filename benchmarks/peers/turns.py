"""Sides in processes of their own, which take short turns, so that a change in the machine falls on all alike."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import Figures
from benchmarks.peers import material
from benchmarks.peers.models import CONFIDENCE, IOU
from edgeplant.runtime.child import Child, module_command
from edgeplant.runtime.machine import default_threads

THREADS = default_threads()
PATIENCE_S = 600


@dataclass(frozen=True)
class Entrant:
    model: Path
    size_wh: tuple[int, int] | None = None  # which only Ultralytics has to be told

    @property
    def is_ours(self) -> bool:
        return self.size_wh is None


def in_turns(measures: Mapping[str, Callable[[int], Figures]], rounds: int) -> dict[str, list[Figures]]:
    figures: dict[str, list[Figures]] = {name: [] for name in measures}
    for turn in range(rounds):
        for name in np.roll(list(measures), turn).tolist():
            time.sleep(0.1)  # or the last side's threads would still be spinning
            figures[name].append(measures[name](turn))
    return figures


def column(rounds: Sequence[Figures], key: str) -> np.ndarray:
    return np.array([each[key] for each in rounds])


@contextmanager
def started(entrants: Mapping[str, Entrant]) -> Iterator[dict[str, Callable[..., Figures]]]:
    """For each side, a function that calls a method of its `side.Side`."""

    def call(child: Child, method: str, **arguments: Any) -> Figures:
        return child.ask({"method": method, **arguments}, PATIENCE_S)

    with ExitStack() as stack:
        sides = {}
        for name, entrant in entrants.items():
            child = stack.enter_context(closing(Child(module_command("benchmarks.peers.side"), name)))
            request = {"model": str(entrant.model), "frames": str(material.test_frames()), "threads": THREADS}
            if entrant.size_wh:
                request["settings"] = {"imgsz": entrant.size_wh[::-1], "conf": CONFIDENCE, "iou": IOU}
            child.ask(request, PATIENCE_S)
            sides[name] = partial(call, child)
        yield sides
