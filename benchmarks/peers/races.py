"""The measurements. Sides take short turns in a rotating order, so a change in the machine falls on all alike."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers import material, models
from benchmarks.peers.models import CONFIDENCE, IOU, SHAPED, SQUARE
from edgeplant import workflows
from edgeplant.metrics.matching import shared_objects
from edgeplant.runtime.child import Child, module_command
from edgeplant.runtime.machine import default_threads
from edgeplant.runtime.results import Boxes

ENGINES, THREADS, PATIENCE_S = ("openvino", "onnxruntime"), default_threads(), 600
Figures = dict[str, Any]
Entrants = Mapping[str, tuple[Path, tuple[int, int] | None]]  # a model and, for Ultralytics, its input size
_PEAK = "; print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0], flush=True)"
_OURS = "import edgeplant, sys; edgeplant.load(sys.argv[1]).predict(sys.argv[2]).to_dict()" + _PEAK
_THEIRS = (
    "import sys; from ultralytics import YOLO; YOLO(sys.argv[1], task='detect')(sys.argv[2], verbose=False)" + _PEAK
)


def in_turns(measures: Mapping[str, Callable[[int], Figures]], rounds: int) -> dict[str, list[Figures]]:
    names, figures = list(measures), {name: [] for name in measures}
    for turn in range(rounds):
        for name in np.roll(names, turn).tolist():
            time.sleep(0.1)  # or the last side's threads would still be spinning
            figures[name].append(measures[name](turn))
    return figures


@contextmanager
def started(entrants: Entrants, confidence: float = CONFIDENCE) -> Iterator[dict[str, Callable[..., Figures]]]:
    """For each side, a function that calls a method of its `side.Side`. The `confidence` is Ultralytics'."""

    def call(child: Child, method: str, **arguments: Any) -> Figures:
        return child.ask({"method": method, **arguments}, PATIENCE_S)

    with ExitStack() as stack:
        sides, frames = {}, str(material.frames() / "images" / "test")
        for name, (model, size_wh) in entrants.items():
            child = stack.enter_context(closing(Child(module_command("benchmarks.peers.side"), name)))
            theirs = {"settings": {"imgsz": size_wh[::-1], "conf": confidence, "iou": IOU}} if size_wh else {}
            child.ask({"model": str(model), "frames": frames, "threads": THREADS, **theirs}, PATIENCE_S)
            sides[name] = partial(call, child)
        yield sides


def shared(first: Sequence[Any], second: Sequence[Any]) -> float:
    """Of both sides' boxes on all photos, the share that has its like on the other side."""
    pairs = [[np.reshape(rows, (-1, 5)) for rows in pair] for pair in zip(first, second, strict=True)]
    shares = [shared_objects(*(Boxes(r[:, :4], r[:, 4], np.zeros(len(r), int)) for r in pair)) for pair in pairs]
    return float(np.average(shares, weights=[len(ours) + len(theirs) for ours, theirs in pairs]))


def frames(engine: str) -> Figures:
    entrants = {
        "Ultralytics, 640x640": (models.theirs(engine, SQUARE), SQUARE),
        "Ultralytics, 640x384": (models.theirs(engine, SHAPED), SHAPED),
        "Ultralytics, 640x384, FP32": (models.theirs(engine, SHAPED, "fp32"), SHAPED),
        "edgeplant, 640x384, FP32": (models.ours(engine, "fp32"), None),
        "edgeplant, 640x384": (models.ours(engine), None),
    }
    with started(entrants) as sides:
        rows = {name: side("answers")["rows"] for name, side in sides.items()}
        turns = {name: lambda n, side=side: side("turn", start=5 * n, count=5) for name, side in sides.items()}
        times = in_turns(turns, 20)
    reference, truth = rows["Ultralytics, 640x384, FP32"], material.true_rows()
    return {
        name: {"turns": times[name], "same": shared(own, reference), "f1": shared(own, truth)}
        | {"boxes": sum(map(len, own)) / len(own)}
        for name, own in rows.items()
    }


def folder() -> Figures:
    photos = str(material.large_photos())
    entrants = {
        "Ultralytics, 640x640": (models.theirs("openvino", SQUARE), SQUARE),
        "Ultralytics, 640x384": (models.theirs("openvino", SHAPED), SHAPED),
        "edgeplant, 640x384": (models.ours("openvino"), None),
    }
    with started(entrants) as sides:
        runs = in_turns({name: lambda _, side=side: side("folder", folder=photos) for name, side in sides.items()}, 5)
    # In FP32, since INT8's rounding alone moves boxes across the threshold.
    with started({"FP32": (models.ours("openvino", "fp32"), None)}) as sides:
        reduced, whole = (sides["FP32"](method, folder=photos)["rows"] for method in ("folder", "whole_decodes"))
    truth = material.true_rows(large=True)
    return {
        "per_second": {name: [run["per_second"] for run in own] for name, own in runs.items()},
        "reduced": {"same": shared(reduced, whole), "f1": shared(reduced, truth), "whole_f1": shared(whole, truth)},
    }


def _first_line(command: Sequence[object], _: int) -> Figures:
    began = time.perf_counter()
    with tempfile.TemporaryFile() as errors, subprocess.Popen(list(map(str, command)), stdout=-1, stderr=errors) as run:
        line = next(line for line in run.stdout if line.strip().isdigit() or line.startswith(b"Usage"))
        seconds = time.perf_counter() - began
    return {"seconds": seconds, "peak_mb": int(line) * 1024 / 1e6 if line.strip().isdigit() else None}


def start() -> Figures:
    """A round before those that count fills the system's caches, and any of a side's own."""
    photo, commands = material.frames() / "images" / "test" / "000.jpg", {}
    for engine in ENGINES:
        commands[f"{engine} Ultralytics"] = sys.executable, "-c", _THEIRS, models.theirs(engine, SHAPED), photo
        commands[f"{engine} edgeplant"] = sys.executable, "-c", _OURS, models.ours(engine), photo
    commands["help"] = Path(sys.executable).with_name("edgeplant"), "--help"
    rounds = in_turns({name: partial(_first_line, command) for name, command in commands.items()}, 6)
    return {name: own[1:] for name, own in rounds.items()}


def tasks() -> Figures:
    figures = {}
    for engine in ENGINES:
        bundles = {name: models.of_task(name, engine) for name in ("classify", "classify-small", "instances")}
        bundles["detect"] = models.ours(engine)
        profiles = workflows.profile(list(bundles.values()), 4, THREADS, material.FRAME_WH)
        for name, each in zip(bundles, profiles, strict=True):
            times = {key: getattr(each, f"{key}_ms")["p50"] for key in ("preprocess", "engine", "postprocess")}
            figures.setdefault(name, {})[engine] = times
    return figures


RACES: dict[str, Callable[[], Figures]] = {
    **{engine: partial(frames, engine) for engine in ENGINES},
    **{"folder": folder, "start": start, "tasks": tasks},
}
