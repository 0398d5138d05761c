"""The task `segment`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from edgeplant.data.class_maps import as_class_maps, class_map, severity_rule
from edgeplant.data.dataset import Dataset, Sample
from edgeplant.metrics.segmentation import score_pixels
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.products import Product, Products
from edgeplant.runtime.results import Result
from edgeplant.runtime.segments import Segments, Severity
from edgeplant.store.adapt_settings import AdaptSettings
from edgeplant.store.model_settings import ModelSettings, TrainSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.score import Score
from edgeplant.tasks.base import Pixels, Task
from edgeplant.tasks.segment import families
from edgeplant.tasks.settings import COMPRESSION, SCALING, TILING, refuse_foreign_keys
from edgeplant.tasks.tiling import check_tiles, default_imgsz, letterboxed

if TYPE_CHECKING:
    from edgeplant.training.adaptation import Unlabelled
    from edgeplant.training.loop import TrainSpec
    from edgeplant.training.network import Network
    from edgeplant.training.step import Loss, Targets

SAME_PIXELS = 0.99  # the share on which two answers must agree to be the same
MUCH_SMALLER = 6  # times, from which resizing is likely to lose small lesions

SMALLEST_LESION = 4  # the side, in input pixels, below which a lesion is lost


class Segment(Task):
    """Gives every pixel a class, and measures the severity from those."""

    name = "segment"
    metrics: tuple[str, ...] = ("lesion_iou", "miou", "dice")
    accepts: tuple[str, ...] = (
        *SCALING,
        *TILING,
        *COMPRESSION,
        "train.freeze",
        "train.crop",
        "severity.",
        "adapt.",
        "external.",
    )

    def produces(self, model: ModelSettings, dataset: Dataset) -> Products:
        return frozenset({Product.CLASS_MAP})

    def defaults(self, recipe: Recipe) -> Mapping[str, Any]:
        return {
            "model.name": "unet-resnet18",
            "model.pretrained": families.find(recipe.model.name).pretrained,
            "model.imgsz": default_imgsz(recipe.model, untiled_wh=(512, 512)),
            "train.epochs": 40,
            "train.patience": 20,
            "train.batch_size": 16,
            "train.imbalance": "oversample",
        }

    def check(self, recipe: Recipe) -> None:
        check_tiles(recipe)
        refuse_foreign_keys(recipe, self, "a segmenter")
        if recipe.train.imbalance == "weights":
            raise EdgeplantError("train.imbalance is oversample or none for the task segment, and not weights.")
        families.check(recipe)

    def is_known_to_export(self, model: ModelSettings) -> bool:
        encoder = families.find(model.name).encoder
        return encoder is None or encoder.startswith("resnet")

    def view(self, dataset: Dataset) -> Dataset:
        return as_class_maps(dataset)

    def preprocess(self, model: ModelSettings) -> Preprocess:
        return letterboxed(model)

    def warnings(self, dataset: Dataset, preprocess: Preprocess) -> list[str]:
        scales = [preprocess.layout(sample.size_wh).windows[0].scale[0] for sample in dataset.split("train")]
        if not scales:
            return []
        times = 1 / np.median(scales)
        if times < MUCH_SMALLER:
            return []
        return [
            f"At {preprocess.size_wh[0]}x{preprocess.size_wh[1]}, a typical photo shrinks {times:.0f} times, and "
            f"lesions under about {SMALLEST_LESION * times:.0f} px are lost. "
            "If they matter, raise --imgsz or use --tile."
        ]

    def network(self, model: ModelSettings, classes: int) -> Network:
        return families.build(model, classes)

    def make_train_spec(
        self,
        dataset: Dataset,
        pixels: Pixels,
        preprocess: Preprocess,
        settings: TrainSettings,
        model: ModelSettings,
    ) -> TrainSpec:
        from edgeplant.tasks.segment.train_spec import make_train_spec

        return make_train_spec(dataset, pixels, preprocess, settings)

    def adaptation_defaults(self, multi_label: bool) -> tuple[Sequence[str], AdaptSettings]:
        return ("bn", "pseudo"), AdaptSettings(method="bn+pseudo", threshold=0.9, epochs=4, lr=0.1)

    def make_adaptation_spec(
        self, source: TrainSpec, network: Network, target: Unlabelled, settings: AdaptSettings, train: TrainSettings
    ) -> AbstractContextManager[TrainSpec]:
        from edgeplant.tasks.segment.adaptation_spec import pseudo_labelled
        from edgeplant.training.adaptation import paired

        return nullcontext(paired(source, lambda: pseudo_labelled(network, target, settings, train)))

    def dummy_loss_and_targets(self, photos: int, size_wh: tuple[int, int]) -> tuple[Loss, Targets]:
        from edgeplant.tasks.segment.train_spec import made_up_targets, pixel_loss

        return pixel_loss, made_up_targets(photos, size_wh)

    def postprocess(self, dataset: Dataset, network: Network) -> Postprocess:
        return Postprocess("pixels", severity=Severity(tuple(range(1, len(dataset.classes)))))

    def postprocess_overrides(self, recipe: Recipe, classes: Sequence[str]) -> Mapping[str, Any]:
        return {"severity": severity_rule(recipe.severity, classes)}

    def score(self, results: Sequence[Result], samples: Sequence[Sample], post: Postprocess) -> Score:
        assert post.severity is not None
        classes = results[0].classes
        found = [_segments(result).class_map for result in results]
        true = [class_map(sample, classes) for sample in samples]
        return score_pixels(found, true, classes, post.severity)

    def truth(self, sample: Sample, like: Result) -> Result:
        true = replace(_segments(like), class_map=class_map(sample, like.classes).resized(sample.size_wh))
        return Result.of_segments(true, (true.areas > 0).astype(float))

    def agree(self, first: Result, second: Result) -> bool:
        ours, theirs = _segments(first), _segments(second)
        counts = ours.class_map.against(theirs.class_map, len(ours.classes))
        return bool(ours.grade == theirs.grade and counts.trace() >= SAME_PIXELS * counts.sum())

    def similarity(self, first: Result, second: Result) -> float:
        """The mean IoU of the classes that either has."""
        counts = _segments(first).class_map.against(_segments(second).class_map, len(first.classes))
        union = counts.sum(axis=0) + counts.sum(axis=1) - counts.diagonal()
        return float((counts.diagonal()[union > 0] / union[union > 0]).mean())


def _segments(result: Result) -> Segments:
    assert result.segments is not None
    return result.segments


SEGMENT = Segment()
