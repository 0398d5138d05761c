"""A search's trainings, which all its devices share: how long each is, whom it starts from, and who teaches it."""

from __future__ import annotations

import logging
import math
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.search.space import Settings
from edgeplant.search.stopping import Curve
from edgeplant.search.strategy import training_key
from edgeplant.search.swarm import Accept
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import UNADAPTED_RUN
from edgeplant.store.study import OUT_OF_TIME, Trial
from edgeplant.tasks import TwoStageTask
from edgeplant.workflows.searching.adaptations import Adaptations
from edgeplant.workflows.searching.costs import Costs, describe
from edgeplant.workflows.searching.workshop import Workshop

log = logging.getLogger("edgeplant")
LEAST_PATIENCE_S = 120.0
SCORING_S = 0.2  # at worst, for each megapixel of val: masks are made at the photo's size
EXPORT_EPOCHS = 10  # the slowest calibration takes about as long as this many
TEACHERS, _COMPRESSION = 3, {"model.prune", "train.distill", "train.qat"}
_TEACHING = 0.3  # a teacher's forward pass, as a share of its own training step
_SHAPE = ("name", "stages", "width", "depth", "pretrained")  # in which relatives are equal


@dataclass(frozen=True)
class Plan:
    epochs: int
    parent: int | None = None  # trial numbers
    teacher: int | None = None
    further: bool = False  # it goes on with its parent's own settings, whose place it takes if it is better


@dataclass(frozen=True)
class Training:
    trial: int
    epochs: int
    failure: str | None = None
    settings: Settings = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)  # its plan, and the worker's report

    @property
    def epochs_in_all(self) -> int:
        return self.facts.get("epochs_in_all", self.epochs)

    @property
    def rank(self) -> tuple[float, float]:
        """The lower the more accurate, on val and before export."""
        return self.facts.get("val_error", math.inf), self.facts.get("val_loss") or math.inf


