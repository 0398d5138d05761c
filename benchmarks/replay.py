"""Search methods replayed on benchmarks/table.csv.

    pip install ".[bench]"
    python -m benchmarks.replay            # seeds 0 to 29; draws benchmarks/work/replay.png
    python -m benchmarks.replay --tuning   # seeds 100 to 129, on which the default and the peers' settings were chosen

Each method gets a quarter of the time that the whole table cost. Its score is the hypervolume over error, log latency
and log size, as a share of the table's. A row counts if it passes the gate and takes 1 ms or less. Time spent on
proposing is not charged. Ours run the product's own Sampler and its rule for stopping early.
"""

import csv
import math
import statistics
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import moocore
import numpy as np
import optuna

from benchmarks import WORK
from edgeplant.report.pages import new_figure, png_of
from edgeplant.runtime.gate import Gate
from edgeplant.runtime.profile import Profile
from edgeplant.search.algorithms import ALGORITHMS
from edgeplant.search.space import Settings, Space
from edgeplant.store.score import Score
from edgeplant.store.search_settings import SearchSettings
from edgeplant.store.trial import Trial
from edgeplant.tuning.scheduling.sampler import CandidateFilter, Sampler
from edgeplant.tuning.stages import training_key
from edgeplant.tuning.stopping import Curve, is_hopeless

HERE = Path(__file__).parent
MAX_LATENCY_MS, DRAFT_NOISE, EPOCHS, PARTICLES = 1.0, 1.1, 10, 5
TRAINED = ("model.stages", "model.imgsz", "train.lr")
GRAPH, METHOD = ("model.stages", "model.imgsz", "export.engine", "export.precision"), "export.calibration.method"
NAMES = (*TRAINED, *GRAPH[2:], METHOD)


def _typed(text: str) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return {"True": True, "False": False, "": None}.get(text, text)


def values(row: dict[str, Any], names: tuple[str, ...]) -> tuple[Any, ...]:
    return tuple(map(row.get, names))


def read_table() -> dict[tuple[Any, ...], dict[str, Any]]:
    """Rows of one graph get their median latency, so that no method wins by a lucky timing."""
    with (HERE / "table.csv").open() as file:
        rows = [{name: _typed(text) for name, text in row.items()} for row in csv.DictReader(file)]
    timings = {
        values(row, GRAPH): [r["latency_ms"] for r in rows if values(r, GRAPH) == values(row, GRAPH)] for row in rows
    }
    return {values(row, NAMES): row | {"latency_ms": statistics.median(timings[values(row, GRAPH)])} for row in rows}


ROWS = read_table()
CHOICES = {name: sorted({row[name] for row in ROWS.values()} - {None}) for name in NAMES}
TOTAL_S = sum(row["export_s"] for row in ROWS.values()) + sum(
    sum({values(row, names): row[cost] for row in ROWS.values()}.values())
    for names, cost in ((TRAINED, "train_s"), (GRAPH, "timing_s"))
)
CLOCK = np.linspace(0, TOTAL_S / 4, 201)


def point(row: dict[str, Any]) -> tuple[float, float, float]:
    return 1 - row["accuracy"], math.log(row["latency_ms"]), math.log(row["size_bytes"])


def counts(row: dict[str, Any]) -> bool:
    return row["gate_passed"] and row["latency_ms"] <= MAX_LATENCY_MS


FEASIBLE = np.array([point(row) for row in ROWS.values() if counts(row)])


def hypervolume(points: Any) -> float:
    """With each objective scaled to the feasible rows' range, up to 1.1."""
    scaled = (np.reshape(points, (-1, 3)) - FEASIBLE.min(axis=0)) / np.ptp(FEASIBLE, axis=0)
    return moocore.hypervolume(scaled, ref=[1.1] * 3) if len(scaled) else 0.0


