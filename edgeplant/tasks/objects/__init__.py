"""Finding objects: as boxes (`detect`), or as boxes with a mask each (`instances`)."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from edgeplant.data.dataset import Dataset, Sample
from edgeplant.data.objects import as_objects, object_mask
from edgeplant.data.subsets import objects_in_windows
from edgeplant.metrics.detection import best_confidence, judge, score_objects
from edgeplant.metrics.matching import FALSE, found_objects, match, same_objects, shared_objects, true_objects
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.results import Boxes, Result
from edgeplant.store.adapt_settings import AdaptSettings
from edgeplant.store.model_settings import ModelSettings, TrainSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.score import Score
from edgeplant.tasks import (
    COMPRESSION_KEYS,
    LABEL_KEYS,
    SEGMENT_KEYS,
    VOTE_KEYS,
    Pixels,
    Task,
    check_tiles,
    letterboxed,
    refuse_keys,
)
from edgeplant.tasks.objects import families

if TYPE_CHECKING:
    from edgeplant.tasks.objects.finder import Finder
    from edgeplant.training.adaptation import Unlabelled
    from edgeplant.training.loop import TrainSpec
    from edgeplant.training.network import Network
    from edgeplant.training.step import Loss, Targets

TINY_PIXELS, MANY_TINY = 8, 0.1  # the finest grid has cells of 8 pixels; warn from this share of labels below that


@dataclass
class FindObjects(Task):
    name: str
    outlined: bool
    default_model: str
    metrics: tuple[str, ...] = ("map50", "map50_95", "f1")

    def defaults(self, recipe: Recipe) -> Mapping[str, Any]:
        size_wh = [min(4096, 32 * math.ceil(side / 32)) for side in recipe.model.tile or (640, 640)]
        schedule = {"train.epochs": 100, "train.patience": 30, "train.batch_size": 16, "train.imbalance": "none"}
        return {"model.name": self.default_model, "model.imgsz": size_wh, **schedule}

    def check(self, recipe: Recipe) -> None:
        check_tiles(recipe)
        refuse_keys(recipe, (*COMPRESSION_KEYS, *LABEL_KEYS, *SEGMENT_KEYS, *VOTE_KEYS), f"the task {self.name}")
        if recipe.train.imbalance == "weights":
            raise EdgeplantError(f"train.imbalance is none or oversample for the task {self.name}, and not weights.")
        families.check(recipe, self.outlined)

    def is_known_to_export(self, model: ModelSettings) -> bool:
        return families.find(model.name, self.outlined)[2] is None  # timm has more backbones than tests can try

    def view(self, dataset: Dataset) -> Dataset:
        return as_objects(dataset, self.outlined)

    def preprocess(self, model: ModelSettings) -> Preprocess:
        return letterboxed(model)

    def warnings(self, dataset: Dataset, preprocess: Preprocess) -> list[str]:
        shrunk = total = 0
        for sample in dataset.split("train"):
            xyxy = np.array([shape.xyxy for shape in sample.shapes]).reshape(-1, 4)
            sides = (xyxy[:, 2:] - xyxy[:, :2]).min(axis=1)
            scale = preprocess.layout(sample.size_wh).windows[0].scale[0]
            shrunk, total = shrunk + ((sides >= TINY_PIXELS) & (sides * scale < TINY_PIXELS)).sum(), total + len(sides)
        if shrunk <= MANY_TINY * total:
            return []
        remedy = "choose a smaller --tile" if preprocess.tile_wh else "cut the photos into tiles with --tile"
        return [
            f"At {preprocess.size_wh[0]}x{preprocess.size_wh[1]}, resizing shrinks {shrunk:,} of {total:,} train "
            f"labels below {TINY_PIXELS} px, where they are hard to find. Raise --imgsz, or {remedy}."
        ]

    def network(self, model: ModelSettings, classes: int) -> Network:
        return families.build(model, classes, self.outlined)

    def make_train_spec(
        self, dataset: Dataset, pixels: Pixels, preprocess: Preprocess, settings: TrainSettings
    ) -> TrainSpec:
        from edgeplant.tasks.objects.train_spec import make_train_spec

        return make_train_spec(dataset, pixels, preprocess, settings, self.outlined)

    def adaptation_defaults(self, multi_label: bool) -> tuple[Sequence[str], AdaptSettings]:
        return ("bn", "pseudo"), AdaptSettings(method="bn+pseudo", threshold=0.5, epochs=4, lr=0.1)

    def make_adaptation_spec(
        self, source: TrainSpec, network: Network, target: Unlabelled, settings: AdaptSettings, train: TrainSettings
    ) -> AbstractContextManager[TrainSpec]:
        from edgeplant.tasks.objects.adaptation_spec import self_taught
        from edgeplant.training.adaptation import paired

        return nullcontext(paired(source, lambda: self_taught(network, target, settings, train, self.outlined)))

    def inputs_in_epoch(self, dataset: Dataset, preprocess: Preprocess) -> float:
        """Of tiles, training takes those that show an object or a part of one, and a few more."""
        objects = np.concatenate([objects_in_windows(sample, preprocess) for sample in dataset.split("train")])
        return min(len(objects), 1.5 * np.count_nonzero(objects)) if preprocess.tile_wh else len(objects)

    def dummy_loss_and_targets(self, photos: int, size_wh: tuple[int, int]) -> tuple[Loss, Targets]:
        from edgeplant.tasks.objects.train_spec import made_up_targets, own_loss

        return own_loss, made_up_targets(photos, size_wh, self.outlined)

    def postprocess(self, dataset: Dataset, network: Network) -> Postprocess:
        return cast("Finder", network).postprocess

    def tune_thresholds(self, post: Postprocess, results: Sequence[Result], samples: Sequence[Sample]) -> Postprocess:
        assert post.confidence is not None
        return replace(post, confidence=best_confidence(judge(results, samples), post.confidence))

    def score(self, results: Sequence[Result], samples: Sequence[Sample], post: Postprocess) -> Score:
        assert post.confidence is not None
        return score_objects(self.name, judge(results, samples), results[0].classes, post.confidence)

    def apply_thresholds(self, result: Result, post: Postprocess) -> Result:
        return result.above(post.confidence)

    def truth(self, sample: Sample, like: Result) -> Result:
        shapes, classes = sample.shapes, like.classes
        xyxy = np.array([shape.xyxy for shape in shapes]).reshape(-1, 4)
        class_id = np.array([classes.index(shape.label) for shape in shapes], int)
        masks = tuple(object_mask(shape, sample.size_wh) for shape in shapes) if self.outlined else None
        return Result.of_boxes(Boxes(xyxy, np.ones(len(shapes)), class_id, masks), classes)

    def agree(self, first: Result, second: Result) -> bool:
        assert first.boxes is not None and second.boxes is not None
        return same_objects(first.boxes, second.boxes)

    def similarity(self, first: Result, second: Result) -> float:
        assert first.boxes is not None and second.boxes is not None
        return shared_objects(first.boxes, second.boxes)

    def mistake(self, answer: Result, sample: Sample) -> tuple[str, float] | None:
        boxes = answer.boxes
        assert boxes is not None
        truth = true_objects(sample, answer.classes, self.outlined)
        false = np.flatnonzero(match(found_objects(boxes, sample.size_wh), truth)[:, 0] == FALSE)
        return (answer.classes[boxes.class_id[false[0]]], float(boxes.confidence[false[0]])) if len(false) else None


DETECT = FindObjects("detect", outlined=False, default_model="yolo11n")
INSTANCES = FindObjects("instances", outlined=True, default_model="yolo11n-seg")
