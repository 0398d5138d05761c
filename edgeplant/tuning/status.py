"""A search's progress, as a device shows it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from edgeplant.devices.search_status import SearchStatus, TrialRow
from edgeplant.store.score import metric_name
from edgeplant.store.study import Outcome
from edgeplant.store.trial import Trial
from edgeplant.tuning import selection
from edgeplant.tuning.finalize import study_metric
from edgeplant.tuning.model_summary import describe_model
from edgeplant.tuning.trial_runner import TrialRunner
from edgeplant.tuning.variables import candidate_recipe

MOST_ROWS = 20


def running_status(trials: Sequence[Trial], activity: str, runner: TrialRunner) -> SearchStatus:
    """The status of one device's trials, led by the one that would be timed again first."""
    context = runner.worker.context
    contenders = selection.contenders(trials, runner.recipe.search)
    return SearchStatus(
        budget_s=context.budget.seconds,
        elapsed_s=context.budget.elapsed_s,
        activity=activity,
        metric=metric_name(study_metric(runner.recipe, context.dataset)),
        count=len(trials),
        latest=tuple(_row(trial, runner) for trial in reversed(trials[-MOST_ROWS:])),
        leader=_row(contenders[0], runner) if contenders else None,
    )


def final_status(trials: Sequence[Trial], outcome: Outcome, runner: TrialRunner) -> SearchStatus:
    """The status once the study is written, led by its winner."""
    winner = next((_row(trial, runner) for trial in trials if trial.number == outcome.winner), None)
    activity = f"Trial {outcome.winner} has won." if winner else "No trial has won. The report says why."
    return replace(running_status(trials, activity, runner), leader=winner, finished=True)


def _row(trial: Trial, runner: TrialRunner) -> TrialRow:
    if trial.state == "failed":
        model, problem = str(trial.settings.get("model.name", runner.recipe.model.name)), "It failed."
    else:
        model = describe_model(candidate_recipe(runner.recipe, trial.settings))
        misses = selection.misses(trial, runner.recipe.search.limits) if trial.score else []
        problem = trial.reason or "; ".join(miss.what for miss in misses)
    return TrialRow(
        number=trial.number,
        model=model,
        score=trial.value,
        latency_ms=trial.latency_ms,
        size_mb=trial.size_mb,
        problem=problem or None,
    )
