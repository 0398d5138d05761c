"""A study's choice in words: what it cost in accuracy, and why each other trial lost."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from edgeplant.store.score import metric_name
from edgeplant.store.search_settings import SearchSettings
from edgeplant.store.summaries import SpeedCost
from edgeplant.store.trial import Trial
from edgeplant.tuning import selection
from edgeplant.tuning.held_out import Gap

_LEAST_SHARE = 1 / 3  # of the gap on val, for the limits or the tolerance to be named as a cause
_LEAST_POINTS = 0.05  # a smaller difference would be printed as none
_WHOLE_POINTS = 5  # from here up, tenths of a point are false precision
_WORSE = {
    "latency": "slower than the winner",
    "p99": "slower than the winner at the 99th percentile",
    "size": "larger than the winner",
    "memory": "needs more memory than the winner",
    "energy": "needs more energy than the winner",
    "parameters": "has more parameters than the winner",
    "score": "less accurate than the winner",
    "transfer": "below the winner on the second dataset",
}


def speed_cost(
    winner: Trial, reference: Trial, trials: Sequence[Trial], settings: SearchSettings, metric: str, on_test: Gap | None
) -> SpeedCost:
    """Say how far the winner is below the reference: on test, or on val if either was not scored there."""
    subject = "Speed" if settings.objective in ("latency", "p99") else "The choice"
    gap = Gap(selection.points_below(winner, reference), None) if on_test is None else on_test
    causes: tuple[str, ...] = ()
    if winner.number == reference.number:
        what = "the model that you gave" if selection.original(trials) else "the most accurate trial"
        sentence = f"{subject} cost nothing: the winner is {what}."
    else:
        causes = _causes(winner, reference, trials, settings)
        score = f"{'val' if on_test is None else 'test'} {metric_name(metric)}"
        sentence = _sentence(subject, causes, gap, score)
    return SpeedCost(
        sentence=sentence,
        points=gap.points,
        split="val" if on_test is None else "test",
        interval=gap.interval,
        causes=causes,
    )


def why_lost(
    trials: Sequence[Trial],
    winner: Trial | None,
    settings: SearchSettings,
    on_disk: Collection[int],
    rejected: Collection[int],
) -> dict[int, str]:
    """Give each trial but the winner the first rule that it fell at. `rejected` failed their final timing."""
    best = selection.best_feasible(trials, settings.limits)
    near = {trial.number: trial for trial in selection.within_tolerance(trials, settings)}
    contenders = {trial.number for trial in selection.contenders(trials, settings)}

    def why(trial: Trial) -> str:
        if trial.state != "complete":
            return f"{trial.state}: {trial.reason}"
        if misses := selection.misses(trial, settings.limits):
            return "; ".join(miss.what for miss in misses)
        if best and trial.number not in near:
            title = _title(best, trials, settings)
            return f"{selection.points_below(trial, best):.1f} points below {title}, trial {best.number}"
        if trial.number not in contenders:
            score = trial.score
            assert score is not None
            lowest = selection.loss_to_keep(list(near.values()), trials)
            return f"val {score.loss_name} too high: {score.loss:.3f} against {lowest:.3f}"
        if trial.number in rejected:
            return "failed its final timing"
        return _against_winner(trial, winner, settings, is_on_disk=trial.number in on_disk)

    return {trial.number: why(trial) for trial in trials if winner is None or trial.number != winner.number}


def _title(best: Trial, trials: Sequence[Trial], settings: SearchSettings) -> str:
    """What to call the trial from which the tolerance counts."""
    if best is selection.original(trials):
        return "the reference"
    if all(selection.points_below(best, trial) <= 0 for trial in trials):
        return "the best"
    return "the best within the limits" if settings.limits.any_set else "the best that passed its gate"


def _against_winner(trial: Trial, winner: Trial | None, settings: SearchSettings, is_on_disk: bool) -> str:
    """Why a trial lost that met every condition."""
    deleted = "its files were deleted to keep within search.max_disk_mb"
    if winner is None:
        return deleted
    if (trial.timed_in or trial.number) == (winner.timed_in or winner.number) and is_on_disk:
        return "the winner's graph, and no better on val"
    more = selection.weighted_cost(trial, settings) - selection.weighted_cost(winner, settings)
    if more <= 0 and not is_on_disk:
        return deleted
    if more == 0:
        return "level with the winner, and no better on val"
    worse = "its weighted sum is above the winner's" if settings.weights else _WORSE[settings.objective]
    return worse if more > 0 else f"{worse}, by the timings that picked the finalists and decided among them"


def _causes(winner: Trial, reference: Trial, trials: Sequence[Trial], settings: SearchSettings) -> tuple[str, ...]:
    """What kept the reference from winning, by the shares of the gap on val that the limits and the tolerance have."""
    tolerance = "weighting of the objectives" if settings.weights else f"{settings.tolerance:g}-point tolerance"
    best = selection.best_feasible(trials, settings.limits)
    assert best is not None
    whole = selection.points_below(winner, reference)
    by_limits = selection.points_below(best, reference)
    if whole <= 0:
        return ()
    causes = []
    if by_limits >= _LEAST_SHARE * whole:
        causes += _binding_limits(reference, best, trials, settings)
    if whole - by_limits >= _LEAST_SHARE * whole:
        causes.append(tolerance)
    return tuple(causes)


def _binding_limits(reference: Trial, best: Trial, trials: Sequence[Trial], settings: SearchSettings) -> list[str]:
    """The limits that the reference breaks; or just one, if lifting it alone would win back most of the gap."""
    judged_reference = next(trial for trial in trials if trial.number == reference.number)
    broken = [miss.limit for miss in selection.misses(judged_reference, settings.limits)]
    gains = dict.fromkeys(broken, 0.0)
    for trial in trials:
        misses = selection.misses(trial, settings.limits)
        if trial.state == "complete" and len(misses) == 1 and misses[0].limit in gains:
            gains[misses[0].limit] = max(gains[misses[0].limit], selection.points_below(best, trial))
    alone = max(broken, key=lambda limit: gains[limit])
    if gains[alone] >= (1 - _LEAST_SHARE) * selection.points_below(best, reference):
        return [alone]
    return broken


def _sentence(subject: str, causes: Sequence[str], gap: Gap, score: str) -> str:
    if gap.points >= _LEAST_POINTS and not causes:
        text = f"The winner equals the reference on val, and is {_points(gap.points)} below it in {score}"
    elif gap.points >= _LEAST_POINTS:
        verb = "costs" if len(causes) == 1 else "cost"
        text = f"The {' and the '.join(causes)} {verb} {_points(gap.points)} of {score}"
    elif gap.points > -_LEAST_POINTS:
        text = f"{subject} cost nothing that shows: the winner has the reference's {score}"
    else:
        text = f"{subject} cost nothing that shows: the winner is {_points(-gap.points)} above the reference in {score}"
    if gap.interval is None:
        return f"{text}."
    low, high = gap.interval
    if low <= 0 <= high and abs(gap.points) >= _LEAST_POINTS:
        text += ", which is within the noise"
    return f"{text} (95% interval of the cost: {low:.1f} to {high:.1f})."


def _points(points: float) -> str:
    number = round(points) if points >= _WHOLE_POINTS else round(points, 1)
    return "1 point" if number == 1 else f"{number:g} points"
