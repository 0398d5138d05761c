"""The scheduler, which decides what a search runs next."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeplant.compress import techniques
from edgeplant.search.space import Settings, Space
from edgeplant.search.swarm import Accept, Proposal
from edgeplant.store.recipe import Recipe
from edgeplant.store.trial import TrainingPlan, Trial
from edgeplant.tuning import selection
from edgeplant.tuning.budget import Budget
from edgeplant.tuning.cost_model import CostModel
from edgeplant.tuning.epoch_costs import Architecture
from edgeplant.tuning.executors import TrainingOrder
from edgeplant.tuning.graph_cache import GraphCache, GraphKeys, is_far_outside
from edgeplant.tuning.job import Job
from edgeplant.tuning.scheduling.descent import Descent, trains_a_reference
from edgeplant.tuning.scheduling.last_resort import has_result, plain_candidates
from edgeplant.tuning.scheduling.opening import Opening
from edgeplant.tuning.scheduling.sampler import CandidateFilter, Sampler
from edgeplant.tuning.scheduling.training_plans import TrainingPlanner
from edgeplant.tuning.stages import training_key
from edgeplant.tuning.state import TrialPosition
from edgeplant.tuning.variables import candidate_recipe, choices_of, is_excluded, refusal_of
from edgeplant.tuning.weights_pool import WeightsPool

TEACHERS = 3  # uncompressed networks that come first, where compression is searched
TEACHERS_SLACK = 8  # a teacher need not be within the limits itself, only near enough for its students to be
FURTHER_FROM = 0.75  # the share of the budget from which finalists get the epochs that they lack
FURTHER_TRAININGS = 2  # for each device
PROMOTE_EVERY = 4  # short trainings
PROMOTION_SHARE = 0.12  # of the budget, for a longer one
_CACHED_CANDIDATES = 20_000


@dataclass(frozen=True)
class DeviceSpace:
    """What the scheduler knows of one device."""

    recipe: Recipe  # with the space that is searched there
    graphs: GraphCache


class Scheduler:
    """Hands out jobs, and is told how each trial went. It runs nothing, and writes nothing.

    Devices take turns, each with a swarm of its own. The order of preference is: an opening or a descent; further
    exports of weights that are there already; late in the budget, more epochs for a finalist, and before that now and
    again for a leader; early on, a teacher; and the swarm's next move.
    """

    def __init__(
        self, devices: Sequence[DeviceSpace], pool: WeightsPool, costs: CostModel, budget: Budget, particles: int
    ) -> None:
        self._devices = devices
        self._pool = pool
        self._budget = budget
        self._planner = TrainingPlanner(pool, costs, budget)
        modes = choices_of(pool.recipe.search.space or {}, pool.recipe, "train.mode")
        self._accuracy_first = "logistic" in modes or "unchanged" in modes or trains_a_reference(pool.recipe)
        self._samplers = [self._new_sampler(index, particles) for index in range(len(devices))]
        self._openings = [Opening(device.recipe, pool, self._planner, budget) for device in devices]
        self._descents = [Descent(device.recipe, pool, self._planner, budget) for device in devices]
        self._turns = itertools.cycle(range(len(devices)))
        self._most_trials = pool.recipe.search.trials or math.inf
        self._trial_count = 0
        self._in_flight: list[Job] = []  # submitted to an executor, and not yet back
        self._feasible: set[int] = set()  # the trainings with a trial inside the limits
        self._further_left = [FURTHER_TRAININGS] * len(devices)
        self._without_last_resort = list(range(len(devices)))  # the devices that have not had theirs
        self._graph_keys = functools.lru_cache(_CACHED_CANDIDATES)(self._graph_keys_of)

    def next_job(self) -> Job | None:
        """What to run next where trainings run one at a time, or None if nothing more can be run."""
        if not self._has_trials_left():
            return None
        # The opening shows which weights are worth more exports. A second device is owed them at once.
        opening = self._open(0) if len(self._devices) == 1 and not self._is_late() else None
        descent = self._descend(0) if len(self._devices) == 1 else None
        return opening or descent or self._follow_up() or self._new_job()

    def next_job_beside_cluster(self, worker_is_idle: bool) -> Job | None:
        """What to run next, or None for now. An idle worker gets a training first; without one, only exports run."""
        if not self._has_trials_left():
            return None
        job = self._new_job() if worker_is_idle else None
        return job or self._follow_up()

    def urgent_job(self) -> Job | None:
        """An export that one device owes to another's weights, which the next training's return could push out."""
        if len(self._devices) > 1 and self._has_trials_left():
            return self._follow_up()
        return None

    def last_resort(self) -> Job | None:
        """For when there is no other job: a cheap candidate, once, for a device that has no result."""
        while self._without_last_resort and self._has_trials_left():
            device = self._without_last_resort.pop(0)
            if not has_result(self._samplers[device].trials) and (job := self._cheapest_job(device)):
                return job
        return None

    def lacks_result(self) -> bool:
        """Whether some device has no result yet."""
        return not all(has_result(sampler.trials) for sampler in self._samplers)

    def order_for(self, job: Job) -> TrainingOrder:
        """A job's training, in the form that an executor takes."""
        assert job.plan is not None
        order = self._planner.order(job.proposal.settings, job.plan, self._feasible)
        return replace(order, deadline_s=None) if job.ignores_budget else order

    def submitted(self, job: Job) -> None:
        """Note that a job's training is with an executor. It counts as such until its trial is told."""
        self._in_flight.append(job)

    def tell(self, job: Job, trial: Trial) -> None:
        """Learn a trial's outcome. New weights are then owed a trial on every other device."""
        if job in self._in_flight:
            self._in_flight.remove(job)
        self._trial_count += 1
        sampler = self._samplers[job.device]
        sampler.tell(trial, job.proposal)
        if trial.trained_in and selection.feasible([trial], sampler.settings.limits):
            self._feasible.add(trial.trained_in)
        training = self._pool.find(job.proposal.settings)
        if training is None or training.trial != trial.number or training.failure:
            return
        plan = training.record.plan
        for each in self._samplers:
            if plan.further and plan.parent:
                each.enqueue_repeats(before=plan.parent, now=trial.number)
            elif each is not sampler:
                each.enqueue_weights(job.proposal)

    def recall(self, position: TrialPosition, plan: TrainingPlan | None = None) -> Job:
        """The job that an earlier search had at this position, as if this scheduler had handed it out."""
        swarm = self._samplers[position.device].swarm
        proposal = swarm.recall(np.array(position.coordinates), position.particle, position.iteration)
        if plan and not plan.further and self._pool.find(proposal.settings):
            plan = None
        if not self._pool.recipe_for(proposal.settings).train.has_epochs:
            return Job(position.device, proposal, plan, limit_slack=math.inf)
        return self._job(position.device, proposal, plan)

    def allow_again(self, job: Job) -> None:
        """Let a candidate be proposed again, since only the budget's end kept it from finishing."""
        self._samplers[job.device].swarm.forget(job.proposal)

    def trials_of(self, device: int) -> list[Trial]:
        return list(self._samplers[device].trials)

    def pinned_runs(self) -> list[int]:
        """The trainings that those in flight start from or are taught by."""
        plans = [job.plan for job in self._in_flight if job.plan]
        return [trial for plan in plans for trial in (plan.parent, plan.teacher) if trial]

    def likely_parents(self) -> list[int]:
        """The trainings that later ones might start from."""
        return [training.trial for training in self._planner.likely_parents()]

    def _has_trials_left(self) -> bool:
        return self._trial_count + len(self._in_flight) < self._most_trials

    def _share_spent(self) -> float:
        return max(self._budget.elapsed_s / self._budget.seconds, self._trial_count / self._most_trials)

    def _is_late(self) -> bool:
        return self._share_spent() >= FURTHER_FROM or self._trial_count + 1 == self._most_trials

    def _follow_up(self) -> Job | None:
        for device, sampler in enumerate(self._samplers):
            if proposal := sampler.follow_up():
                return self._job(device, proposal, self._plan(proposal.settings))
        return None

    def _new_job(self) -> Job | None:
        spent = self._share_spent()
        for device in itertools.islice(self._turns, len(self._devices)):
            job = self._descend(device)
            if job is None and self._is_late():
                job = self._train_further(device)
            job = job or self._open(device) or self._promote(device)
            if job:
                return job
            proposal = self._propose_teacher(device) if spent < FURTHER_FROM / 2 else None
            proposal = proposal or self._samplers[device].propose(spent)
            if proposal:
                return self._job(device, proposal, self._plan(proposal.settings))
        for device in range(len(self._devices)):
            if job := self._train_further(device):
                return job
        return None

    def _open(self, device: int) -> Job | None:
        """The next of the opening trials that can run, which also seed the swarm."""
        sampler = self._samplers[device]
        for move in self._openings[device].moves(sampler.trials):
            slack = math.inf if move.ignores_limits else 1
            plan = self._planner.plan(move.settings, move.seconds)
            if not plan.epochs or self._pool.find(move.settings) or not self._is_possible(device, move.settings, slack):
                continue
            if proposal := sampler.swarm.place(move.settings):
                return Job(device, proposal, plan, slack)
        return None

    def _descend(self, device: int) -> Job | None:
        """The next step down from the model that the search was given, which also seeds the swarm."""
        sampler = self._samplers[device]
        for move in self._descents[device].moves(sampler.trials):
            if not self._is_possible(device, move.settings, limit_slack=math.inf):
                continue
            proposal = sampler.proposals.get(move.repeats) if move.repeats else sampler.swarm.place(move.settings)
            if proposal:
                return Job(device, proposal, move.plan, limit_slack=math.inf)
        return None

    def _cheapest_job(self, device: int) -> Job | None:
        """The first of the plain candidates whose weights this device has not tried."""
        sampler = self._samplers[device]
        tried = {trial.trained_in for trial in sampler.trials}
        candidates = plain_candidates(
            self._devices[device].recipe,
            is_sound=functools.partial(self._is_sound, device),
            seconds_for=lambda each: self._planner.trial_seconds(each, TrainingPlan(epochs=1)),
        )
        for settings in candidates:
            training = self._pool.find(settings)
            plan = None if training else self._planner.plan_last_resort(settings)
            is_open = training.trial not in tried if training else plan is not None
            if is_open and (proposal := sampler.swarm.place(settings)):
                return Job(device, proposal, plan, ignores_budget=True)
        return None

    def _promote(self, device: int) -> Job | None:
        """Successive halving: after every few short trainings, the best of those that could win trains on."""
        if not self._accuracy_first:
            return None
        trainings = [each for each in self._pool.by_trial.values() if each.record.plan.epochs > 1]
        since = list(itertools.takewhile(lambda each: not each.record.plan.further, reversed(trainings)))
        if len(since) < PROMOTE_EVERY or any(job.plan and job.plan.further for job in self._in_flight):
            return None
        seconds = min(PROMOTION_SHARE * self._budget.seconds, self._budget.left_s - 4 * self._budget.overhead_s)
        return self._further_job(device, seconds)

    def _train_further(self, device: int) -> Job | None:
        """One of the last trainings, which share what is left of the budget."""
        if self._further_left[device] <= 0:
            return None
        left_s = self._budget.left_s - 4 * self._budget.overhead_s  # for its exports
        job = self._further_job(device, left_s / self._further_left[device] / len(self._devices))
        if job:
            self._further_left[device] -= 1
        return job

    def _further_job(self, device: int, seconds: float) -> Job | None:
        """More epochs for a cheaper trial that they might bring within the tolerance, or for the winner so far."""
        sampler = self._samplers[device]
        settings = sampler.settings
        contenders = selection.contenders(sampler.trials, settings)
        if not contenders:
            return None

        def cost(trial: Trial) -> float:
            return selection.minimised(trial, settings.objective) or 0.0

        cheaper = [
            trial
            for trial in selection.feasible(sampler.trials, settings.limits)
            if cost(trial) < cost(contenders[0]) and selection.is_promising(trial, sampler.trials, settings)
        ]
        cheaper.sort(key=lambda trial: -(trial.value or 0.0))
        for trial in (*cheaper[:1], contenders[0], *cheaper[1:]):
            proposal = sampler.proposals[trial.number]
            training = self._pool.find(proposal.settings)
            if training is None or not self._can_run(device, proposal.settings):
                continue
            if plan := self._planner.plan_further(training, seconds):
                return self._job(device, proposal, plan)
        return None

    def _lacks_teachers(self) -> bool:
        """Where compression is searched, whole networks come first: the others start from them and learn from them."""
        recipe = self._pool.recipe
        if recipe.train.init or recipe.train.teacher or trains_a_reference(recipe):
            return False
        searched = any(key in (recipe.search.space or {}) for key in techniques.TRAINING_SWITCHES)
        return searched and len(self._pool.by_trial) + len(self._in_flight) < TEACHERS

    def _propose_teacher(self, device: int) -> Proposal | None:
        """Children make their parent's network look cheap and good, so each teacher is of another, and well trained."""
        if not self._lacks_teachers():
            return None
        recipe_for = self._pool.recipe_for
        trained = {Architecture.of(recipe_for(each.settings).model) for each in self._pool.by_trial.values()}

        def uncompressed(settings: Settings) -> bool:
            return not any(settings.get(key) for key in techniques.TRAINING_SWITCHES)

        def new(settings: Settings) -> bool:
            return uncompressed(settings) and Architecture.of(recipe_for(settings).model) not in trained

        def well_trained(settings: Settings) -> bool:
            return new(settings) and self._planner.plan(settings).epochs >= 2 / 3 * self._pool.recipe.train.epochs

        kinds: tuple[Accept, ...] = (well_trained, new, uncompressed)
        for wanted in kinds:
            if proposal := self._samplers[device].propose_new_weights(wanted):
                return proposal
        return None

    def _job(self, device: int, proposal: Proposal, plan: TrainingPlan | None) -> Job:
        return Job(device, proposal, plan, self._limit_slack())

    def _limit_slack(self) -> float:
        return TEACHERS_SLACK if self._lacks_teachers() else 1

    def _plan(self, settings: Settings) -> TrainingPlan | None:
        """A candidate's training, or None if its weights are there already."""
        if self._pool.find(settings):
            return None
        plan = self._planner.plan(settings)
        return replace(plan, epochs=max(1, plan.epochs))

    def _can_run(self, device: int, settings: Settings) -> bool:
        """Whether a candidate makes sense, is not known to fail, and fits in what is left of the budget."""
        if self._pool.find(settings) is None and not self._planner.plan(settings).epochs:
            return False
        return self._is_possible(device, settings, self._limit_slack())

    def _is_possible(self, device: int, settings: Settings, limit_slack: float) -> bool:
        """Like `_can_run`, whatever its training would take."""
        if self._budget.left_s < self._planner.trial_seconds(settings, plan=None):
            return False
        return self._is_sound(device, settings, limit_slack)

    def _is_sound(self, device: int, settings: Settings, limit_slack: float = 1.0) -> bool:
        """Like `_can_run`, whatever the budget."""
        if any(training_key(job.proposal.settings) == training_key(settings) for job in self._in_flight):
            return False
        space = self._devices[device]
        keys = self._graph_keys(device, tuple(settings.items()))
        if keys is None or space.graphs.is_known_to_fail(keys):
            return False
        if training := self._pool.find(settings):
            return self._pool.is_usable(training)
        timing = space.graphs.timings.get(keys.speed)
        return timing is None or not is_far_outside(timing.profile, space.recipe.search.limits, limit_slack)

    def _seconds_for(self, settings: Settings) -> float:
        return self._planner.trial_seconds(settings, self._plan(settings))

    def _graph_keys_of(self, device: int, items: tuple[tuple[str, object], ...]) -> GraphKeys | None:
        """A candidate's keys, or None if it is excluded or its settings do not go together."""
        settings = dict(items)
        recipe = candidate_recipe(self._devices[device].recipe, settings)
        if is_excluded(recipe, settings) or refusal_of(recipe):
            return None
        return GraphKeys.of(recipe)

    def _new_sampler(self, device: int, particles: int) -> Sampler:
        recipe = self._devices[device].recipe
        candidates = CandidateFilter(functools.partial(self._can_run, device), self._seconds_for)
        seed = recipe.seed + device
        return Sampler(
            Space(recipe.search.space or {}), recipe.search, candidates, particles, seed, self._accuracy_first
        )