class Trainings:
    def __init__(self, recipe: Recipe, workshop: Workshop, costs: Costs) -> None:
        self.recipe, self.workshop, self.costs = recipe, workshop, costs
        self.by_key: dict[str, Training] = {}  # by `training_key`
        self.by_trial: dict[int, Training] = {}
        self.feasible: set[int] = set()  # those with a trial inside the limits
        self.away: set[str] = set()  # the keys that a cluster is training
        self.lent: list[int | None] = []  # the parents and teachers of those
        self._recipes: dict[str, Recipe] = {}
        self._adaptations = Adaptations(recipe.adapt.target, workshop)

    def run_of(self, trial: int) -> Path:
        return self.workshop.folder / f"run-{trial}"

    def kept(self) -> list[Training]:
        """Those whose weights are still there, the most accurate first."""
        there = (each for each in self.by_trial.values() if not each.failure and self.run_of(each.trial).exists())
        return sorted(there, key=lambda each: each.rank)

    def lacks_teachers(self) -> bool:
        """Where compression is searched, whole networks come first: the others start from them and learn from them."""
        searched = _COMPRESSION & (self.recipe.search.space or {}).keys()
        given = self.recipe.train.init or self.recipe.train.teacher
        return bool(searched) and not given and len(self.by_trial) + len(self.away) < TEACHERS

    def teachers_wanted(self) -> list[Accept]:
        """What the next teacher should be, and what else will do; nothing once there are enough.

        Children make their parent's network look cheap and good, so each teacher is of another, and is well trained.
        """
        if not self.lacks_teachers():
            return []

        def network(settings: Settings) -> tuple[str, int | None]:
            return (model := self._recipe(settings).model).name, model.stages

        def whole(settings: Settings) -> bool:
            return not any(map(settings.get, _COMPRESSION))

        def new(settings: Settings) -> bool:
            return whole(settings) and network(settings) not in [network(t.settings) for t in self.by_trial.values()]

        return [lambda each: new(each) and self.plan(each).epochs >= 2 / 3 * self.recipe.train.epochs, new, whole]

    def parents(self) -> list[Training]:
        """Those that a child might start from: the best of each shape of network."""
        if not self.recipe.search.warm_start:
            return []
        models = ((self._recipe(each.settings).model, each) for each in reversed(self.kept()))
        return list({(model.prune, *(getattr(model, key) for key in _SHAPE)): each for model, each in models}.values())

    def plan(self, settings: Settings) -> Plan:
        """With no epochs if it does not fit what is left of the budget."""
        recipe, budget, known = self._recipe(settings), self.workshop.budget, self.kept()
        if not budget.affords(self._epoch_s(recipe)):
            return Plan(0)
        parent = next((each for each in known if self._is_relative(each, recipe)), None)
        teacher = known[0].trial if known and recipe.train.distill and not recipe.train.teacher else None
        exactly, most = "train.epochs" in settings or not recipe.search.fit, recipe.train.epochs
        # A child has less to learn, unless it has lost channels.
        if parent and not exactly and recipe.model.prune == self._recipe(parent.settings).model.prune:
            most = max(min(most, budget.least_epochs), most // 2)
        epochs = budget.epochs_for(self._epoch_s(recipe, teacher), most, exactly)
        if (adapting_s := self._adapting_s(recipe)) and epochs:
            left_s = budget.left_s - self._adaptations.dino_s(recipe) * (not self._adaptations.dino_has_run)
            epochs *= budget.real_s(epochs * self._epoch_s(recipe, teacher) + adapting_s) < left_s
        return Plan(epochs, parent.trial if parent else None, teacher)

    def further(self, training: Training, seconds: float) -> Plan | None:
        """The epochs that a training lacks of `full_epochs`, as far as they fit in `seconds`."""
        recipe, best = self._recipe(training.settings), self.kept()[0]
        tried = any(t.facts.get("further") and t.facts["parent"] == training.trial for t in self.by_trial.values())
        if tried or not recipe.search.fit or "train.epochs" in training.settings:
            return None
        teacher = best.trial if recipe.train.distill and not recipe.train.teacher else None
        seconds -= self.workshop.budget.real_s(self._adapting_s(recipe))
        fit = int(seconds / self.workshop.budget.real_s(self._epoch_s(recipe, teacher)))
        epochs = min((recipe.search.full_epochs or 0) - training.epochs_in_all, fit)
        return Plan(epochs, training.trial, teacher, further=True) if epochs >= max(2, training.epochs // 3) else None

    def seconds_for(self, settings: Settings, plan: Plan) -> float:
        return self.workshop.budget.real_s(self._estimate_s(settings, plan.epochs, plan.teacher))

    def patience_s(self, settings: Settings, epochs: int = EXPORT_EPOCHS, teacher: int | None = None) -> float:
        """How long a worker may be silent before it counts as hung: several times what the job should take."""
        scoring_s = SCORING_S * sum(math.prod(sample.size_wh) for sample in self.workshop.dataset.split("val")) / 1e6
        estimate_s = self._estimate_s(settings, epochs, teacher)
        most_s = max(estimate_s, self.workshop.budget.real_s(estimate_s))
        return LEAST_PATIENCE_S + 3 * (most_s + self._adaptations.dino_s(self._recipe(settings))) + epochs * scoring_s

    def train(self, workshop: Workshop, settings: Settings, plan: Plan, folder: Path) -> dict[str, Any]:
        """The worker's report, or one of its `failure`. It changes nothing here, so any thread may call it."""
        recipe, known = self._recipe(settings), list(self.by_trial.values())
        given: dict[str, Any] = {**settings, "train.epochs": plan.epochs}
        if plan.parent:  # as it was before any adaptation, which is each trial's own
            inner = (parent := self.run_of(plan.parent)) / UNADAPTED_RUN
            given["train.init"] = str(inner if inner.exists() else parent)
        given |= {"train.teacher": str(self.run_of(plan.teacher))} if plan.teacher else {}
        given |= {"train.patience": 0} if plan.further else {}
        given |= {} if plan.teacher or recipe.train.teacher else {"train.distill": None}
        stops = recipe.search.stop_early and not (
            plan.further or recipe.search.transfer or recipe.search.algorithm == "qd"
        )
        # One that started from trained weights is ahead at first, so it is no measure for one that did not.
        fair = (
            t
            for t in known
            if t.trial in self.feasible and t.facts.get("errors") and (plan.parent or not t.facts["parent"])
        )
        rivals = [asdict(Curve(t.facts["errors"], t.epochs, t.facts["parameters"], t.facts["flops"])) for t in fair]
        patience_s, resumed = self.patience_s(settings, plan.epochs, plan.teacher), folder.exists()
        try:
            report = workshop.call("train", patience_s, settings=given, folder=str(folder), rivals=rivals * stops)
        except DeviceError:
            raise
        except EdgeplantError as error:
            return {"failure": workshop.blame(error)}
        return report | {"resumed": resumed}

    def note(self, number: int, settings: Settings, plan: Plan, report: dict[str, Any]) -> Training:
        parent = self.by_trial.get(plan.parent or 0)
        same = parent and self._recipe(parent.settings).model.prune == self._recipe(settings).model.prune
        facts = {**asdict(plan), "epochs_in_all": plan.epochs + (parent.epochs_in_all if parent and same else 0)}
        if "failure" in report:
            return self._add(Training(number, plan.epochs, report["failure"], settings, facts))
        facts |= {key: report[key] for key in ("errors", "val_error", "val_loss", "parameters", "flops", "stopped")}
        first_dino = bool(self._adaptations.dino_s(self._recipe(settings))) and not self._adaptations.dino_has_run
        self._adaptations.dino_has_run |= first_dino
        if not (report["resumed"] or report["borrowed"] or first_dino):  # which say nothing of what others will take
            estimate_s = self._estimate_s(settings, report["epochs"], plan.teacher)
            self.workshop.budget.note_training(estimate_s, report["seconds"])
        behind = f"after {report['epochs']} of {plan.epochs} epochs it was far behind a model that is no dearer"
        return self._add(Training(number, plan.epochs, behind if report["stopped"] else None, settings, facts))

    def recall(self, trial: Trial, settings: Settings) -> None:
        """Take up a training from before the search was resumed."""
        if trial.trained_in == trial.number and (trial.reason != OUT_OF_TIME or "errors" in (trial.training or {})):
            facts = trial.training or ({"val_error": 1 - trial.value} if trial.value is not None else {})
            failure = trial.reason if trial.training and trial.training.get("stopped", True) else None
            self._add(Training(trial.number, trial.settings["train.epochs"], failure, settings, facts))

    def announce(self, title: str, settings: Settings, plan: Plan) -> None:
        model = self._recipe(settings).model
        how = f", pruned by {model.prune:.0%}" * bool(model.prune) + f", from trial {plan.parent}" * bool(plan.parent)
        how += f", taught by trial {plan.teacher}" * bool(plan.teacher)
        what = describe((model.name, model.stages))
        epochs = "1 epoch" if plan.epochs == 1 else f"{plan.epochs} epochs"
        log.info("%s: training %s at %dx%d for %s%s.", title, what, *model.imgsz, epochs, how)

    def _add(self, training: Training) -> Training:
        self.by_trial[training.trial], key = training, training_key(training.settings)
        if key not in self.by_key or (not training.failure and training.rank[::-1] < self.by_key[key].rank[::-1]):
            self.by_key[key] = training
        if training.failure:
            shutil.rmtree(self.run_of(training.trial), ignore_errors=True)
        return training

    def _recipe(self, settings: Settings) -> Recipe:
        if (key := training_key(settings)) not in self._recipes:
            if len(self._recipes) > 2000:
                self._recipes.clear()
            self._recipes[key] = self.recipe.changed({k: v for k, v in settings.items() if not k.startswith("export.")})
        return self._recipes.get(key) or self._recipe(settings)

    def _estimate_s(self, settings: Settings, epochs: int, teacher: int | None) -> float:
        recipe = self._recipe(settings)
        return epochs * self._epoch_s(recipe, teacher) + self._adapting_s(recipe)

    def _adapting_s(self, recipe: Recipe) -> float:
        return epochs * self._epoch_s(recipe) if (epochs := self._adaptations.in_epochs(recipe)) else 0.0

    def _epoch_s(self, recipe: Recipe, teacher: int | None = None) -> float:
        model = recipe.model
        own_s = (
            self.costs.epoch_s((model.name, model.stages), model.imgsz)
            * (1 - model.prune)
            / (1 - self.recipe.model.prune)
        )
        own_s *= 1 + bool(recipe.train.qat)
        return own_s + (_TEACHING * self._epoch_s(self._recipe(self.by_trial[teacher].settings)) if teacher else 0.0)

    def _is_relative(self, training: Training, recipe: Recipe) -> bool:
        """A vote's parts are shared whole, and a transformer's weights may be tied to their input size."""
        if not recipe.search.warm_start or isinstance(self.workshop.task, TwoStageTask):
            return False
        ours, theirs = recipe.model, self._recipe(training.settings).model
        fits = ours.imgsz == theirs.imgsz or (ours.name, ours.stages) not in self.costs.of_one_size
        return fits and theirs.prune <= ours.prune and all(getattr(ours, key) == getattr(theirs, key) for key in _SHAPE)
