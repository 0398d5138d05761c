"""The first trials of a search for a classifier, which find out how well the job can be done before speed is bought.

1. A logistic probe of every backbone, the foundation model first. Each costs one pass over the photos.
2. A fine-tuning at each end of the range of sizes, since frozen features cannot rank shallow networks.
3. The leading probe cut short, where its pass showed that to be as good, and at larger inputs while those help. A probe
   that leads by far will be the winner and the teacher, so its larger inputs come before the large end.

Each step follows from the trials so far, so a search that is resumed goes on where it was.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.units import parse_size_wh
from edgeplant.search.space import Settings, Space, values_of
from edgeplant.store.recipe import Recipe
from edgeplant.store.search_settings import Choice
from edgeplant.store.trial import TrainingPlan, Trial
from edgeplant.tasks.classify.foundation import FOUNDATION_MODELS
from edgeplant.tuning.budget import Budget
from edgeplant.tuning.scheduling.training_plans import TrainingPlanner
from edgeplant.tuning.selection import USABLE_SHARE
from edgeplant.tuning.variables import choices_of, is_excluded
from edgeplant.tuning.weights_pool import Training, WeightsPool

# Shares of the budget.
FOUNDATION_SHARE = 0.1  # for a foundation model's first probe
BACKBONES_SHARE = 0.08  # for the other probes together
LARGE_END_SHARE = 0.1  # where a small network is as good as any
LIKELY_WINNER_SHARE = 0.3  # for the large end otherwise
LARGER_PROBE_SHARE = 0.1
LEADING_PROBE_SHARE = 0.4  # for a larger input of a probe that leads by far

PROBE_SIDES = (128, 224)  # the least and the most for a convolutional backbone: it is ranked as well as at any larger
SMALL_ENDS = ((1, 48), (2, 64))  # stages, and input side
LARGE_END_EPOCHS = 8
CLEAR_LEAD = 0.04  # in val score
POINTS_PER_DOUBLING = 8  # of accuracy, for a doubling of the input's side: a rough guess by which backbones are ranked


@dataclass(frozen=True)
class OpeningMove:
    settings: Settings
    ignores_limits: bool = False  # it is there to show what accuracy is possible, whatever that costs
    seconds: float | None = None  # that its training may take; None: a training's usual share


class Opening:
    """Proposes the opening trials for one device, where `train.mode: logistic` is among the choices."""

    def __init__(self, recipe: Recipe, pool: WeightsPool, planner: TrainingPlanner, budget: Budget) -> None:
        self._recipe = recipe
        self._variables = recipe.search.space or {}
        self._pool = pool
        self._planner = planner
        self._budget = budget
        names = self._choices("model.name")
        self._foundations = [name for name in names if name in FOUNDATION_MODELS]
        self._backbones = [name for name in names if name not in FOUNDATION_MODELS]

    def moves(self, trials: Sequence[Trial]) -> Iterator[OpeningMove]:
        """The moves that are still open after this device's trials, in order. Not all of them may be able to run."""
        if "logistic" not in self._choices("train.mode"):
            return
        yield from self._probes()
        yield from self._small_ends()
        yield from self._shallower_probes()
        if self._has_clear_leader():
            yield from self._larger_probe(LEADING_PROBE_SHARE)
        yield from self._large_end(trials)
        yield from self._larger_probe(LARGER_PROBE_SHARE)

    def _probes(self) -> Iterator[OpeningMove]:
        probed = {recipe.model.name for recipe in self._trained() if recipe.train.mode == "logistic"}
        for name in self._foundations:
            if name not in probed:
                size = self._largest_probe_size([name], self._sizes(name), FOUNDATION_SHARE)
                # In float, so that the ceiling owes nothing to quantization.
                yield OpeningMove(self._probe(name, size, precision="fp32"), ignores_limits=True)
        if self._backbones:
            sizes = self._sizes(self._backbones[0])
            usual = [size for size in sizes if PROBE_SIDES[0] <= _side(size) <= PROBE_SIDES[1]]
            size = self._largest_probe_size(self._backbones, usual or sizes, BACKBONES_SHARE)
            for name in self._backbones:
                if name not in probed:
                    yield OpeningMove(self._probe(name, size), ignores_limits=True)

    def _small_ends(self) -> Iterator[OpeningMove]:
        """The smallest network, and the next unless that was of no use beside the best."""
        for name in self._backbones[:1]:
            for stages, side in SMALL_ENDS:
                size = min(self._choices("model.imgsz"), key=lambda each: abs(_side(each) - side))
                settings = self._settings({"model.name": name, "model.stages": stages, "model.imgsz": size})
                training = self._pool.find(settings)
                if training is None:
                    yield OpeningMove(settings)
                elif self._is_far_behind(training):
                    return

    def _shallower_probes(self) -> Iterator[OpeningMove]:
        """The most accurate and the shallowest of the cuts that score as well as the most accurate weights."""
        usable = self._pool.usable()
        if not usable or self._recipe.search.limits.max_latency_ms:
            return
        bar = usable[0].val_error + self._recipe.search.tolerance / 100
        for training in usable:
            errors = training.record.result.shallower_errors if training.record.result else []
            good = [stage for stage, error in enumerate(errors, 1) if error <= bar]
            if not good:
                continue
            for stage in (min(good, key=lambda stage: errors[stage - 1]), good[0]):
                settings = self._settings({**training.settings, "model.stages": stage, "export.precision": "fp32"})
                if self._pool.find(settings) is None:
                    yield OpeningMove(settings)
            return

    def _large_end(self, trials: Sequence[Trial]) -> Iterator[OpeningMove]:
        """The whole backbone that promises most inside the latency limit, with as few frozen stages as time allows."""
        if any(recipe.train.mode == "finetune" and recipe.model.stages is None for recipe in self._trained()):
            return
        share = LARGE_END_SHARE if self._small_end_keeps_up() else LIKELY_WINNER_SHARE
        seconds = min(share * self._budget.seconds, self._budget.left_s / 2)
        distill = self._choices("train.distill")[-1]
        ranked = []
        for trial in trials:
            recipe = self._pool.recipe_for(trial.settings)
            probe = self._pool.by_trial.get(trial.trained_in or 0)
            if probe is None or recipe.train.mode != "logistic" or recipe.model.name not in self._backbones:
                continue
            for size in self._sizes(recipe.model.name):
                if self._might_keep_limits(trial, size):
                    gain = POINTS_PER_DOUBLING * math.log2(_side(size) / max(recipe.model.imgsz))
                    ranked.append((gain - 100 * probe.val_error, recipe.model.name, size))
        for _, name, size in sorted(ranked, key=lambda each: -each[0]):
            wanted = {"model.name": name, "model.stages": None, "model.imgsz": size, "train.distill": distill}
            # With the last stage alone left to train, a smaller input does better than a larger.
            for freeze in self._choices("train.freeze")[:3]:
                settings = self._settings(wanted | {"train.freeze": freeze})
                if self._planner.plan(settings, seconds).epochs >= min(LARGE_END_EPOCHS, self._recipe.train.epochs):
                    yield OpeningMove(settings, seconds=seconds)
                    break

    def _larger_probe(self, share: float) -> Iterator[OpeningMove]:
        """The next input size for the most accurate weights, if they are a probe's that might win or teach better."""
        usable = self._pool.usable()
        if not usable or self._recipe.search.limits.max_latency_ms:
            return
        best = self._pool.recipe_for(usable[0].settings)
        larger = [size for size in self._sizes(best.model.name) if _side(size) > max(best.model.imgsz)]
        if best.train.mode == "logistic" and best.model.stages is None and larger:
            settings = self._probe(best.model.name, larger[0], precision="fp32")
            most_s = min(share * self._budget.seconds, 2 / 3 * self._budget.left_s)
            if self._pool.find(settings) is None and self._seconds(settings) <= most_s:
                yield OpeningMove(settings)

    def _has_clear_leader(self) -> bool:
        """Whether the most accurate weights are far ahead of those of every other backbone."""
        errors: dict[str, float] = {}
        for training in self._pool.usable():
            errors.setdefault(self._pool.recipe_for(training.settings).model.name, training.val_error)
        best, *others = errors.values() or [math.inf]
        return min(others, default=math.inf) - best >= CLEAR_LEAD

    def _small_end_keeps_up(self) -> bool:
        """Whether a fine-tuned network scores about as well as the best probe."""
        usable = self._pool.usable()
        tuned = [each for each in usable if self._pool.recipe_for(each.settings).train.mode != "logistic"]
        return bool(tuned) and tuned[0].val_error - usable[0].val_error < CLEAR_LEAD

    def _is_far_behind(self, training: Training) -> bool:
        best_error = min((each.val_error for each in self._pool.usable()), default=1.0)
        return 1 - training.val_error < USABLE_SHARE * (1 - best_error)

    def _might_keep_limits(self, probe: Trial, size: Choice) -> bool:
        """Whether a probe's network would be fast and small enough at another size, if its time goes by its pixels."""
        limits = self._recipe.search.limits
        if limits.max_size_mb and (probe.size_mb or 0.0) > limits.max_size_mb:
            return False
        if limits.max_latency_ms is None or probe.latency_ms is None:
            return True
        probed_wh = self._pool.recipe_for(probe.settings).model.imgsz
        return probe.latency_ms * math.prod(parse_size_wh(size)) / math.prod(probed_wh) <= limits.max_latency_ms

    def _largest_probe_size(self, names: Sequence[str], sizes: Sequence[Choice], share: float) -> Choice:
        """The largest size at which these probes together fit a share of the budget, or else the smallest."""
        for size in reversed(sizes):
            if sum(self._seconds(self._probe(name, size)) for name in names) <= share * self._budget.seconds:
                return size
        return sizes[0]

    def _probe(self, name: str, size: Choice, precision: str = "int8") -> Settings:
        wanted = {"model.name": name, "model.stages": None, "model.imgsz": size, "train.mode": "logistic"}
        return self._settings(wanted | {"export.precision": precision})

    def _settings(self, wanted: Settings) -> Settings:
        return nearest_candidate(self._recipe, wanted)

    def _sizes(self, name: str) -> list[Choice]:
        """The input sizes of a whole network, the smallest first."""
        sizes = sorted(self._choices("model.imgsz"), key=_side)
        whole = {"model.name": name, "model.stages": None}
        return [size for size in sizes if not is_excluded(self._recipe, whole | {"model.imgsz": size})] or sizes

    def _seconds(self, settings: Settings) -> float:
        return self._planner.trial_seconds(settings, TrainingPlan(epochs=1))

    def _trained(self) -> list[Recipe]:
        return [self._pool.recipe_for(training.settings) for training in self._pool.by_trial.values()]

    def _choices(self, name: str) -> list[Any]:
        return choices_of(self._variables, self._recipe, name)


def nearest_candidate(recipe: Recipe, wanted: Settings) -> Settings:
    """The candidate nearest to these values. Otherwise it is plain, in INT8 on the engine that is preferred."""
    variables = recipe.search.space or {}
    engine = max(choices_of(variables, recipe, "export.engine"), key=lambda name: ENGINES[name].preference)
    wanted = {"train.mode": "finetune", "export.engine": engine, "export.precision": "int8", **wanted}
    chosen: Settings = {}
    for name, variable in variables.items():
        values = values_of(variable)
        if name in wanted and wanted[name] in values:
            chosen[name] = wanted[name]
        elif name in wanted:
            chosen[name] = values[-1] if wanted[name] is None else values[0]
        elif variable.choices is not None:
            chosen[name] = values[0]
    space = Space(variables)
    return space.decode(space.encode(chosen))


def _side(size: Choice) -> int:
    return max(parse_size_wh(size))
