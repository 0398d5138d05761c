"""A scheduler whose jobs are answered from a formula, on a clock that only its trainings move."""

from dataclasses import replace

from edgeplant.data.dataset import Dataset
from edgeplant.runtime.units import parse_size_wh
from edgeplant.store.recipe import Recipe
from edgeplant.tuning.budget import Budget
from edgeplant.tuning.cost_model import CostModel
from edgeplant.tuning.epoch_costs import Architecture, CostLine, EpochCosts
from edgeplant.tuning.graph_cache import GraphCache
from edgeplant.tuning.scheduling.scheduler import DeviceSpace, Scheduler
from edgeplant.tuning.variables import choices_of, variables_for, with_variables
from edgeplant.tuning.weights_pool import WeightsPool
from edgeplant.tuning.work_folder import WorkFolder
from tests.support.trials import report, trial

PIXEL_S = 1 / 1024  # so that an epoch at 32 px takes a second
TRIAL_S = 4.0


class Simulation:
    """`accuracy` maps a candidate's recipe to its val score. Its latency in ms is the side of its input."""

    def __init__(self, folder, dataset: Dataset, space, accuracy=lambda recipe: 0.9, devices=1, **settings):
        """With None for `space` it is the default one, in which a network's cost goes by its depth."""
        recipe = Recipe().changed({"task": "classify", "train.epochs": 10, "search.space": space})
        if space is not None:
            recipe = recipe.changed({"model.imgsz": 32})
        recipe = recipe.changed({key.replace("__", "."): value for key, value in settings.items()})
        variables = variables_for(recipe, [])
        self.recipe = with_variables(recipe, variables)
        self.accuracy = accuracy
        self.budget = Budget(recipe.search.budget)
        self.work = WorkFolder(folder)
        self.pool = WeightsPool(self.recipe, self.work)
        lines = {
            Architecture(name, stages): CostLine(0.0, PIXEL_S * (1 if space else (stages or 4) / 8), False)
            for name in choices_of(variables, recipe, "model.name")
            for stages in choices_of(variables, recipe, "model.stages")
        }
        costs = EpochCosts([parse_size_wh(size) for size in choices_of(variables, recipe, "model.imgsz")], lines)
        self.budget.fit_to(list(costs.table().values()), recipe.train.epochs)
        self.devices = [DeviceSpace(self.recipe, GraphCache()) for _ in range(devices)]
        self.costs = CostModel(self.recipe, costs, dataset, self.budget, on_gpu=False)
        self.scheduler = Scheduler(self.devices, self.pool, self.costs, self.budget, particles=4)
        self.jobs = []

    def finish(self, job, outcome=None):
        """Carry a job out, and tell the scheduler. `outcome` replaces its training's report."""
        self.jobs.append(job)
        number = len(self.jobs)
        settings = job.proposal.settings
        recipe = self.pool.recipe_for(settings)
        self.budget.started -= TRIAL_S
        if job.plan:
            self.budget.started -= self.costs.training_s(recipe, job.plan.epochs)
            self.work.run(number).mkdir()
            outcome = outcome or report(self.accuracy(recipe) + 0.001 * job.plan.further, job.plan.epochs)
            if recipe.train.mode == "logistic":
                cuts = [recipe.changed({"model.stages": stage}) for stage in range(1, recipe.model.stages or 4)]
                errors = [1 - self.accuracy(cut) for cut in cuts]
                outcome = replace(outcome, shallower_errors=errors, seconds=self.costs.epoch_s(recipe))
                self.costs.observe(recipe, None, outcome)
            training = self.pool.add(number, settings, job.plan, outcome)
        else:
            training = self.pool.find(settings)
        logged = settings | {"train.epochs": training.record.plan.epochs}
        done = trial(number, self.accuracy(recipe), recipe.model.imgsz[0], settings=logged, trained_in=training.trial)
        if training.failure:
            done = replace(done, state="failed", value=None, score=None, gate=None, profile=None)
        self.scheduler.tell(job, done)

    def run(self):
        """Every job, until the scheduler has none."""
        while job := self.scheduler.next_job() or self.scheduler.last_resort():
            self.finish(job)
        return self.jobs
