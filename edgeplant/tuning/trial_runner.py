"""Running one job on one device: time a draft, train or reuse weights, export, and time what would ship."""

from __future__ import annotations

import logging
import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from edgeplant.compress import techniques
from edgeplant.devices.link import Link
from edgeplant.devices.retry import retried
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.errors import BuildError, DeviceError, EdgeplantError
from edgeplant.runtime.manifest import Manifest, read_manifest
from edgeplant.runtime.profile import Profile
from edgeplant.search.space import Settings
from edgeplant.store.recipe import Recipe
from edgeplant.store.score import Score
from edgeplant.store.trial import TrainingPlan, Trial
from edgeplant.tasks import get_task
from edgeplant.tuning import selection
from edgeplant.tuning.cost_model import CostModel
from edgeplant.tuning.epoch_costs import Architecture
from edgeplant.tuning.executors import TrainingFailure, TrainingFuture
from edgeplant.tuning.executors.client import WorkerClient
from edgeplant.tuning.executors.messages import Export, ExportDraft, TrainReport
from edgeplant.tuning.graph_cache import GraphCache, GraphKeys, Timing, is_far_outside
from edgeplant.tuning.job import Job
from edgeplant.tuning.notes import Notes
from edgeplant.tuning.stages import is_export_key
from edgeplant.tuning.variables import candidate_recipe
from edgeplant.tuning.weights_pool import Training, WeightsPool

log = logging.getLogger("edgeplant")

TIMING_S = 0.5
_RETRIED_EXPORTS = 10  # about how many an export makes that tries several graphs


