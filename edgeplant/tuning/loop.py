"""The search's main loop: ask the scheduler for a job, run it, log its trial, and tell the scheduler."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from edgeplant.runtime.progress import clock
from edgeplant.store.study import LOG, append_trial, read_trials
from edgeplant.store.trial import Trial
from edgeplant.tuning import retention, selection
from edgeplant.tuning.executors import Executor, TrainingFuture
from edgeplant.tuning.executors.client import WorkerContext
from edgeplant.tuning.job import Job
from edgeplant.tuning.scheduling.scheduler import Scheduler
from edgeplant.tuning.state import ResumeState, TrialPosition
from edgeplant.tuning.status import running_status
from edgeplant.tuning.trial_runner import TrialRunner
from edgeplant.tuning.weights_pool import WeightsPool
from edgeplant.tuning.winner import finishing_s

log = logging.getLogger("edgeplant")

MOST_STOPS = 3  # or a model that brings the device down would hold up the search for good


class SearchLoop:
    """Runs trials until the scheduler has no job left. It takes up any that the folder's log already has."""

    def __init__(
        self,
        folder: Path,
        scheduler: Scheduler,
        runners: Sequence[TrialRunner],
        pool: WeightsPool,
        context: WorkerContext,
        state: ResumeState,
        decode_s: float,
    ) -> None:
        """`decode_s` is the time to decode one photo."""
        self.scheduler = scheduler
        self.runners = runners
        self.pool = pool
        self.trials: list[Trial] = []
        self.went_into_overtime = False  # to finish a trial, for want of any result
        self._folder = folder
        self._context = context
        self._budget = context.budget
        self._state = state
        self._decode_s = decode_s
        self._in_flight: list[tuple[Job, TrainingFuture]] = []
        self._set_reserve()
        self._interrupted_job = self._replay_log()
        self._budget.lacks_result = scheduler.lacks_result()

    def run(self, executor: Executor, local: Executor) -> None:
        """`executor` trains. `local`, which may be the same, resumes a training whose checkpoint is on this machine."""
        job = self._interrupted_job
        if job and (self._budget.left_s > 0 or self._budget.lacks_result):
            self._run_now(job, local, stops=self._state.stops + 1)
        while self._step(executor, local):
            pass

    def show(self, activity: str) -> None:
        """Tell each device that has a screen how the search stands."""
        for device, runner in enumerate(self.runners):
            if runner.link.capabilities.shows_searches:
                runner.link.show_search(running_status(self.scheduler.trials_of(device), activity, runner))

    def _step(self, executor: Executor, local: Executor) -> bool:
        """Do the next thing. Returns False when there is none."""
        ready = next((each for each in self._in_flight if each[1].ready()), None)
        urgent = self.scheduler.urgent_job() if executor.in_background else None
        if urgent:
            self._run_now(urgent, local)
        elif ready:
            self._in_flight.remove(ready)
            self._run_trial(*ready)
        elif job := self._next_job(executor):
            self._start(job, executor, local)
        elif self._in_flight:
            executor.wait()
        elif job := self.scheduler.last_resort():
            log.info("No trial has given a model yet, so a cheap candidate is tried, whatever the budget.")
            self._run_now(job, local)
        else:
            return False
        return True

    def _next_job(self, executor: Executor) -> Job | None:
        if executor.in_background:
            return self.scheduler.next_job_beside_cluster(worker_is_idle=executor.has_room())
        return self.scheduler.next_job()

    def _start(self, job: Job, executor: Executor, local: Executor) -> None:
        runner = self.runners[job.device]
        if job.plan is None or (executor.in_background and not runner.is_worth_training(job)):
            self._run_now(job, local)
            return
        if executor.in_background:
            log.info("On the cluster: training %s.", runner.describe_training(job.proposal.settings, job.plan))
        self._in_flight.append((job, executor.submit(self.scheduler.order_for(job))))
        self.scheduler.submitted(job)

    def _run_now(self, job: Job, local: Executor, stops: int = 0) -> None:
        future = local.submit(self.scheduler.order_for(job)) if job.plan else None
        self._run_trial(job, future, stops)

    def _run_trial(self, job: Job, future: TrainingFuture | None, stops: int = 0) -> None:
        """`stops` is how often the search has died in this trial before."""
        number = len(self.trials) + 1
        runner = self.runners[job.device]
        self._note_under_way(job, stops)
        if job.plan:
            self.show(f"Trial {number}: training {runner.describe_training(job.proposal.settings, job.plan)}.")
        else:
            self.show(f"Trial {number}: exporting an earlier trial's weights in another way.")
        if stops < MOST_STOPS:
            trial = runner.run(number, job, future)
        else:
            trial = runner.skip(number, job, f"the search stopped in it {stops} times, so it is passed over")
        append_trial(self._folder, trial)
        self._take(job, trial)
        if self._budget.lacks_result and self._budget.left_s < 0:
            self.went_into_overtime = True
        self._budget.lacks_result = self.scheduler.lacks_result()
        self._state.save(self._folder, self._budget.elapsed_s)
        self._delete_artifacts()
        log.info("%s %s left.", _describe(trial, runner), clock(self._budget.seconds - self._budget.elapsed_s))

    def _note_under_way(self, job: Job, stops: int) -> None:
        proposal = job.proposal
        position = TrialPosition(proposal.particle, proposal.iteration, proposal.position.tolist(), job.device)
        self._state.positions[len(self.trials) :] = [position]
        self._state.plan = job.plan
        self._state.stops = stops
        self._state.save(self._folder, self._budget.elapsed_s)

    def _take(self, job: Job, trial: Trial) -> None:
        self.trials.append(trial)
        self.scheduler.tell(job, trial)
        self._set_reserve()

    def _replay_log(self) -> Job | None:
        """Take up the logged trials. Returns the job that was under way when the search ended, if any."""
        logged = read_trials(self._folder) if (self._folder / LOG).exists() else []
        for trial, position in zip(logged, self._state.positions[: len(logged)], strict=True):
            job = self.scheduler.recall(position)
            self.runners[job.device].recall(trial, job.proposal.settings)
            self._take(job, trial)
            record = trial.training_record
            if trial.ran_out_of_time and not (record and record.plan.further):
                self.scheduler.allow_again(job)
        if len(self._state.positions) == len(logged):
            return None
        return self.scheduler.recall(self._state.positions[-1], self._state.plan)

    def _set_reserve(self) -> None:
        """Keep back the time that finishing takes, with each device's present winner and reference."""
        reserve_s = 0.0
        for device, runner in enumerate(self.runners):
            trials = self.scheduler.trials_of(device)
            reserve_s += finishing_s(runner.recipe, self._context.dataset, trials, self._decode_s)
        self._budget.reserve_s = reserve_s

    def _delete_artifacts(self) -> None:
        devices = [
            retention.DeviceTrials(self.scheduler.trials_of(device), runner.recipe.search)
            for device, runner in enumerate(self.runners)
        ]
        retention.delete_artifacts(
            self._context.work,
            self.pool,
            devices,
            pinned=self.scheduler.pinned_runs(),
            likely_parents=self.scheduler.likely_parents(),
        )


def _describe(trial: Trial, runner: TrialRunner) -> str:
    """A trial's line on the terminal."""
    title = f"Trial {trial.number} on {trial.device}" if trial.device else f"Trial {trial.number}"
    if trial.score is None:
        return f"{title}: {trial.state}: {str(trial.reason).rstrip('.')}."
    export = runner.recipe.changed(trial.settings).export
    parts = []
    if trial.trained_in != trial.number:
        parts.append(f"weights of trial {trial.trained_in}")
    parts += [f"{export.engine} {export.precision}", f"val {trial.value:.1%}"]
    if trial.transfer is not None:
        parts.append(f"transfer {trial.transfer:.1%}")
    parts += [
        f"{trial.score.loss_name} {trial.score.loss:.3f}",
        f"{trial.latency_ms:.3g} ms",
        f"{trial.size_mb:.3g} MB",
    ]
    if trial.energy_mj is not None:
        parts.append(f"{trial.energy_mj:.3g} mJ")
    misses = [miss.what for miss in selection.misses(trial, runner.recipe.search.limits)]
    return f"{title}: {'; '.join([', '.join(parts), *misses])}."
