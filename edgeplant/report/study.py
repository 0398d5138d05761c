"""A study's report.html."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from edgeplant.data.names import dataset_name
from edgeplant.report.pages import PagePicture, write_page
from edgeplant.report.paths import paths_in, recipe_without_paths, without_paths
from edgeplant.report.plain_words import describe_settings, plain_words
from edgeplant.report.plots import score_picture
from edgeplant.report.study_facts import StudyFacts
from edgeplant.report.trial_plots import heat_map, score_against_cost
from edgeplant.report.winner_commands import shell_path, uses_of_winner
from edgeplant.runtime.engines import engine_spec
from edgeplant.runtime.products import Product
from edgeplant.runtime.progress import clock
from edgeplant.store import study as studies
from edgeplant.store.run import CURVES
from edgeplant.store.score import Score, metric_name
from edgeplant.store.search_settings import SCORES
from edgeplant.store.study import Study

_WINNER_IS = {  # by objective
    "latency": "fastest",
    "p99": "fastest at the 99th percentile",
    "energy": "most frugal",
    "size": "smallest",
    "memory": "lightest on memory",
    "parameters": "smallest by parameters",
    "transfer": "best on the second dataset",
    "score": "most accurate",
}


def write_report(study: Study, whole: Study, facts: StudyFacts) -> None:
    """Write the page of one device's part of the study `whole`."""
    winner = study.trial(study.winner) if study.winner else None
    split = "test" if study.test else "val"
    score = study.test
    if score is None and winner:
        score = winner.score
    profile = winner.latest_profile if winner else next((t.profile for t in study.trials if t.profile), None)
    objective = study.recipe.search.objective
    known_paths = [whole.folder.absolute(), *paths_in(whole.recipe), Path.home()]
    write_page(
        study.folder / studies.REPORT,
        "study.html",
        study=study,
        whole=whole,
        facts=facts,
        dataset=dataset_name(study.recipe.data.root) if study.recipe.data.root else "",
        winner=winner,
        score=score,
        split=split,
        profile=profile,
        engine=engine_spec(profile.engine).title if profile else None,
        duration=clock(study.seconds),
        uses=uses_of_winner(study.folder, whole.folder, profile, facts.deploy_to) if winner and profile else [],
        winner_recipe=shell_path(study.folder / studies.WINNER_RECIPE, whole.folder),
        search_recipe=shell_path(whole.folder / studies.RECIPE, whole.folder),
        recipe_text=recipe_without_paths(whole.recipe),
        cheapest_is=_WINNER_IS["latency" if objective in SCORES else objective],
        best_is=_WINNER_IS[objective],
        to_devices=studies.DEVICES if study.folder == whole.folder else "..",
        without_paths=lambda text: without_paths(text, known_paths),
        plain=lambda text: plain_words(without_paths(text, known_paths)),
        describe_settings=describe_settings,
        metric_name=metric_name,
        Product=Product,
        **_pictures(study, facts, score, split),
    )


def _pictures(study: Study, facts: StudyFacts, score: Score | None, split: str) -> dict[str, Any]:
    """The page's pictures. Those that the study has no figures or files for are None."""
    costs = study.recipe.search.axes[1:] or ("latency",)
    plots = {cost: score_against_cost(study, facts.trials, cost) for cost in costs}
    curves = study.folder / studies.RUN / CURVES  # which a model that was taken unchanged does not have
    mistakes = study.folder / studies.MISTAKES
    return {
        "plots": {cost: PagePicture(png) for cost, png in plots.items() if png},
        "heat_map": PagePicture(heat_map(study, facts.niches)) if facts.niches.elites else None,
        "answers": PagePicture(score_picture(score, f"{split.title()}, {score.images} photos")) if score else None,
        "curves": PagePicture(curves.read_bytes()) if curves.exists() else None,
        "mistakes": PagePicture(mistakes.read_bytes()) if mistakes.exists() else None,
    }
