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
from edgeplant.tuning.budget import LEAST_EPOCHS, OVERTIME_S, PROBE_SHARE, Budget
from edgeplant.tuning.cost_model import CostModel
from edgeplant.tuning.epoch_costs import Architecture
from edgeplant.tuning.executors import TrainingOrder
from edgeplant.tuning.stopping import Curve
from edgeplant.tuning.variables import choices_of
from edgeplant.tuning.weights_pool import Training, WeightsPool

FROZEN_STRETCH = 2.0
LAST_RESORT_S = 120.0  # for the epochs of a training that ignores the budget
SLOW_LAST_RESORT_S = 600.0  # where that is too short for LEAST_EPOCHS
_SHAPE = ("name", "stages", "width", "depth", "pretrained")  # the model settings in which relatives are equal


class TrainingPlanner:
    """Plans trainings from the pool's weights and what is left of the budget."""

    def __init__(self, pool: WeightsPool, costs: CostModel, budget: Budget) -> None:
        self._pool = pool
        self._costs = costs
        self._budget = budget

    def plan(self, settings: Settings, seconds: float | None = None) -> TrainingPlan:
        """A candidate's first training, in `seconds` or the usual share. It has no epochs if it cannot run."""
        recipe = self._pool.recipe_for(settings)
        if not recipe.train.has_epochs:
            return self._plan_one_pass(recipe)
        if seconds is None and not self._budget.affords(self._costs.epoch_s(recipe) / self._stretch(recipe)):
            return TrainingPlan(epochs=0)
        parent = next((each.trial for each in self._pool.usable() if self._can_start_from(recipe, each)), None)
        if parent is None and self._needs_parent(recipe):
            return TrainingPlan(epochs=0)
        teacher = self._teacher_for(recipe)
        parent_recipe = self._pool.recipe_of(parent)
        teacher_recipe = self._pool.recipe_of(teacher)
        exactly = "train.epochs" in settings or not recipe.search.fit
        most = recipe.train.epochs
        if parent_recipe and not exactly and techniques.continues(recipe, parent_recipe):  # it has less to learn
            most = max(min(most, self._budget.least_epochs), most // 2)
        epochs = self._budget.epochs_for(
            self._costs.epoch_s(recipe, teacher_recipe),
            most,
            exactly,
            seconds=seconds,
            setup_s=self._costs.setup_s(recipe, teacher_recipe) if seconds is None else 0.0,
        )
        if epochs and self._costs.adaptation_s(recipe):
            needed_s = self._budget.real_s(self._costs.training_s(recipe, epochs, teacher_recipe))
            if needed_s + self._costs.first_use_s(recipe) >= self._budget.left_s:
                epochs = 0
        return TrainingPlan(epochs, parent, teacher, self._pool_photos(recipe, teacher_recipe))

    def plan_further(self, training: Training, seconds: float) -> TrainingPlan | None:
        """The epochs that a training lacks of `search.full_epochs`, as far as they fit in `seconds`."""
        recipe = self._pool.recipe_for(training.settings)
        plans = (each.record.plan for each in self._pool.by_trial.values())
        if any(plan.further and plan.parent == training.trial for plan in plans):
            return None
        if not recipe.search.fit or "train.epochs" in training.settings or not recipe.train.has_epochs:
            return None
        teacher = self._teacher_for(recipe)
        teacher_recipe = self._pool.recipe_of(teacher)
        seconds -= self._budget.real_s(self._costs.adaptation_s(recipe))
        affordable = int(seconds / self._budget.real_s(self._costs.epoch_s(recipe, teacher_recipe)))
        epochs = min((recipe.search.full_epochs or 0) - training.record.epochs_in_all, affordable)
        if epochs < max(2, training.record.plan.epochs // 3):
            return None
        return TrainingPlan(epochs, training.trial, teacher, self._pool_photos(recipe, teacher_recipe), further=True)

    def plan_last_resort(self, settings: Settings) -> TrainingPlan | None:
        """The few epochs that give a model of some use, whatever the budget. None if even one takes far too long."""
        recipe = self._pool.recipe_for(settings)
        if self.trial_seconds(settings, TrainingPlan(epochs=1)) > OVERTIME_S:
            return None
        if not recipe.train.has_epochs:
            return self._one_pass(recipe)
        epoch_s = self._budget.real_s(self._costs.epoch_s(recipe))
        seconds = max(LAST_RESORT_S, min(LEAST_EPOCHS * epoch_s, SLOW_LAST_RESORT_S))
        return TrainingPlan(epochs=min(recipe.train.epochs, max(1, round(seconds / epoch_s))))

    def trial_seconds(self, settings: Settings, plan: TrainingPlan | None) -> float:
        """About how long a candidate's trial takes, with its training if it has one."""
        recipe = self._pool.recipe_for(settings)
        seconds = self._costs.scoring_s(recipe)
        if plan is not None:
            seconds += self._costs.training_s(recipe, max(1, plan.epochs), self._pool.recipe_of(plan.teacher))
        if recipe.train.mode != "logistic":
            seconds = self._budget.real_s(seconds)
        return self._budget.overhead_s + seconds

    def order(self, settings: Settings, plan: TrainingPlan, feasible: Collection[int]) -> TrainingOrder:
        """What an executor needs to carry a plan out. `feasible` has the trainings with a trial inside the limits."""
        recipe = self._pool.recipe_for(settings)
        given: Settings = {**settings, "train.epochs": plan.epochs}
        if plan.parent:
            parent = self._pool.run_of(plan.parent)
            if (parent / UNADAPTED_RUN).exists():  # adaptation is each trial's own
                parent /= UNADAPTED_RUN
            given["train.init"] = str(parent)
        if recipe.train.mode == "unchanged":
            given |= {"train.teacher": None, "train.distill": None, "train.qat": False}
        elif plan.teacher:
            given["train.teacher"] = str(self._pool.run_of(plan.teacher))
        elif not recipe.train.teacher:
            given["train.distill"] = None
        if plan.further:
            given["train.patience"] = 0
        if recipe.train.mode == "logistic":
            given |= {"train.limit": plan.photos, "train.lr": None, "train.teacher": None, "train.pool": None}
        elif recipe.train.distill == 0 or not (plan.teacher or recipe.train.teacher):
            given["train.pool"] = None
        elif plan.photos:
            given["train.pool_limit"] = plan.photos
        if "train.pool" in given:
            given["train.pool_limit"] = None
        timeout_s = self._costs.timeout_s(recipe, plan.epochs, self._pool.recipe_of(plan.teacher))
        deadline_s = self._budget.left_s - self.trial_seconds(settings, plan=None)
        return TrainingOrder(given, self._rivals(recipe, plan, feasible), timeout_s, deadline_s)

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

    def _plan_one_pass(self, recipe: Recipe) -> TrainingPlan:
        needed_s = self._costs.epoch_s(recipe) + self._costs.scoring_s(recipe)
        if needed_s > self._budget.left_s or (recipe.search.fit and needed_s > PROBE_SHARE * self._budget.seconds):
            return TrainingPlan(epochs=0)
        return self._one_pass(recipe)

    def _one_pass(self, recipe: Recipe) -> TrainingPlan:
        return TrainingPlan(epochs=1, photos=self._costs.probe_photos() if recipe.train.mode == "logistic" else None)

    def _stretch(self, recipe: Recipe) -> float:
        """How many usual shares of the budget a training may take. Frozen stages are there to afford large networks."""
        return FROZEN_STRETCH if recipe.train.caches_frozen_stages else 1.0

    def _needs_parent(self, recipe: Recipe) -> bool:
        """Whether a candidate must wait for its unpruned relative: only training shows which channels matter."""
        base = self._pool.recipe
        if not recipe.model.prune or base.train.init or not base.search.warm_start:
            return False
        return 0 in choices_of(base.search.space or {}, base, "model.prune")

    def _pool_photos(self, recipe: Recipe, teacher: Recipe | None) -> int | None:
        return self._costs.pool_photos(teacher) if recipe.train.pool and teacher else None

    def _teacher_for(self, recipe: Recipe) -> int | None:
        """The most accurate training so far, where the recipe distils and names no teacher of its own."""
        distils = recipe.train.distill or (recipe.train.distill is None and recipe.train.pool)
        if not distils or recipe.train.teacher:
            return None
        return next((training.trial for training in self._pool.usable()), None)

    def _can_start_from(self, recipe: Recipe, training: Training) -> bool:
        if not recipe.search.warm_start or not get_task(str(recipe.task)).warm_startable:
            return False
        parent = self._pool.recipe_for(training.settings)
        if parent.train.mode == "logistic":  # which has only a head to give
            return False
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
