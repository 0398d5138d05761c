"""The task `lesion-vote`, whose finder and classifier are each trained as a task of their own, and scored as one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edgeplant.data.dataset import Dataset, Sample
from edgeplant.metrics.votes import score_votes
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.products import Product, Products
from edgeplant.runtime.results import Result
from edgeplant.runtime.vote import CLASSIFIER, FINDER
from edgeplant.store.model_settings import ModelSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.score import Score
from edgeplant.tasks.base import Task, TwoStageTask
from edgeplant.tasks.lesion_vote import datasets
from edgeplant.tasks.objects import families
from edgeplant.tasks.registry import network_task
from edgeplant.tasks.settings import COMPRESSION, SCALING, TILING, refuse_foreign_keys, refuse_keys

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

# The settings that are the vote's or its classifier's, and so are left out of the finder's recipe.
_OWN_KEYS = ("classifier.", "vote.", "export.classifier_")


class LesionVote(TwoStageTask):
    """Diagnoses a leaf by the commonest disease among its lesions."""

    name = "lesion-vote"
    metrics: tuple[str, ...] = ("accuracy", "macro_f1")
    # All but its own keys are passed on to the finder, whose task may still refuse some.
    accepts: tuple[str, ...] = (
        *_OWN_KEYS,
        *SCALING,
        *TILING,
        "train.freeze",
        "train.crop",
        "severity.grades",
        "export.conf",
    )
    parts: tuple[str, ...] = (FINDER, CLASSIFIER)
    warm_startable = False  # candidates share a part's run whole

    def produces(self, model: ModelSettings, dataset: Dataset) -> Products:
        from_finder = _finder_task(model).produces(model, dataset)
        products = {Product.VOTES, Product.BOXES, *from_finder}
        if Product.CLASS_MAP in from_finder:  # each lesion is a region of the map
            products.add(Product.INSTANCE_MASKS)
        return frozenset(products)

    def latency_depends_on_weights(self, model: ModelSettings) -> bool:
        return True  # the classifier runs once for each lesion

    def defaults(self, recipe: Recipe) -> Mapping[str, Any]:
        defaults = _finder_task(recipe.model).defaults(recipe)
        if defaults.get("model.pretrained", True):
            return defaults
        return {**defaults, "classifier.pretrained": recipe.model.pretrained}  # only the finder has no weights

    def check(self, recipe: Recipe) -> None:
        # These three would be refused as foreign anyway, but have a remedy to name.
        refuse_keys(recipe, ("severity.leaf", "severity.lesions"), "a vote, where --label-map can rename the leaf")
        refuse_keys(recipe, COMPRESSION, "a vote. Compress each model alone, and join them with compose")
        refuse_keys(recipe, ("adapt.",), "a vote. Adapt each model alone, and join them with compose")
        refuse_foreign_keys(recipe, self, "a vote")
        for part in self.recipes(recipe).values():
            network_task(str(part.task)).check(part)

    def is_known_to_export(self, model: ModelSettings) -> bool:
        return _finder_task(model).is_known_to_export(model)

    def view(self, dataset: Dataset) -> Dataset:
        return datasets.as_leaves(dataset)

    def preprocess(self, model: ModelSettings) -> Preprocess:
        return _finder_task(model).preprocess(model)

    def recipes(self, recipe: Recipe) -> dict[str, Recipe]:
        parts = {FINDER: _finder_recipe(recipe), CLASSIFIER: _classifier_recipe(recipe)}
        init = recipe.train.init
        return {
            name: part.changed({"train.init": None if init is None else init / name}) for name, part in parts.items()
        }

    def dataset_of(self, part: str, recipe: Recipe, dataset: Dataset, folder: Path) -> Dataset:
        if dataset.kind == "labels":
            raise EdgeplantError(
                f"{dataset.root} labels whole photos, and a vote learns from lesions that are outlined and named. To "
                "use it, train a finder and a classifier apart, join them with `edgeplant compose`, and run eval."
            )
        if part == CLASSIFIER:
            return datasets.cut(dataset, recipe, folder)
        finder = _finder_task(recipe.model)
        lesions = datasets.for_finder(dataset)
        if finder.produces(recipe.model, lesions) & {Product.INSTANCE_MASKS, Product.CLASS_MAP}:
            _require_outlines(lesions, recipe.model)
        return finder.view(lesions)

    def score(self, results: Sequence[Result], samples: Sequence[Sample], post: Postprocess) -> Score:
        return score_votes(results, [sample.labels[0] for sample in samples])


def _finder_task(model: ModelSettings) -> Task:
    """The task that a finder's name implies."""
    return network_task(families.task_of(model.name) or "segment")


def _finder_recipe(recipe: Recipe) -> Recipe:
    settings = {key: default for key, default in Recipe().flat().items() if key.startswith(_OWN_KEYS)}
    settings["task"] = _finder_task(recipe.model).name
    settings["data.root"] = None
    settings["train.limit"] = None
    return recipe.changed(settings)


def _classifier_recipe(recipe: Recipe) -> Recipe:
    """The classifier's recipe. What its own section leaves open is as the finder's."""
    values = recipe.flat()
    own = recipe.classifier
    export = recipe.export
    engine = export.classifier_engine or export.engine
    precision = export.classifier_precision or export.precision
    settings = {
        **{key: values[key] for key in _SHARED},
        "task": "classify",
        "model.name": own.name,
        "model.stages": own.stages,
        "model.imgsz": values["classifier.imgsz"],
        "model.pretrained": recipe.model.pretrained if own.pretrained is None else own.pretrained,
        "train.epochs": recipe.train.epochs if own.epochs is None else own.epochs,
        "train.lr": own.lr,
        "export.engine": engine,
        "export.precision": precision,
    }
    if engine == export.engine and precision == export.precision:
        settings["export.calibration"] = export.calibration.model_dump()
        settings["export.mixed"] = export.mixed
    return Recipe().changed(settings)


def _require_outlines(lesions: Dataset, model: ModelSettings) -> None:
    for sample in lesions.samples:
        if not all(shape.has_outline for shape in sample.shapes):
            raise EdgeplantError(
                f"{sample.name} marks a lesion or leaf only by a box, from which {model.name} cannot learn an "
                "outline. Draw it, or choose a detector as the finder, such as --model yolo11n."
            )


LESION_VOTE = LesionVote()
