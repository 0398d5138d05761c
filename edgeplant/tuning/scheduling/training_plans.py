"""How a candidate is trained: for how many epochs, from whose weights, taught by whom, and against which rivals."""

from __future__ import annotations

from collections.abc import Collection

from edgeplant.compress import techniques
from edgeplant.search.algorithms import ALGORITHMS
from edgeplant.search.space import Settings
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import UNADAPTED_RUN
from edgeplant.store.trial import TrainingPlan
from edgeplant.tasks import get_task
from edgeplant.tuning.budget import Budget
from edgeplant.tuning.cost_model import CostModel
from edgeplant.tuning.epoch_costs import Architecture
from edgeplant.tuning.executors import TrainingOrder
from edgeplant.tuning.stopping import Curve
from edgeplant.tuning.weights_pool import Training, WeightsPool

_SHAPE = ("name", "stages", "width", "depth", "pretrained")  # the model settings in which relatives are equal


class TrainingPlanner:
    """Plans trainings from the pool's weights and what is left of the budget."""

    def __init__(self, pool: WeightsPool, costs: CostModel, budget: Budget) -> None:
        self._pool = pool
        self._costs = costs
        self._budget = budget

    def plan(self, settings: Settings) -> TrainingPlan:
        """A candidate's first training. It has no epochs if it does not fit what is left of the budget."""
        recipe = self._pool.recipe_for(settings)
        if not self._budget.affords(self._costs.epoch_s(recipe)):
            return TrainingPlan(epochs=0)
        parent = next((each.trial for each in self._pool.usable() if self._can_start_from(recipe, each)), None)
        teacher = self._teacher_for(recipe)
        parent_recipe = self._pool.recipe_of(parent)
        teacher_recipe = self._pool.recipe_of(teacher)
        exactly = "train.epochs" in settings or not recipe.search.fit
        most = recipe.train.epochs
        if parent_recipe and not exactly and techniques.continues(recipe, parent_recipe):  # it has less to learn
            most = max(min(most, self._budget.least_epochs), most // 2)
        epochs = self._budget.epochs_for(self._costs.epoch_s(recipe, teacher_recipe), most, exactly)
        if epochs and self._costs.adaptation_s(recipe):
            needed_s = self._budget.real_s(self._costs.training_s(recipe, epochs, teacher_recipe))
            if needed_s + self._costs.first_use_s(recipe) >= self._budget.left_s:
                epochs = 0
        return TrainingPlan(epochs, parent, teacher)

    def plan_further(self, training: Training, seconds: float) -> TrainingPlan | None:
        """The epochs that a training lacks of `search.full_epochs`, as far as they fit in `seconds`."""
        recipe = self._pool.recipe_for(training.settings)
        plans = (each.record.plan for each in self._pool.by_trial.values())
        if any(plan.further and plan.parent == training.trial for plan in plans):
            return None
        if not recipe.search.fit or "train.epochs" in training.settings:
            return None
        teacher = self._teacher_for(recipe)
        seconds -= self._budget.real_s(self._costs.adaptation_s(recipe))
        affordable = int(seconds / self._budget.real_s(self._costs.epoch_s(recipe, self._pool.recipe_of(teacher))))
        epochs = min((recipe.search.full_epochs or 0) - training.record.epochs_in_all, affordable)
        if epochs < max(2, training.record.plan.epochs // 3):
            return None
        return TrainingPlan(epochs, parent=training.trial, teacher=teacher, further=True)

    def seconds_for(self, settings: Settings, plan: TrainingPlan) -> float:
        """About how long a planned training takes."""
        recipe = self._pool.recipe_for(settings)
        return self._budget.real_s(self._costs.training_s(recipe, plan.epochs, self._pool.recipe_of(plan.teacher)))

    def order(self, settings: Settings, plan: TrainingPlan, feasible: Collection[int]) -> TrainingOrder:
        """What an executor needs to carry a plan out. `feasible` has the trainings with a trial inside the limits."""
        recipe = self._pool.recipe_for(settings)
        given: Settings = {**settings, "train.epochs": plan.epochs}
        if plan.parent:
            parent = self._pool.run_of(plan.parent)
            if (parent / UNADAPTED_RUN).exists():  # adaptation is each trial's own
                parent /= UNADAPTED_RUN
            given["train.init"] = str(parent)
        if plan.teacher:
            given["train.teacher"] = str(self._pool.run_of(plan.teacher))
        elif not recipe.train.teacher:
            given["train.distill"] = None
        if plan.further:
            given["train.patience"] = 0
        timeout_s = self._costs.timeout_s(recipe, plan.epochs, self._pool.recipe_of(plan.teacher))
        return TrainingOrder(given, self._rivals(recipe, plan, feasible), timeout_s)

    def likely_parents(self) -> list[Training]:
        """The trainings that a child might start from: the best of each shape of network."""
        if not self._pool.recipe.search.warm_start:
            return []
        best: list[Training] = []
        for training in self._pool.usable():
            recipe = self._pool.recipe_for(training.settings)
            others = (self._pool.recipe_for(each.settings) for each in best)
            if not any(_same_shape(recipe, other) and techniques.continues(recipe, other) for other in others):
                best.append(training)
        return best

    def _teacher_for(self, recipe: Recipe) -> int | None:
        """The most accurate training so far, where the recipe distils and names no teacher of its own."""
        if not recipe.train.distill or recipe.train.teacher:
            return None
        return next((training.trial for training in self._pool.usable()), None)

    def _can_start_from(self, recipe: Recipe, training: Training) -> bool:
        if not recipe.search.warm_start or not get_task(str(recipe.task)).warm_startable:
            return False
        parent = self._pool.recipe_for(training.settings)
        resized = recipe.model.imgsz != parent.model.imgsz
        if resized and self._costs.costs.has_fixed_input_size(Architecture.of(recipe.model)):
            return False
        return _same_shape(recipe, parent) and techniques.can_start_from(recipe, parent)

    def _rivals(self, recipe: Recipe, plan: TrainingPlan, feasible: Collection[int]) -> tuple[Curve, ...]:
        """The curves against which a training may be stopped early."""
        search = recipe.search
        if not search.stop_early or plan.further or search.transfer or ALGORITHMS[search.algorithm].keeps_niches:
            return ()
        curves = []
        for training in self._pool.by_trial.values():
            theirs = training.record.plan
            result = training.record.result
            if training.trial not in feasible or result is None or result.parameters is None or result.flops is None:
                continue
            # One that started from trained weights is ahead at first, so it is no measure for one that did not.
            if plan.parent or not theirs.parent:
                curves.append(Curve(result.errors, theirs.epochs, result.parameters, result.flops))
        return tuple(curves)


def _same_shape(first: Recipe, second: Recipe) -> bool:
    return all(getattr(first.model, key) == getattr(second.model, key) for key in _SHAPE)
