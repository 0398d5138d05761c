"""The races against Ultralytics: on camera frames, on a folder of large photos, and to the first result."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks import Figures
from benchmarks.peers import material, models, scoring
from benchmarks.peers.models import SHAPED, SQUARE
from benchmarks.peers.turns import THREADS, Entrant, column, in_turns, started
from benchmarks.scores import describe_study
from edgeplant import workflows
from edgeplant.data.load import load_dataset
from edgeplant.metrics.intervals import middle_95
from edgeplant.runtime.decode import SCORING_CONFIDENCE
from edgeplant.runtime.machine import usable_cpus
from edgeplant.runtime.manifest import read_manifest
from edgeplant.store.recipe import resolve_recipe

ENGINES = ("openvino", "onnxruntime")
FRAME_ROUNDS, FRAMES_IN_A_TURN = 30, 5
FOLDER_ROUNDS = 5
START_ROUNDS = 5
REFERENCE = "openvino ultralytics int8"
_PRINT_PEAK = "print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0], flush=True)"
_FIRST_RESULT = {
    "edgeplant": "import edgeplant; edgeplant.load(sys.argv[1]).predict(sys.argv[2]).to_dict()",
    "ultralytics": "from ultralytics import YOLO; YOLO(sys.argv[1], task='detect')(sys.argv[2], verbose=False)",
}


def _winner_size() -> tuple[int, int]:
    return read_manifest(models.study() / "best").models[0].preprocess.size_wh


def _entrants() -> dict[str, Entrant]:
    entrants = {"winner": Entrant(models.study() / "best")}
    entrants["ultralytics at the winner's size"] = Entrant(models.theirs("openvino", _winner_size()), _winner_size())
    for engine in ENGINES:
        entrants[f"{engine} ultralytics square"] = Entrant(models.theirs(engine, SQUARE), SQUARE)
        for precision in ("int8", "fp32"):
            entrants[f"{engine} ultralytics {precision}"] = Entrant(models.theirs(engine, SHAPED, precision), SHAPED)
            entrants[f"{engine} edgeplant {precision}"] = Entrant(models.ours(engine, precision))
    return entrants


def prepare() -> None:
    _entrants()
    material.large_photos()


def _ratio(above: np.ndarray, below: np.ndarray) -> Figures:
    low, median, high = np.percentile(above / below, (25, 50, 75))
    return {"value": median, "quartiles": [low, high]}


def frames() -> Figures:
    entrants = _entrants()
    samples = load_dataset(resolve_recipe(material.frames()).data).split("test")
    with started(entrants) as sides:
        turns = {name: partial(_turn, side) for name, side in sides.items()}
        times = in_turns(turns, FRAME_ROUNDS)
        maps = {}
        for name, entrant in entrants.items():
            if entrant.is_ours:
                results = workflows.evaluate(entrant.model, material.frames()).unthresholded
            else:
                results = scoring.results_of(sides[name]("answers", confidence=SCORING_CONFIDENCE)["rows"])
            maps[name] = scoring.resampled_map50(results, samples)

    figures = {}
    for name, rounds in times.items():
        ahead = maps[name] - maps[REFERENCE]
        figures[name] = {
            "ms": np.median(column(rounds, "whole_ms")),
            "engine_ms": np.median(column(rounds, "engine_ms")),
            "speed": _ratio(column(times[REFERENCE], "whole_ms"), column(rounds, "whole_ms")),
            "map50": maps[name][0],
            "ahead": {"value": ahead[0], "interval": middle_95(ahead[1:])},
        }
    return figures


def _turn(side: Callable[..., Figures], number: int) -> Figures:
    return side("turn", start=FRAMES_IN_A_TURN * number, count=FRAMES_IN_A_TURN)


def folder() -> Figures:
    photos = str(material.large_photos())
    entrants = {
        "ultralytics": Entrant(models.theirs("openvino", SHAPED), SHAPED),
        "edgeplant": Entrant(models.ours("openvino")),
    }
    with started(entrants) as sides:
        reads = {name: lambda _, side=side: side("folder", folder=photos) for name, side in sides.items()}
        runs = in_turns(reads, FOLDER_ROUNDS)
    truth = material.large_photos_boxes()
    return {
        name: {"per_second": np.median(column(rounds, "per_second")), "f1": scoring.f1(rounds[0]["rows"], truth)}
        for name, rounds in runs.items()
    }


def _first_result(side: str, engine: str, _round: int) -> Figures:
    model = models.ours(engine) if side == "edgeplant" else models.theirs(engine, SHAPED)
    program = f"import sys; {_FIRST_RESULT[side]}; {_PRINT_PEAK}"
    command = [sys.executable, "-c", program, model, material.test_frames() / "000.jpg"]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        peak_kib = int(next(line for line in process.stdout if line.strip().isdigit()))
        return {"seconds": time.perf_counter() - began, "peak_bytes": 1024 * peak_kib}


def start() -> Figures:
    """A round before those that count fills the system's caches, and any of a side's own."""
    starts = {f"{engine} {side}": partial(_first_result, side, engine) for engine in ENGINES for side in _FIRST_RESULT}
    return {
        name: {key: np.median(column(rounds[1:], key)) for key in ("seconds", "peak_bytes")}
        for name, rounds in in_turns(starts, 1 + START_ROUNDS).items()
    }


def measure() -> Figures:
    os.sched_setaffinity(0, usable_cpus()[:THREADS])  # Ultralytics has no setting for its engines' threads
    return {
        "threads": THREADS,
        "winner": describe_study(models.study()) | {"size_wh": _winner_size()},
        "frames": frames(),
        "folder": folder(),
        "start": start(),
    }
