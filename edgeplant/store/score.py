"""A score, as runs, bundles and studies keep it."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

Interval = tuple[float, float]  # 95%
_NAMES = {"map": "mAP", "map50": "mAP50", "map50_95": "mAP50-95", "box_map50": "box mAP50"}
_NAMES |= {"box_map50_95": "box mAP50-95", "small_recall": "small-object recall"}
_NAMES |= {"miou": "mIoU", "miou_per_image": "mIoU per image", "lesion_iou": "lesion IoU", "dice": "mean Dice"}
_NAMES |= {"severity_mae": "severity error", "answered_accuracy": "accuracy on the answered"}
_BY_CLASS = {
    "iou": "iou",
    "dice_by_class": "f1",
}  # a key that a segmenter's stored metrics gain -> its ClassScore field


def metric_name(key: str) -> str:
    """A metric as people write it."""
    return _NAMES.get(key) or key.replace("_", " ").replace("f1", "F1")


@dataclass(frozen=True)
class ClassScore:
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
    """Of a classifier's confidence. Risk is the share of its answers that are wrong."""

    calibration_error: float  # the mean gap between confidence and accuracy, over ten bins of equal width
    bins: list[tuple[int, float, float]]  # photos, their mean confidence, their accuracy
    risk_coverage: list[tuple[float, float]]  # the share of photos that is answered, surest first, and the risk
    mean_risk: float  # the area under that curve
    coverage: float | None  # at the model's own threshold; None if it never abstains
    answered_error: float | None
    answered_error_interval: Interval | None


@dataclass(frozen=True)
class Score:
    task: str
    images: int
    metrics: dict[str, float]  # fractions
    intervals: dict[str, Interval]
    main_metric: str  # the one that gates and searches go by
    loss: float  # finer than the main metric, and lower is better; it picks the epoch and guards against luck
    per_class: tuple[ClassScore, ...]
    confusion: list[list[int]] | None  # [true][predicted], a vote's with unclassifiable last; None for several labels
    loss_name: str = "loss"
    confidence: float | None = None  # the threshold at which boxes count for precision and recall
    small_objects: int | None = None
    severity_over: str | None = None  # `leaf` or `frame`, where pixels are scored
    severity_images: int | None = None  # the photos that have a true severity

    @property
    def picture_file(self) -> str:
        return "confusion.png" if self.confidence is None else "pr-curves.png"

    def describe(self, metric: str | None = None) -> str:
        """Such as `accuracy 96.7% (95% interval 93.6 to 98.3, 242 photos)`."""
        metric = metric or self.main_metric
        digits, unit = (2, f" points of the {self.severity_over}") if metric == "severity_mae" else (1, "%")
        value, low, high = (f"{100 * each:.{digits}f}" for each in (self.metrics[metric], *self.intervals[metric]))
        return f"{metric_name(metric)} {value}{unit} (95% interval {low} to {high}, {self.images_in(metric)} photos)"

    def images_in(self, metric: str) -> int | None:
        """How many photos a metric is over."""
        return self.severity_images if metric in ("severity_mae", "grade_accuracy") else self.images

    def class_table(self) -> dict[str, list[Any]]:
        """Heading -> a value for each class, without the columns that this kind of score lacks."""
        objects = self.confidence is not None
        keys = {"class": "name", "photos": "images", **({"objects": "objects"} if objects else {})}
        if self.per_class[0].unclassifiable is not None:
            keys |= {key: key for key in ("unclassifiable", "right", "wrong")}
        keys |= {"precision": "precision", "recall": "recall"}
        keys |= {"IoU": "iou", "Dice": "f1"} if self.severity_over else {"F1": "f1"}
        if objects:
            keys |= {"AP50": "average_precision", "AP50-95": "average_precision_50_95"}
        elif self.confusion is None:
            keys |= {"AP": "average_precision"}
        return {heading: [getattr(row, key) for row in self.per_class] for heading, key in keys.items()}

    def to_dict(self) -> dict[str, Any]:
        document = asdict(self)
        for key, field in _BY_CLASS.items() if self.severity_over else ():
            document["metrics"][key] = {row.name: getattr(row, field) for row in self.per_class}
        return document

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Score:
        metrics = {key: value for key, value in stored["metrics"].items() if key not in _BY_CLASS}
        rows = tuple(ClassScore(**row) for row in stored["per_class"])
        return cls(**{**stored, "metrics": metrics, "per_class": rows})