@dataclass
class TrialRunner:
    """Carries out the scheduler's jobs for one device."""

    recipe: Recipe  # as this device sees it
    link: Link
    name: str | None  # the device's, in a study of several
    worker: WorkerClient  # that exports
    pool: WeightsPool
    costs: CostModel
    notes: Notes
    graphs: GraphCache = field(default_factory=GraphCache)

    def run(self, number: int, job: Job, future: TrainingFuture | None) -> Trial:
        """The job's trial. A fault of the device or the disk is raised, since it is none of the candidate's."""
        budget = self.worker.context.budget
        started = budget.elapsed_s
        settings = job.proposal.settings
        trial = self._new_trial(number, job)
        elsewhere_s = 0.0  # that its training took before this call
        try:
            training_s = 0.0
            if future and job.plan:
                draft = None if future.in_background else self._draft_outside_limits(job)
                if draft:
                    return replace(self._dropped(trial, draft), seconds=budget.elapsed_s - started)
                began = budget.elapsed_s
                training, elsewhere_s = self._train(number, settings, job.plan, future)
                training_s = budget.elapsed_s - began
            else:
                training = self._existing(settings)
            trial = self._with_training(trial, training)
            if not training.failure:
                trial = self._export(trial, settings, training)
                if not elsewhere_s:
                    budget.note_overhead(budget.elapsed_s - started - training_s)
        except DeviceError:
            raise
        except EdgeplantError as error:
            if isinstance(error, BuildError):
                self.graphs.note_failed_build(GraphKeys.of(candidate_recipe(self.recipe, settings)))
            trial = replace(trial, reason=self.worker.failure_reason(error))
        return replace(trial, seconds=budget.elapsed_s - started + elsewhere_s)

    def skip(self, number: int, job: Job, reason: str) -> Trial:
        """A failed trial for a job that is not run at all."""
        trial = replace(self._new_trial(number, job), reason=reason)
        if job.plan is None:
            return trial
        return self._with_training(
            trial, self.pool.add(number, job.proposal.settings, job.plan, TrainingFailure(reason))
        )

    def recall(self, trial: Trial, settings: Settings) -> None:
        """Take up the weights and the timing of a trial from before the search was resumed."""
        self.pool.recall(trial, settings)
        recipe = candidate_recipe(self.recipe, settings)
        if trial.profile and not techniques.retries_export(recipe):
            timed_in = (trial.timed_in or trial.number) if trial.score else None
            self.graphs.timings[GraphKeys.of(recipe).speed] = Timing(trial.profile, timed_in)

    def is_worth_training(self, job: Job) -> bool:
        """Whether a job's draft can be made, and is inside the limits. If not, `run` says why."""
        try:
            return self._draft_outside_limits(job) is None
        except DeviceError:
            raise
        except EdgeplantError:
            return False

    def measure(self, folders: Sequence[Path], seconds: float, check: bool = True) -> list[Profile]:
        """Time bundles on the device, in turns."""
        plan = self.link.device.plan(seconds=seconds, threads=self.recipe.search.threads, check=check)
        profiles = retried(lambda: self.link.measure(folders, plan))
        return [replace(profile, bundle=folder.name) for profile, folder in zip(profiles, folders, strict=True)]

    def describe_training(self, settings: Settings, plan: TrainingPlan) -> str:
        """Such as `resnet18 at 64x64 for 12 epochs, taught by trial 3`."""
        recipe = self.pool.recipe_for(settings)
        width, height = recipe.model.imgsz
        epochs = "1 epoch" if plan.epochs == 1 else f"{plan.epochs} epochs"
        network = f"{Architecture.of(recipe.model)} at {width}x{height}"
        if recipe.train.mode == "logistic":
            return f"a linear head on a frozen {network}"
        if recipe.train.mode == "unchanged":
            return f"nothing: it takes {network} unchanged"
        parts = [f"{network} for {epochs}", *techniques.describe(recipe)]
        if recipe.train.freeze:
            parts.append(f"frozen to stage {recipe.train.freeze}")
        if plan.parent:
            parts.append(f"from trial {plan.parent}")
        if plan.teacher:
            parts.append(f"taught by trial {plan.teacher}")
        return ", ".join(parts)

    def _new_trial(self, number: int, job: Job) -> Trial:
        proposal = job.proposal
        return Trial(number, proposal.iteration, proposal.particle, dict(proposal.settings), "failed", device=self.name)

    def _dropped(self, trial: Trial, draft: Profile) -> Trial:
        trial = replace(trial, state="dropped", profile=draft)
        misses = selection.misses(trial, self.recipe.search.limits)
        return replace(trial, reason="; ".join(miss.what for miss in misses))

    def _existing(self, settings: Settings) -> Training:
        training = self.pool.find(settings)
        assert training is not None
        return training

    def _train(
        self, number: int, settings: Settings, plan: TrainingPlan, future: TrainingFuture
    ) -> tuple[Training, float]:
        """The job's training, and the seconds that it took in the background."""
        if not future.in_background:
            self._build_ahead(settings)
            log.info("Trial %d: training %s.", number, self.describe_training(settings, plan))
        outcome = future.result(self.pool.run_of(number))
        training = self.pool.add(number, settings, plan, outcome)
        if not isinstance(outcome, TrainReport):
            return training, 0.0
        self.notes.lines += outcome.notes  # which the worker has logged
        self.costs.observe(self.pool.recipe_for(settings), self.pool.recipe_of(plan.teacher), outcome)
        return training, outcome.seconds if future.in_background else 0.0

    def _with_training(self, trial: Trial, training: Training) -> Trial:
        """The trial with its weights' own settings, and with their failure if they have one."""
        record = training.record
        settings = trial.settings | {"train.epochs": record.plan.epochs}
        if "train.distill" in settings and not (record.plan.teacher or self.recipe.train.teacher):
            settings["train.distill"] = 0.0  # there was no teacher yet
        trial = replace(trial, settings=settings, trained_in=training.trial)
        if training.trial == trial.number:
            trial = replace(trial, training=record.to_dict())
        if training.failure:
            stopped = record.result is not None and record.result.stopped
            trial = replace(trial, state="stopped" if stopped else "failed", reason=training.failure)
        return trial

    def _draft_outside_limits(self, job: Job) -> Profile | None:
        """The timing of the untrained candidate, if it is too far outside the limits to be trained.

        Weights change neither speed nor size, so an earlier timing of the same graph serves. Without limits, a draft
        is made only where the model has yet to show that it can be exported.
        """
        if job.plan is None or job.plan.further:
            return None
        recipe = candidate_recipe(self.recipe, job.proposal.settings)
        keys = GraphKeys.of(recipe)
        if self.graphs.is_known_to_fail(keys):
            export = recipe.export
            raise EdgeplantError(f"{recipe.model.name} cannot be exported to {export.engine} in {export.precision}.")
        limits = recipe.search.limits
        proven = keys.export in self.graphs.exportable or get_task(str(recipe.task)).is_known_to_export(recipe.model)
        is_limited = (limits.max_latency_ms or limits.max_size_mb) and math.isfinite(job.limit_slack)
        if keys.speed not in self.graphs.timings and (is_limited or not proven):
            self.graphs.exportable.setdefault(keys.export, proven)  # which stays if the draft fails
            (profile,) = self.measure([self._export_draft(job.proposal.settings)], TIMING_S, check=False)
            self.graphs.timings[keys.speed] = Timing(profile, trial=None)
            self.graphs.exportable[keys.export] = True
        timing = self.graphs.timings.get(keys.speed)
        if timing and is_far_outside(timing.profile, limits, job.limit_slack):
            return timing.profile
        return None

    def _export_draft(self, settings: Settings) -> Path:
        folder = self.worker.context.work.draft
        shutil.rmtree(folder, ignore_errors=True)
        timeout_s = self.costs.export_timeout_s(self.pool.recipe_for(settings))
        self.worker.call(ExportDraft(self._for_worker(settings), folder), timeout_s)
        return folder

    def _build_ahead(self, settings: Settings) -> None:
        """While the host trains, the device builds the untrained network, which fills its engine's timing cache.

        Not on this machine, where the training would spoil those timings.
        """
        recipe = candidate_recipe(self.recipe, settings)
        builds = ENGINES[recipe.export.engine].builds_on_device
        if builds and self.link.capabilities.is_remote and GraphKeys.of(recipe).speed not in self.graphs.timings:
            folder = self._export_draft(settings)
            retried(lambda: self.link.build_ahead(folder))

    def _for_worker(self, settings: Settings) -> dict[str, Any]:
        """The settings with this device's own for export, since the worker has the first device's recipe."""
        theirs = self.pool.recipe.flat()
        own = {key: value for key, value in self.recipe.flat().items() if is_export_key(key) and value != theirs[key]}
        return own | settings

    def _export(self, trial: Trial, settings: Settings, training: Training) -> Trial:
        folder = self.worker.context.work.bundle(trial.number)
        shutil.rmtree(folder, ignore_errors=True)  # from before a resume
        recipe = candidate_recipe(self.recipe, settings)
        timeout_s = self.costs.export_timeout_s(self.pool.recipe_for(settings))
        if techniques.retries_export(recipe):
            timeout_s *= _RETRIED_EXPORTS
        transfer = self.worker.call(
            Export(self._for_worker(settings), self.pool.run_of(training.trial), folder), timeout_s
        )
        manifest = read_manifest(folder)
        score = Score.from_dict(manifest.scores["val"])
        timing = self._timing(trial.number, recipe, manifest, folder)
        self.graphs.built.add(GraphKeys.of(recipe).export)
        return replace(
            trial,
            state="complete",
            value=score.metrics[self.recipe.search.metric or score.main_metric],
            score=score,
            gate=manifest.gate,
            profile=replace(timing.profile, bundle=folder.name, size_bytes=manifest.size_bytes(folder)),
            timed_in=None if timing.trial == trial.number else timing.trial,
            parameters=manifest.export_info.parameters,
            transfer=transfer,
        )

    def _timing(self, number: int, recipe: Recipe, manifest: Manifest, folder: Path) -> Timing:
        """A graph is timed once. But what a model finds takes time too, so a finder's weights are each timed."""
        if get_task(str(recipe.task)).latency_depends_on_weights(recipe.model) or manifest.export_info.float_layers:
            return Timing(self.measure([folder], TIMING_S)[0], number)
        key = GraphKeys.of(recipe).speed
        known = self.graphs.timings.get(key)
        if known is None or known.trial is None:  # a draft's answers were not checked on the device
            self.graphs.timings[key] = Timing(self.measure([folder], TIMING_S)[0], number)
        return self.graphs.timings[key]
