"""`Score` is how well a model did on a set of photos, as runs, bundles and studies keep it."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from enum import Enum
from typing import Any

from edgeplant.runtime.products import Product

Interval = tuple[float, float]  # 95%
_METRIC_NAMES = {
    "map": "mAP",
    "map50": "mAP50",
    "map50_95": "mAP50-95",
    "box_map50": "box mAP50",
    "box_map50_95": "box mAP50-95",
    "small_recall": "small-object recall",
    "miou": "mIoU",
    "miou_per_image": "mIoU per image",
    "lesion_iou": "lesion IoU",
    "dice": "mean Dice",
    "severity_mae": "severity error",
    "answered_accuracy": "accuracy on the answered",
}
CONFUSION = "confusion.png"
# The keys that a segmenter's stored metrics gain, each with the ClassScore field that it lists by class.
_BY_CLASS = {"iou": "iou", "dice_by_class": "f1"}


class Picture(Enum):
    """The kind of picture that shows a score."""

    CONFUSION = "confusion"  # counts of photos, true class by predicted class
    PIXEL_CONFUSION = "pixel confusion"  # the same for pixels, whose shares say more than their counts
    OUTCOMES = "outcomes"  # for each class: found, missed, false alarm, rightly absent
    PR_CURVES = "precision-recall curves"


@dataclass(frozen=True)
class _Presentation:
    picture: Picture
    columns: tuple[str, ...]  # of the table of classes, after the class and its number of photos


_PRESENTATIONS = {
    Product.ONE_LABEL: _Presentation(Picture.CONFUSION, ("precision", "recall", "F1")),
    Product.SEVERAL_LABELS: _Presentation(Picture.OUTCOMES, ("precision", "recall", "F1", "AP")),
    Product.BOXES: _Presentation(Picture.PR_CURVES, ("objects", "precision", "recall", "F1", "AP50", "AP50-95")),
    Product.CLASS_MAP: _Presentation(Picture.PIXEL_CONFUSION, ("precision", "recall", "IoU", "Dice")),
    Product.VOTES: _Presentation(Picture.CONFUSION, ("unclassifiable", "right", "wrong", "precision", "recall", "F1")),
}
# The ClassScore field of each column that is not headed by its field's name.
_COLUMN_FIELDS = {
    "class": "name",
    "photos": "images",
    "F1": "f1",
    "Dice": "f1",
    "IoU": "iou",
    "AP": "average_precision",
    "AP50": "average_precision",
    "AP50-95": "average_precision_50_95",
}


def metric_name(key: str) -> str:
    """A metric's name as people write it."""
    return _METRIC_NAMES.get(key, key.replace("_", " ").replace("f1", "F1"))


@dataclass(frozen=True)
class ClassScore:
    """One class's row of a score."""

    name: str
    images: int
    right: int  # of those, the photos given the class; or of its objects or pixels, those found
    wrong: int  # other photos given it, false boxes or false pixels; in a vote, its own photos given another
    precision: float | None  # None: never predicted
    recall: float | None  # None: no photo has the class
    recall_interval: Interval | None
    f1: float | None
    average_precision: float | None  # for objects, at an IoU of 0.5
    objects: int | None = None  # None, here and below: the task has no objects
    average_precision_50_95: float | None = None
    precision_curve: list[float] | None = None  # at an IoU of 0.5, and recalls of 0, 0.01 and so on to 1
    iou: float | None = None  # of pixels, whose F1 is Dice
    unclassifiable: int | None = None  # its photos on which nothing voted


@dataclass(frozen=True)
class Reliability:
    """How far a classifier's confidence can be trusted. Risk is the share of its answers that are wrong."""

    calibration_error: float  # the mean gap between confidence and accuracy, over ten bins of equal width
    bins: list[tuple[int, float, float]]  # photos, their mean confidence, their accuracy
    risk_coverage: list[tuple[float, float]]  # the share of photos that is answered, surest first, and the risk
    mean_risk: float  # the area under that curve
    coverage: float | None  # at the model's own threshold; None if it never abstains
    answered_error: float | None
    answered_error_interval: Interval | None


@dataclass(frozen=True)
class Score:
    """A model's metrics on a set of photos, each with its interval. The fields are stored keys."""

    task: str
    images: int
    metrics: dict[str, float]  # fractions
    intervals: dict[str, Interval]
    main_metric: str  # the one that gates and searches go by
    loss: float  # finer than the main metric, and lower is better; it picks the epoch and guards against luck
    per_class: tuple[ClassScore, ...]
    # [true][predicted]; None for several labels. A vote's ends with unclassifiable, and objects' with the background.
    confusion: list[list[int]] | None
    loss_name: str = "loss"
    confidence: float | None = None  # the threshold at which boxes count for precision and recall
    small_objects: int | None = None
    severity_over: str | None = None  # `leaf` or `frame`, where severity is scored
    severity_images: int | None = None  # the photos that have a true severity

    def __repr__(self) -> str:
        return f"<Score: {self.describe()}>"

    @property
    def product(self) -> Product:
        """The kind of answer that was scored. Objects are BOXES, with or without masks.

        The stored keys do not name it, so this is the one place that works it out from them.
        """
        if self.confidence is not None:
            return Product.BOXES
        if self.severity_over is not None:
            return Product.CLASS_MAP
        if self.confusion is None:
            return Product.SEVERAL_LABELS
        if any(row.unclassifiable is not None for row in self.per_class):
            return Product.VOTES
        return Product.ONE_LABEL

    @property
    def picture(self) -> Picture:
        return _PRESENTATIONS[self.product].picture

    @property
    def picture_file(self) -> str:
        return "pr-curves.png" if self.picture is Picture.PR_CURVES else CONFUSION

    def describe(self, metric: str | None = None) -> str:
        """A metric, by default the main one, in words: `accuracy 96.7% (95% interval 93.6 to 98.3, 242 photos)`."""
        if metric is None:
            metric = self.main_metric
        if metric == "severity_mae":
            digits = 2
            unit = f" points of the {self.severity_over}"
        else:
            digits = 1
            unit = "%"
        value = f"{100 * self.metrics[metric]:.{digits}f}"
        low, high = (f"{100 * end:.{digits}f}" for end in self.intervals[metric])
        return f"{metric_name(metric)} {value}{unit} (95% interval {low} to {high}, {self.images_in(metric)} photos)"

    def images_in(self, metric: str) -> int | None:
        """How many photos a metric is over."""
        return self.severity_images if metric in ("severity_mae", "grade_accuracy") else self.images

    def class_table(self) -> dict[str, list[Any]]:
        """The table of classes for this kind of score: each column's heading, with its value for each class."""
        table = {}
        for heading in ("class", "photos", *_PRESENTATIONS[self.product].columns):
            field = _COLUMN_FIELDS.get(heading, heading)
            table[heading] = [getattr(row, field) for row in self.per_class]
        return table

    def to_dict(self) -> dict[str, Any]:
        document = asdict(self)
        if self.product is Product.CLASS_MAP:
            for key, field in _BY_CLASS.items():
                document["metrics"][key] = {row.name: getattr(row, field) for row in self.per_class}
        return document

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Score:
        metrics = {key: value for key, value in stored["metrics"].items() if key not in _BY_CLASS}
        rows = tuple(ClassScore(**row) for row in stored["per_class"])
        return cls(**{**stored, "metrics": metrics, "per_class": rows})
