"""Decoders turn a model's raw outputs into a Result. A new kind of output is a function, and a row of DECODERS."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgeplant.runtime.colours import Colours
from edgeplant.runtime.decode import labels, pixels, rcnn, tiles, yolo
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.preprocess import Layout
from edgeplant.runtime.products import Product, Products
from edgeplant.runtime.results import Result
from edgeplant.runtime.segments import Severity

Outputs = Sequence[np.ndarray]  # what a model gives for one input
SCORING_CONFIDENCE = 0.001  # average precision ranks unsure boxes too, down to this


@dataclass(frozen=True)
class Postprocess:
    """How a model's outputs are decoded. The fields are keys of the manifest."""

    kind: str  # a key of DECODERS
    thresholds: tuple[float, ...] = ()  # sigmoid: the probability at which each class counts as present
    confidence: float | None = None  # yolo, rcnn: the least that a box must have
    strides: tuple[int, ...] = ()  # yolo: of its grids
    nms_iou: float = 0.7  # yolo: of two boxes of one class that overlap by more, the less confident goes
    nms_across_classes: bool = False  # yolo, rcnn: so does one of another class
    best_class_only: bool = False  # yolo: a place gives one box, even if a second class is confident enough there
    severity: Severity | None = None  # pixels, or instances: which classes are leaf and lesion, and the grades
    temperature: float = 1.0  # softmax: by which the logits are divided
    unsure_below: float | None = None  # softmax: the confidence under which it abstains
    colours: Colours | None = None  # softmax: it also abstains on a photo whose colours are unlike these

    def __post_init__(self) -> None:
        if self.kind not in DECODERS:
            raise ValueError(f"this release has no {self.kind!r} postprocessing")
        if not self.temperature > 0:
            raise ValueError(f"the temperature must be above 0, not {self.temperature}")

    @property
    def decoder(self) -> Decoder:
        return DECODERS[self.kind]

    @property
    def produces(self) -> Products:
        """What every result of this decoding has."""
        return self.decoder.produces

    def __call__(
        self, outputs: Iterable[Outputs], classes: tuple[str, ...], layout: Layout, image: str | None = None
    ) -> Result:
        """Decode one photo from the outputs of each of its windows.

        Each window's are read before the next are asked for, and the result shares no memory with them.
        """
        return self.decoder.decode(self, outputs, classes, layout, image)

    def for_scoring(self, floor: float = SCORING_CONFIDENCE) -> Postprocess:
        """The decoding that also keeps unsure boxes. `Result.above` turns its results into this one's."""
        if self.confidence is None:
            return self
        return replace(self, confidence=min(self.confidence, floor))

    def with_thresholds(self, conf: float | None, iou: float | None) -> Postprocess:
        """This decoding, with a user's least confidence and overlap limit. One that it has no use for is an error."""
        for flag, value in (("--conf", conf), ("--iou", iou)):
            if value is not None and not 0 < value <= 1:
                raise EdgeplantError(f"{flag} must be above 0 and at most 1, got {value}.")
        post = self
        if iou is not None:
            if not self.decoder.suppresses:
                raise EdgeplantError("--iou is for a YOLO, whose boxes are thinned out after the model. Leave it out.")
            post = replace(post, nms_iou=iou)
        if conf is None:
            return post
        if Product.BOXES in self.produces:
            return replace(post, confidence=conf)
        if Product.SEVERAL_LABELS in self.produces:
            return replace(post, thresholds=(conf,) * len(self.thresholds))
        if Product.ONE_LABEL in self.produces:
            return replace(post, unsure_below=conf)
        raise EdgeplantError("--conf does not apply to a segmenter, which takes each pixel's likeliest class.")

    def suppressing_as(self, other: Postprocess) -> Postprocess:
        """This decoding, with another's way of thinning out boxes that overlap."""
        names = "nms_iou", "nms_across_classes", "best_class_only"
        return replace(self, **{name: getattr(other, name) for name in names})

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Postprocess:
        values: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()
        }
        if values.get("severity"):
            values["severity"] = Severity.from_dict(values["severity"])
        if values.get("colours"):
            values["colours"] = Colours.from_dict(values["colours"])
        return cls(**values)


Decode = Callable[[Postprocess, Iterable[Outputs], tuple[str, ...], Layout, str | None], Result]


@dataclass(frozen=True)
class Decoder:
    """One kind of model output: how it is decoded, and what comes of it."""

    decode: Decode
    produces: Products  # what every result has
    may_produce: Products = frozenset()  # what a result also has if the model has the outputs for it
    ranked_rows: bool = False  # the outputs have a row for each box, best first, and their number varies
    suppresses: bool = False  # it drops overlapping boxes itself, by `nms_iou`
    sparse_scores: bool = False  # the first output has a score for every place, and nearly all are close to 0


DECODERS = {
    "softmax": Decoder(labels.softmax, produces=frozenset({Product.ONE_LABEL})),
    "sigmoid": Decoder(labels.sigmoid, produces=frozenset({Product.SEVERAL_LABELS})),
    "yolo": Decoder(
        tiles.over_windows(yolo.decode),
        produces=frozenset({Product.BOXES}),
        may_produce=frozenset({Product.INSTANCE_MASKS}),
        suppresses=True,
        sparse_scores=True,
    ),
    "rcnn": Decoder(
        tiles.over_windows(rcnn.decode),
        produces=frozenset({Product.BOXES}),
        may_produce=frozenset({Product.INSTANCE_MASKS}),
        ranked_rows=True,
    ),
    "pixels": Decoder(pixels.decode, produces=frozenset({Product.CLASS_MAP})),
}
