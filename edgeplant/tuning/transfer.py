"""The objective `transfer`: a bundle's score on the val split of a second dataset."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgeplant.data.load import load_dataset
from edgeplant.data.model_classes import in_model_classes
from edgeplant.pipeline.eval_model import open_bundle
from edgeplant.pipeline.evaluator import score_split
from edgeplant.pipeline.external import settings_of
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.recipe import Recipe
from edgeplant.tasks import BaseTask


class Transfer:
    """The second dataset's val split, and a bundle's score on it."""

    def __init__(self, recipe: Recipe, task: BaseTask, classes: Sequence[str]) -> None:
        """Refuses a dataset that could not be scored."""
        self._metric = recipe.search.metric
        whole = load_dataset(settings_of(str(recipe.search.transfer), recipe.external, classes))
        self.dataset = replace(whole, samples=whole.split("val"))
        remedy = "--external-label-map"
        if not self.dataset.samples or not in_model_classes(task.view(self.dataset), classes, remedy).samples:
            raise EdgeplantError(f"{whole.root} has no val photo to score transfer on. A search never chooses by test.")

    def score(self, bundle: Path) -> float:
        score = score_split(open_bundle(bundle), self.dataset, "val").score
        return score.metrics[self._metric or score.main_metric]
