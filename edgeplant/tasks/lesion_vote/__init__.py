"""Diagnosis by lesion vote: a finder and a classifier, each trained as a task of its own, and scored as one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edgeplant.data.dataset import Dataset, Sample
from edgeplant.metrics.votes import score_votes
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.results import Result
from edgeplant.runtime.vote import CLASSIFIER, FINDER
from edgeplant.store.model_settings import ModelSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.score import Score
from edgeplant.tasks import COMPRESSION_KEYS, LABEL_KEYS, VOTE_KEYS, Task, TwoStageTask, network_task, refuse_keys
from edgeplant.tasks.lesion_vote import datasets
from edgeplant.tasks.objects import families

# What the classifier takes over from the finder's settings.
_SHARED = (
    "seed",
    "model.grey_world",
    "model.retinex",
    "model.clahe",
    "train.optimizer",
    "train.patience",
    "train.augment",
    "train.augment_preset",
    "train.augment_strength",
    "train.hsv_jitter",
    "train.gpu",
    "train.amp",
    "train.cache_mb",
    "export.cpu_kind",
)


class LesionVote(TwoStageTask):
    name = "lesion-vote"
    metrics: tuple[str, ...] = ("accuracy", "macro_f1")

    def defaults(self, recipe: Recipe) -> Mapping[str, Any]:
        defaults = _finder_task(recipe.model).defaults(recipe)
        if defaults.get("model.pretrained", True):
            return defaults
        return {**defaults, "classifier.pretrained": recipe.model.pretrained}  # only the finder has no weights

    def check(self, recipe: Recipe) -> None:
        refuse_keys(recipe, ("severity.leaf", "severity.lesions"), "a vote, where --label-map can rename the leaf")
        refuse_keys(recipe, COMPRESSION_KEYS, "a vote. Compress each model alone, and join them with compose")
        refuse_keys(recipe, ("adapt.",), "a vote. Adapt each model alone, and join them with compose")
        refuse_keys(recipe, (*LABEL_KEYS, "external."), "a vote")
        for part in self.recipes(recipe).values():
            network_task(str(part.task)).check(part)

    def is_known_to_export(self, model: ModelSettings) -> bool:
        return _finder_task(model).is_known_to_export(model)

    def view(self, dataset: Dataset) -> Dataset:
        return datasets.as_leaves(dataset)

    def preprocess(self, model: ModelSettings) -> Preprocess:
        return _finder_task(model).preprocess(model)

    def recipes(self, recipe: Recipe) -> dict[str, Recipe]:
        values, own, export = recipe.flat(), recipe.classifier, recipe.export
        alone = {key: value for key, value in Recipe().flat().items() if key.startswith(VOTE_KEYS)}
        finder = {**alone, "task": _finder_task(recipe.model).name, "data.root": None, "train.limit": None}
        classifier = {
            **{key: values[key] for key in _SHARED},
            **{f"model.{key}": values[f"classifier.{key}"] for key in ("name", "stages", "imgsz")},
            "task": "classify",
            "model.pretrained": recipe.model.pretrained if own.pretrained is None else own.pretrained,
            "train.epochs": own.epochs or recipe.train.epochs,
            "train.lr": own.lr,
            "export.engine": export.classifier_engine or export.engine,
            "export.precision": export.classifier_precision or export.precision,
        }
        if (classifier["export.engine"], classifier["export.precision"]) == (export.engine, export.precision):
            classifier["export.calibration"] = export.calibration.model_dump()
            classifier["export.mixed"] = export.mixed
        parts = {FINDER: recipe.changed(finder), CLASSIFIER: Recipe().changed(classifier)}
        init = recipe.train.init
        return {name: part.changed({"train.init": init and init / name}) for name, part in parts.items()}

    def dataset_of(self, part: str, recipe: Recipe, dataset: Dataset, folder: Path) -> Dataset:
        if dataset.kind == "labels":
            raise EdgeplantError(
                f"{dataset.root} labels whole photos, and a vote learns from lesions that are outlined and named. To "
                "use it, train a finder and a classifier apart, join them with `edgeplant compose`, and run eval."
            )
        if part == CLASSIFIER:
            return datasets.cut(dataset, recipe, folder)
        finder, lesions = _finder_task(recipe.model), datasets.for_finder(dataset)
        boxed = (sample for sample in lesions.samples if not all(shape.has_outline for shape in sample.shapes))
        if finder.name != "detect" and (sample := next(boxed, None)):
            raise EdgeplantError(
                f"{sample.name} marks a lesion or leaf only by a box, from which {recipe.model.name} cannot learn an "
                "outline. Draw it, or choose a detector as the finder, such as --model yolo11n."
            )
        return finder.view(lesions)

    def score(self, results: Sequence[Result], samples: Sequence[Sample], post: Postprocess) -> Score:
        return score_votes(results, [sample.labels[0] for sample in samples])


def _finder_task(model: ModelSettings) -> Task:
    """The task that a finder's name implies."""
    return network_task(families.task_of(model.name) or "segment")


TASK = LesionVote()