@dataclass
class Simulator:
    """What every method gets: weights are trained once, a graph is timed once, and one that is too slow is dropped."""

    stops_early: bool = False
    seconds: float = 0.0
    curves: dict[tuple[Any, ...], Curve | None] = field(default_factory=dict)  # None: it was stopped
    rivals: dict[tuple[Any, ...], Curve] = field(default_factory=dict)
    timed: set[tuple[Any, ...]] = field(default_factory=set)
    found: dict[tuple[Any, ...], float] = field(default_factory=dict)  # row -> when

    def run(self, settings: Settings) -> tuple[str, dict[str, Any]]:
        row, weights = ROWS[values(settings, NAMES)], values(settings, TRAINED)
        if values(row, GRAPH) not in self.timed:
            self.timed.add(values(row, GRAPH))
            self.seconds += row["timing_s"] + row["export_s"] * (weights not in self.curves)  # a draft's export
        if weights not in self.curves:
            if row["latency_ms"] > DRAFT_NOISE * MAX_LATENCY_MS:
                return "dropped", row
            errors = [1 - float(each) for each in row["val_accuracies"].split()]
            curves = [Curve(errors[:done], EPOCHS, row["parameters"], row["flops"]) for done in range(1, EPOCHS + 1)]
            last = next((c for c in curves if self.stops_early and is_hopeless(c, [*self.rivals.values()])), curves[-1])
            self.seconds += row["train_s"] * len(last.errors) / EPOCHS
            self.curves[weights] = last if last is curves[-1] else None
            if last is not curves[-1]:
                return "stopped", {"errors": last.errors, "val_error": 1.0, "stopped": True}
        if values(row, NAMES) not in self.found:
            self.seconds += row["export_s"]
            self.found[values(row, NAMES)] = self.seconds
        if counts(row):
            self.rivals[weights] = self.curves[weights]
        return "complete", row

    def can_run(self, settings: Settings) -> bool:
        row, weights = ROWS[values(settings, NAMES)], values(settings, TRAINED)
        if weights in self.curves:
            return self.curves[weights] is not None
        return values(row, GRAPH) not in self.timed or row["latency_ms"] <= DRAFT_NOISE * MAX_LATENCY_MS

    def seconds_for(self, settings: Settings) -> float:
        """As the product guesses: on a line through each network's smallest and largest input."""
        if values(settings, TRAINED) in self.curves:
            return 2.0
        ends = [probe for probe in probes() if probe["model.stages"] == settings["model.stages"]]
        return 2.0 + np.interp(
            settings["model.imgsz"] ** 2, [r["model.imgsz"] ** 2 for r in ends], [r["train_s"] for r in ends]
        )

    def progress(self) -> np.ndarray:
        """The share of the whole table's hypervolume that it had at each moment of CLOCK."""
        found = [(at, point(ROWS[key])) for key, at in self.found.items() if counts(ROWS[key])]
        steps = [hypervolume([each for _, each in found[:count]]) for count in range(len(found) + 1)]
        return np.array(steps)[np.searchsorted([at for at, _ in found], CLOCK, side="right")] / hypervolume(FEASIBLE)


def probes() -> list[dict[str, Any]]:
    sizes, rest = CHOICES["model.imgsz"], (CHOICES["train.lr"][0], "onnxruntime", "fp32", None)
    return [ROWS[(stages, size, *rest)] for stages in CHOICES["model.stages"] for size in (sizes[0], sizes[-1])]


def as_trial(number: int, trained_in: int, state: str, row: dict[str, Any]) -> Trial:
    trial = Trial(number, 0, 0, {}, state, trained_in=trained_in)
    if state == "stopped":
        return replace(trial, training=row)
    timing = {"p50": row["latency_ms"]}
    trial = replace(
        trial, profile=Profile("", "", "", timing, {}, {}, {}, 0, [], None, 0, 0.0, row["size_bytes"], {}, [])
    )
    if state == "dropped":
        return trial
    drop = 100 * (ROWS[(*values(row, TRAINED), "onnxruntime", "fp32", None)]["accuracy"] - row["accuracy"])
    gate = Gate(
        passed=row["gate_passed"],
        metric="accuracy",
        images=0,
        fp32=row["accuracy"] + drop / 100,
        exported=row["accuracy"],
        drop_points=drop,
        max_drop_points=1.0,
        agreement=1.0,
        worst_class=None,
        worst_class_drop_points=0.0,
    ).to_dict()
    return replace(trial, value=row["accuracy"], score=Score("", 0, {}, {}, "", row["loss"], (), None), gate=gate)


def ours(seed: int, **given: Any) -> np.ndarray:
    space = {name: {"choices": choices} for name, choices in CHOICES.items()}
    space[METHOD]["when"] = {"export.precision": "int8"}
    settings = SearchSettings.model_validate({"space": space, "limits": {"max_latency_ms": MAX_LATENCY_MS}, **given})
    # Only we pay for the few timed steps from which costs are guessed: five of an epoch's forty, and a start.
    simulator = Simulator(settings.stop_early, sum(0.3 + probe["train_s"] / EPOCHS / 8 for probe in probes()))
    candidates = CandidateFilter(simulator.can_run, simulator.seconds_for)
    sampler = Sampler(Space(settings.space), settings, candidates, PARTICLES, seed)
    first = {}
    while simulator.seconds < CLOCK[-1]:
        proposal = sampler.follow_up() or sampler.propose(simulator.seconds / CLOCK[-1])
        if proposal is None:
            break
        number = len(sampler.trials) + 1
        trained_in = first.setdefault(training_key(proposal.settings), number)
        sampler.tell(as_trial(number, trained_in, *simulator.run(proposal.settings)), proposal)
    return simulator.progress()


