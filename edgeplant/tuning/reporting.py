"""Working out what a study's report needs besides the stored study, and having it written."""

from __future__ import annotations

from dataclasses import replace

from edgeplant.report.study import write_report
from edgeplant.report.study_facts import Niches, StudyFacts, TrialFacts
from edgeplant.search.algorithms import ALGORITHMS
from edgeplant.search.qd import CELL
from edgeplant.store.recipe import Recipe
from edgeplant.store.study import Study
from edgeplant.store.trial import Trial
from edgeplant.tuning import selection
from edgeplant.tuning.model_summary import DESCRIBED_KEYS, describe_model
from edgeplant.tuning.variables import candidate_recipe


def report_on(part: Study, whole: Study, can_deploy: bool) -> None:
    """Write the report of one device's `part`. `can_deploy` says that it is another machine, which takes `deploy`."""
    settings = part.recipe.search
    algorithm = ALGORITHMS[settings.algorithm]
    facts = StudyFacts(
        algorithm=algorithm.title,
        screened=algorithm.screens_with(settings.screen),
        niches=Niches(CELL, selection.elites(part.trials, settings)),
        trials={trial.number: _facts_of(trial, part.recipe) for trial in part.trials},
        deploy_to=settings.devices[0] if can_deploy else None,
    )
    write_report(part, whole, facts)


def _facts_of(trial: Trial, recipe: Recipe) -> TrialFacts:
    if trial.state == "failed":  # perhaps since its settings make no model
        return TrialFacts("", trial.settings, misses=(), breaks_a_limit=False)
    limits = recipe.search.limits
    return TrialFacts(
        model=describe_model(candidate_recipe(recipe, trial.settings)),
        other_settings={key: value for key, value in trial.settings.items() if key not in DESCRIBED_KEYS},
        misses=[miss.what for miss in selection.misses(trial, limits)],
        breaks_a_limit=bool(selection.misses(replace(trial, gate=None), limits)),
    )
