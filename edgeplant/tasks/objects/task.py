"""The tasks `detect` and `instances`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from edgeplant.data.class_maps import leaf_severity_rule
from edgeplant.data.dataset import Dataset, Sample
from edgeplant.data.objects import as_objects, object_mask
from edgeplant.data.subsets import objects_in_windows
from edgeplant.metrics.detection import best_confidence, judge, score_objects
from edgeplant.metrics.matching import FALSE, outcome_of, same_objects, shared_objects
from edgeplant.metrics.segmentation import with_severity_error
from edgeplant.metrics.suppression import best_suppression
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.products import Product, Products
from edgeplant.runtime.results import Boxes, Result
from edgeplant.store.adapt_settings import AdaptSettings
from edgeplant.store.model_settings import ModelSettings, TrainSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.score import Score
from edgeplant.tasks.base import Pixels, Task
from edgeplant.tasks.objects import families
from edgeplant.tasks.settings import COMPRESSION, SCALING, TILING, foreign_keys, refuse_foreign_keys, refuse_keys
from edgeplant.tasks.tiling import check_tiles, default_imgsz, letterboxed

if TYPE_CHECKING:
    from edgeplant.tasks.objects.finder import Finder
    from edgeplant.training.adaptation import Unlabelled
    from edgeplant.training.loop import TrainSpec
    from edgeplant.training.network import Network
    from edgeplant.training.step import Loss, Targets

TINY_PIXELS = 8  # the side of a cell of the finest grid
MANY_TINY = 0.1  # the share of labels that resizing may shrink below that without a warning
TILES_PER_OCCUPIED_TILE = 1.5  # about how many tiles an epoch draws, for each that shows an object
_TRAINING = ("train.freeze", "train.crop_teacher", "train.mosaic", "train.passes")
_COMPRESSION = tuple(key for key in COMPRESSION if key != "train.temperature")  # a detector's scores are not softened
_DECODING = ("export.conf", "export.iou", "export.nms_across_classes")
_ACCEPTED = (*SCALING, *TILING, *_TRAINING, *_COMPRESSION, *_DECODING, "adapt.", "external.")


@dataclass
class FindObjects(Task):
    """Finds objects as boxes, and if it is `outlined`, gives each a mask."""

    name: str
    outlined: bool
    default_model: str
    metrics: tuple[str, ...] = ("map50", "map50_95", "f1")
    accepts: tuple[str, ...] = _ACCEPTED
    taught_on_own_input: bool = True
    searched_by_descent: bool = True

    def produces(self, model: ModelSettings, dataset: Dataset) -> Products:
        if self.outlined:
            return frozenset({Product.BOXES, Product.INSTANCE_MASKS})
        return frozenset({Product.BOXES})

    def latency_depends_on_weights(self, model: ModelSettings) -> bool:
        return True

    def defaults(self, recipe: Recipe) -> Mapping[str, Any]:
        return {
            "model.name": self.default_model,
            "model.imgsz": default_imgsz(recipe.model, untiled_wh=(640, 640)),
            "train.epochs": 100,
            "train.patience": 30,
            "train.batch_size": 16,
            "train.imbalance": "none",
        }

    def check(self, recipe: Recipe) -> None:
        check_tiles(recipe)
        refuse_foreign_keys(recipe, self, f"the task {self.name}")
        if recipe.train.imbalance == "weights":
            raise EdgeplantError(f"train.imbalance is none or oversample for the task {self.name}, and not weights.")
        families.check(recipe, self.outlined)

    def is_known_to_export(self, model: ModelSettings) -> bool:
        # timm has more backbones than tests can try.
        return families.find(model.name, self.outlined).backbone is None

    def learns_in_few_epochs(self, model: ModelSettings) -> bool:
        return model.pretrained and families.find(model.name, self.outlined).family.has_class_head

    def view(self, dataset: Dataset) -> Dataset:
        return as_objects(dataset, self.outlined, whole_leaves=self.outlined and not dataset.has_first_rules)

    def preprocess(self, model: ModelSettings) -> Preprocess:
        return letterboxed(model)

    def warnings(self, dataset: Dataset, preprocess: Preprocess) -> list[str]:
        shrunk = 0
        total = 0
        for sample in dataset.split("train"):
            xyxy = np.array([shape.xyxy for shape in sample.shapes]).reshape(-1, 4)
            sides = (xyxy[:, 2:] - xyxy[:, :2]).min(axis=1)
            scale = preprocess.layout(sample.size_wh).windows[0].scale[0]
            shrunk += int(((sides >= TINY_PIXELS) & (sides * scale < TINY_PIXELS)).sum())
            total += len(sides)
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
        self,
        dataset: Dataset,
        pixels: Pixels,
        preprocess: Preprocess,
        settings: TrainSettings,
        model: ModelSettings,
    ) -> TrainSpec:
        from edgeplant.tasks.objects.train_spec import make_train_spec

        taught = None
        if settings.crop_teacher:
            from edgeplant.tasks.objects.crop_teacher import crop_logits
            from edgeplant.training.hardware import choose_hardware

            hardware = choose_hardware(settings)
            taught = crop_logits(dataset.split("train"), dataset.classes, settings.crop_teacher, hardware)
        return make_train_spec(dataset, pixels, preprocess, settings, self.outlined, taught)

    def adaptation_defaults(self, multi_label: bool) -> tuple[Sequence[str], AdaptSettings]:
        return ("bn", "pseudo"), AdaptSettings(method="bn+pseudo", threshold=0.5, epochs=4, lr=0.1)

    def make_adaptation_spec(
        self, source: TrainSpec, network: Network, target: Unlabelled, settings: AdaptSettings, train: TrainSettings
    ) -> AbstractContextManager[TrainSpec]:
        from edgeplant.tasks.objects.adaptation_spec import pseudo_labelled
        from edgeplant.training.adaptation import paired

        return nullcontext(paired(source, lambda: pseudo_labelled(network, target, settings, train, self.outlined)))

    def inputs_in_epoch(self, dataset: Dataset, preprocess: Preprocess) -> float:
        objects = np.concatenate([objects_in_windows(sample, preprocess) for sample in dataset.split("train")])
        if not preprocess.tile_wh:
            return len(objects)
        # Of tiles, training takes those that show an object or a part of one, and a few more.
        return min(len(objects), TILES_PER_OCCUPIED_TILE * np.count_nonzero(objects))

    def dummy_loss_and_targets(self, photos: int, size_wh: tuple[int, int]) -> tuple[Loss, Targets]:
        from edgeplant.tasks.objects.train_spec import made_up_targets, own_loss

        return own_loss, made_up_targets(photos, size_wh, self.outlined)

    def postprocess(self, dataset: Dataset, network: Network) -> Postprocess:
        return cast("Finder", network).postprocess

    def postprocess_overrides(self, recipe: Recipe, classes: Sequence[str]) -> Mapping[str, Any]:
        given = {"nms_iou": recipe.export.iou, "nms_across_classes": recipe.export.nms_across_classes}
        overrides: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        if self.outlined and (rule := leaf_severity_rule(recipe.severity, classes)):
            overrides["severity"] = rule
        return overrides

    def tune_suppression(self, post: Postprocess, results: Sequence[Result], samples: Sequence[Sample]) -> Postprocess:
        return best_suppression(post, results, samples)

    def tune_thresholds(self, post: Postprocess, results: Sequence[Result], samples: Sequence[Sample]) -> Postprocess:
        assert post.confidence is not None
        return replace(post, confidence=best_confidence(judge(results, samples), post.confidence))

    def score(self, results: Sequence[Result], samples: Sequence[Sample], post: Postprocess) -> Score:
        assert post.confidence is not None
        score = score_objects(self.name, judge(results, samples), results[0].classes, post.confidence)
        if post.severity is None:
            return score
        true = [self.truth(sample, result).severity for sample, result in zip(samples, results, strict=True)]
        return with_severity_error(score, true, [result.above(post.confidence).severity for result in results])

    def apply_thresholds(self, result: Result, post: Postprocess) -> Result:
        return result.above(post.confidence)

    def truth(self, sample: Sample, like: Result) -> Result:
        shapes = sample.shapes
        classes = like.classes
        xyxy = np.array([shape.xyxy for shape in shapes]).reshape(-1, 4)
        class_id = np.array([classes.index(shape.label) for shape in shapes], int)
        masks = tuple(object_mask(shape, sample.size_wh) for shape in shapes) if self.outlined else None
        return Result.of_boxes(
            Boxes(xyxy, np.ones(len(shapes)), class_id, masks), classes, severity_rule=like.severity_rule
        )

    def agree(self, first: Result, second: Result) -> bool:
        assert first.boxes is not None and second.boxes is not None
        return same_objects(first.boxes, second.boxes)

    def similarity(self, first: Result, second: Result) -> float:
        assert first.boxes is not None and second.boxes is not None
        return shared_objects(first.boxes, second.boxes)

    def mistake(self, answer: Result, sample: Sample) -> tuple[str, float] | None:
        boxes = answer.boxes
        assert boxes is not None
        false = np.flatnonzero(outcome_of(answer, sample).matches == FALSE)
        if not len(false):
            return None
        surest = false[0]
        return answer.classes[boxes.class_id[surest]], float(boxes.confidence[surest])

    def missed(self, answer: Result, sample: Sample) -> int:
        return len(outcome_of(answer, sample).missed)


DETECT = FindObjects("detect", outlined=False, default_model="yolo11n")
INSTANCES = FindObjects("instances", outlined=True, default_model="yolo11n-seg", accepts=(*_ACCEPTED, "severity."))


def check_checkpoint_settings(recipe: Recipe, task: Task = DETECT) -> None:
    """Refuse the settings that do not apply to the export of a checkpoint that Ultralytics trained."""
    check_tiles(recipe)
    # Compression is part of training, and the recipe's training settings are not read here.
    foreign = [key for key in foreign_keys(task) if not key.startswith(COMPRESSION)]
    refuse_keys(recipe, [*foreign, "adapt.", "external.val"], "a checkpoint")
