"""The self-test's drawn photo, a bundle for each task, and the answers that the drawing implies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.engines.spec import EngineSpec
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.manifest import Manifest
from edgeplant.runtime.model_entry import REFERENCES, ModelEntry
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.results import Result
from edgeplant.runtime.segments import Severity
from edgeplant.runtime.selftest import networks
from edgeplant.runtime.selftest.networks import Numbers
from edgeplant.runtime.vote import Vote

_ZOOM = 2  # the photo's pixels for each of the input's
_PHOTO_WH = (_ZOOM * networks.INPUT_WH[0], _ZOOM * networks.INPUT_WH[1])
_SIDE = _ZOOM * networks.CELL  # of a lesion
_LESIONS = (("rust", 2, 2), ("mildew", 5, 1), ("rust", 4, 4))  # each with the column and row of its cell
_PIXEL_CLASSES = ("background", "leaf", "rust", "mildew")
_BOX_TOLERANCE = 2.0  # pixels
_AREA_TOLERANCE = 0.1  # of a lesion's
_PROBABILITY_TOLERANCE = 0.03
_WRONG_PIXELS = 0.005  # of the photo's


@dataclass(frozen=True)
class _Model:
    classes: tuple[str, ...]
    postprocess: Postprocess


_BOXES = _Model(("rust", "mildew"), Postprocess("yolo", confidence=0.5, strides=(networks.CELL,)))
_MODELS = {
    "classify": _Model(("healthy", "rust", "mildew"), Postprocess("softmax")),
    "detect": _BOXES,
    "instances": _BOXES,
    "segment": _Model(_PIXEL_CLASSES, Postprocess("pixels", severity=Severity(lesions=(2, 3), leaf=(1,)))),
}


@dataclass(frozen=True)
class Case:
    """One task: the networks of its bundle, and the check of its result, which raises EdgeplantError."""

    task: str
    networks: tuple[str, ...]
    check: Callable[[Result], None]

    @property
    def is_vote(self) -> bool:
        return len(self.networks) == 2

    def write_bundle(self, folder: Path, spec: EngineSpec, precision: str) -> None:
        """Write a bundle for an engine that reads ONNX. It has a reference input, but no outputs to replay."""
        models = tuple(_write_model(name, folder, spec, precision) for name in self.networks)
        np.savez(folder / REFERENCES, inputs=models[0].preprocess(photo()))
        names = [REFERENCES, *(name for model in models for name in model.files)]
        hashes = {name: sha256_of(folder / name) for name in names}
        vote = Vote() if self.is_vote else None
        Manifest(self.task, models[-1].classes, models, _PHOTO_WH, hashes, vote=vote).save(folder)


def _write_model(network: str, folder: Path, spec: EngineSpec, precision: str) -> ModelEntry:
    is_int8 = precision == "int8"
    signed = not spec.int8.asymmetric
    graphs = {"model.onnx": Numbers("float16" if precision == "fp16" else "float32", is_int8, signed)}
    if is_int8 and spec.int8.second_graph:
        graphs[spec.int8.second_graph] = Numbers("float16", is_int8, signed)
    (folder / network).mkdir(parents=True)
    for name, numbers in graphs.items():
        (folder / network / name).write_bytes(networks.onnx_model(network, numbers))
    model = _MODELS[network]
    return ModelEntry(
        name=network,
        engine=spec.name,
        precision=precision,
        files=tuple(f"{network}/{name}" for name in graphs),
        preprocess=Preprocess(networks.INPUT_WH),
        postprocess=model.postprocess,
        classes=model.classes,
    )


def photo() -> np.ndarray:
    """Draw a leaf on soil, with two square spots of rust and one of mildew, as BGR."""
    palette = np.array([networks.SOIL_RGB, networks.LEAF_RGB, networks.RUST_RGB, networks.MILDEW_RGB], np.uint8)
    return cv2.cvtColor(palette[_true_pixels()], cv2.COLOR_RGB2BGR)


def _true_pixels() -> np.ndarray:
    pixels = np.zeros(_PHOTO_WH[::-1], np.uint8)
    pixels[_SIDE // 2 : -_SIDE // 2, _SIDE:-_SIDE] = _PIXEL_CLASSES.index("leaf")
    for label, (left, top, right, bottom) in _true_boxes():
        pixels[top:bottom, left:right] = _PIXEL_CLASSES.index(label)
    return pixels


def _true_boxes() -> list[tuple[str, np.ndarray]]:
    """Each lesion's class and box, from the top down."""
    boxes = [(label, _SIDE * np.array([column, row, column + 1, row + 1])) for label, column, row in _LESIONS]
    return sorted(boxes, key=lambda box: box[1][1])


def _expect(what: str, found: object, expected: object, holds: bool | np.bool_) -> None:
    if not holds:
        raise EdgeplantError(f"The answer is wrong: {what} should be {expected}, and came out as {found}.")


def _check_label(result: Result) -> None:
    shares = np.bincount(_true_pixels().ravel()) / np.prod(_PHOTO_WH)
    odds = np.exp(networks.LOGIT_PER_SHARE * np.array([0, *shares[2:]]))
    expected = odds / odds.sum()
    is_close = np.abs(result.probabilities - expected).max() <= _PROBABILITY_TOLERANCE
    _expect("the probabilities", result.probabilities.round(3), expected.round(3), is_close)


def _check_boxes(result: Result) -> None:
    boxes = result.above(_BOXES.postprocess.confidence).boxes
    assert boxes is not None
    boxes = boxes.take(np.argsort(boxes.xyxy[:, 1]))
    labels = [result.classes[index] for index in boxes.class_id]
    true_labels = [label for label, _ in _true_boxes()]
    _expect("the lesions", labels, true_labels, labels == true_labels)
    true_xyxy = np.array([xyxy for _, xyxy in _true_boxes()])
    is_close = np.abs(boxes.xyxy - true_xyxy).max() <= _BOX_TOLERANCE
    _expect("the boxes", boxes.xyxy.round().tolist(), true_xyxy.tolist(), is_close)
    for mask in boxes.masks or ():
        _expect("a lesion's area", mask.area, _SIDE**2, abs(mask.area / _SIDE**2 - 1) <= _AREA_TOLERANCE)


def _check_pixels(result: Result) -> None:
    assert result.segments is not None
    wrong = np.mean(result.segments.class_map.pixels() != _true_pixels())
    _expect("the share of wrong pixels", f"{wrong:.1%}", f"{_WRONG_PIXELS:.1%} at most", wrong <= _WRONG_PIXELS)


def _check_votes(result: Result) -> None:
    _check_boxes(result)
    votes = {"rust": 2, "mildew": 1}
    _expect("the votes", result.votes, votes, result.votes == votes)


# The task joint has no case of its own, since its models are classifiers and detectors.
CASES = (
    Case("classify", ("classify",), _check_label),
    Case("detect", ("detect",), _check_boxes),
    Case("instances", ("instances",), _check_boxes),
    Case("segment", ("segment",), _check_pixels),
    Case("lesion-vote", ("segment", "classify"), _check_votes),
)
