"""Adding the portable model to a bundle, and checking that it answers as the bundle does on photos of any size."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np
import onnx
import onnxruntime as ort

from edgeplant.compress.portable import INPUT, portable_model
from edgeplant.data.dataset import Sample
from edgeplant.pipeline.export.staged import StagedBundle
from edgeplant.runtime.decode.labels import thresholded
from edgeplant.runtime.engines.table import ONNX_ENGINE
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.machine import default_threads
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.progress import track
from edgeplant.runtime.provenance import PortableCheck
from edgeplant.runtime.results import Boxes, Result
from edgeplant.runtime.segments import ClassMap, Segments
from edgeplant.tasks import network_task

log = logging.getLogger("edgeplant")
PORTABLE = "portable.onnx"
_CHECKED_PHOTOS = 32
_SCALES = (0.8, 3.1, 5.3)  # times the input's longer side, for each way of resizing: enlarging, halving and sampling
_MOST_CHECKED_SIDE = 4096
_LEAST_SIMILARITY = 0.9
_LOG_ERRORS_ONLY = 3


class PortableModel:
    """A bundle's portable file, loaded as an app loads it."""

    def __init__(self, bundle: StagedBundle) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = default_threads()
        options.log_severity_level = _LOG_ERRORS_ONLY
        if bundle.manifest.export_info.stand_in:  # as for the bundle itself, whose INT8 could overflow on this CPU
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        self._session = ort.InferenceSession(bundle.folder / PORTABLE, options, providers=["CPUExecutionProvider"])
        self._classes = bundle.manifest.classes
        self._postprocess = bundle.manifest.models[0].postprocess

    def predict(self, bgr: np.ndarray) -> Result:
        names = [output.name for output in self._session.get_outputs()]
        values = self._session.run(names, {INPUT: cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)[None]})
        outputs = dict(zip(names, values, strict=True))
        classes = self._classes
        if "boxes" in outputs:
            boxes = Boxes(outputs["boxes"].astype(float), outputs["confidences"], outputs["class_ids"])
            return Result.of_boxes(boxes, classes)
        probabilities = outputs["probabilities"][0]
        if self._postprocess.severity is not None:
            segments = Segments(classes, ClassMap.of(outputs["class_map"][0]), self._postprocess.severity)
            return Result.of_segments(segments, probabilities.max(axis=(1, 2)))
        if self._postprocess.thresholds:
            return thresholded(probabilities, self._postprocess.thresholds, classes)
        return Result(classes, probabilities, (classes[probabilities.argmax()],), unsure=bool(outputs["unsure"][0]))


def add_portable(bundle: StagedBundle, fp32_file: Path, val: Sequence[Sample]) -> StagedBundle:
    """Write the portable file around the bundle's own model, or around FP32 if that is for another engine."""
    (model,) = bundle.manifest.models
    has_own = model.engine == ONNX_ENGINE
    network = onnx.load(bundle.folder / model.files[0] if has_own else fp32_file)
    path = bundle.folder / PORTABLE
    onnx.save(portable_model(network, bundle.manifest.classes, model.preprocess, model.postprocess), path)

    task = network_task(bundle.manifest.task)
    portable = PortableModel(bundle)
    original = bundle.open()
    photos = [val[index] for index in np.linspace(0, len(val) - 1, min(len(val), _CHECKED_PHOTOS), dtype=int)]
    agreements = []
    similarities = []
    for sample in track(photos, "Checking the portable model", len(photos)):
        for bgr in _at_several_sizes(read_photo(sample.path), max(model.preprocess.size_wh)):
            ours, theirs = portable.predict(bgr), original.predict_frame(bgr)
            agreements.append(task.agree(ours, theirs) and bool(ours.unsure) == bool(theirs.unsure))
            similarities.append(task.similarity(ours, theirs))
    check = PortableCheck(
        file=PORTABLE,
        sha256=sha256_of(path),
        precision=model.precision if has_own else "fp32",
        photos=len(photos),
        sizes=1 + len(_SCALES),
        agreement=fmean(agreements),
        similarity=fmean(similarities),
    )
    if check.similarity < _LEAST_SIMILARITY:
        log.warning(
            "The answers of %s overlap the bundle's by only %.0f%%, so the bundle's scores do not hold for it. With "
            "--engine %s, both have the same model.",
            PORTABLE,
            100 * check.similarity,
            ONNX_ENGINE,
        )
    return bundle.with_export_info(replace(bundle.manifest.export_info, portable=check))


def _at_several_sizes(bgr: np.ndarray, input_side: int) -> Iterator[np.ndarray]:
    """Yield a photo as it is, and then at each of _SCALES, turned by a further quarter each time."""
    yield bgr
    for scale in _SCALES:
        bgr = cv2.rotate(bgr, cv2.ROTATE_90_CLOCKWISE)
        factor = min(scale * input_side, _MOST_CHECKED_SIDE) / max(bgr.shape[:2])
        yield cv2.resize(bgr, [max(1, round(side * factor)) for side in bgr.shape[1::-1]])