def optunas(seed: int, sampler: Callable[..., Any], **given: Any) -> np.ndarray:
    """Ordered variables are given as integers, so that it knows their order, and the limits as constraints."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    if sampler is not optuna.samplers.RandomSampler:
        given["constraints_func"] = lambda trial: trial.user_attrs["broken"]
    simulator, study = (
        Simulator(),
        optuna.create_study(directions=["minimize"] * 3, sampler=sampler(seed=seed, **given)),
    )
    while simulator.seconds < CLOCK[-1] and len(study.trials) < 600:
        trial = study.ask()
        settings = {name: CHOICES[name][trial.suggest_int(name, 0, len(CHOICES[name]) - 1)] for name in TRAINED}
        settings |= {name: trial.suggest_categorical(name, CHOICES[name]) for name in GRAPH[2:]}
        if settings["export.precision"] == "int8":
            settings[METHOD] = trial.suggest_categorical(METHOD, CHOICES[METHOD])
        state, row = simulator.run(settings)
        trial.set_user_attr(
            "broken", [row["latency_ms"] - MAX_LATENCY_MS, float(state == "complete" and not row["gate_passed"])]
        )
        study.tell(trial, point(row) if state == "complete" else (1.0, *point(row)[1:]))
    return simulator.progress()


TPE, NSGA = (partial(optunas, sampler=each) for each in (optuna.samplers.TPESampler, optuna.samplers.NSGAIISampler))
PEERS = {"Optuna TPE": partial(TPE, n_startup_trials=5), "Optuna NSGA-II": partial(NSGA, population_size=4)}
OTHER_PEERS = {
    "Optuna TPE, 10 at random": TPE,
    "Optuna TPE, in groups": partial(TPE, multivariate=True, group=True),
    **{f"Optuna NSGA-II, {size}": partial(NSGA, population_size=size) for size in (8, 16, 50)},
}
METHODS = {
    **{name: partial(ours, algorithm=name) for name in ALGORITHMS if name != "random"},
    "random search": partial(optunas, sampler=optuna.samplers.RandomSampler),
    **PEERS,
}
ABLATIONS = {
    "default, not stopping early": partial(ours, stop_early=False),
    "default, not screened": partial(ours, screen=False),
    "random moves, screened": partial(ours, algorithm="random", screen=True),
}


def main(tuning: bool) -> None:
    methods, seeds = METHODS | (OTHER_PEERS if tuning else ABLATIONS), range(100, 130) if tuning else range(30)
    with ProcessPoolExecutor() as pool:
        runs = {name: np.array(list(pool.map(method, seeds))) for name, method in methods.items()}
    curves = {name: each.mean(axis=0) for name, each in runs.items()}
    bar = max(curve[-1] for name, curve in curves.items() if name.startswith("Optuna"))
    print(f"{len(ROWS)} rows cost {TOTAL_S:.0f} s. At {CLOCK[-1]:.0f} s the better peer is at {bar:.1%}.")
    for name, curve in curves.items():
        reached = f"{CLOCK[np.argmax(curve >= bar)]:.0f} s" if curve[-1] >= bar else "not by then"
        error = 1.96 * runs[name][:, -1].std(ddof=1) / len(seeds) ** 0.5
        print(f"{name:28} half way {curve[100]:.1%}, at the end {curve[-1]:.1%} +-{error:.1%}, there in {reached}")
    if not tuning:
        axes = (figure := new_figure(8, 4)).subplots()
        for name in METHODS:
            axes.plot(CLOCK, 100 * curves[name], "-" if name in ALGORITHMS else "--", label=name)
        axes.axhline(100 * bar, color="grey", linewidth=0.6)
        axes.set(
            xlabel="Seconds spent", ylabel="Hypervolume, % of the whole table's", xlim=(0, CLOCK[-1]), ylim=(0, 100)
        )
        figure.legend(frameon=False, loc="outside right upper")
        WORK.mkdir(exist_ok=True)
        (WORK / "replay.png").write_bytes(png_of(figure))


if __name__ == "__main__":
    main("--tuning" in sys.argv)
