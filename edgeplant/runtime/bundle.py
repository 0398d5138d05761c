"""A loaded bundle: frame in, result out."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter_ns

import numpy as np

from edgeplant.runtime.engines import open_engine
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.machine import default_threads
from edgeplant.runtime.manifest import MANIFEST, read_manifest
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.results import Result


class Bundle:
    """An exported model with its preprocessing. Threads may share one; their calls take turns in the engine."""

    def __init__(self, folder: str | Path, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise EdgeplantError(f"threads must be 1 or more, got {threads}.")
        self.folder = Path(folder).expanduser()
        self.manifest = read_manifest(self.folder)
        self.classes = self.manifest.classes
        self.threads = threads or default_threads()
        self.model = self.manifest.models[0]
        self.engine = open_engine(self.model.engine, self.folder / self.model.files[0], self.threads)
        self.last_engine_ns = (0, 0)  # when the latest call first entered the engine, and its time there in all
        self._lock = threading.Lock()
        self._check_model()

    def predict(self, image: str | os.PathLike[str] | np.ndarray) -> Result:
        """Diagnose a photo's path, or a (height, width, 3) uint8 BGR array as OpenCV gives."""
        if isinstance(image, np.ndarray):
            if image.ndim != 3 or image.shape[2] != 3 or image.dtype != np.uint8 or not image.size:
                raise EdgeplantError(f"Expected a (height, width, 3) uint8 BGR array, got {image.shape} {image.dtype}.")
            return self.predict_frame(image)
        if not isinstance(image, str | os.PathLike):
            raise EdgeplantError(f"Expected a photo's path or a BGR array, got {type(image).__name__}.")
        return self.predict_frame(read_photo(Path(image)), os.fspath(image))

    def predict_frame(self, bgr: np.ndarray, image: str | None = None) -> Result:
        """Like `predict`, for a photo that is already decoded. `image` names it in the result."""
        model = self.model
        inputs, layout = model.preprocess(bgr), model.preprocess.layout((bgr.shape[1], bgr.shape[0]))
        with self._lock:
            self.last_engine_ns = perf_counter_ns(), 0
            return model.postprocess(map(self._run, inputs), self.classes, layout, image)

    def _run(self, pixels: np.ndarray) -> Sequence[np.ndarray]:
        (entered, spent), start = self.last_engine_ns, perf_counter_ns()
        outputs = self.engine.run(pixels)
        self.last_engine_ns = entered, spent + perf_counter_ns() - start
        return outputs

    def _check_model(self) -> None:
        """Run one blank frame, so that a manifest edited out of step with its model fails here and by name."""
        width, height = self.model.preprocess.tile_wh or self.model.preprocess.size_wh
        try:
            found = len(self.predict_frame(np.zeros((height, width, 3), np.uint8)).probabilities)
            if found != len(self.classes):
                raise ValueError(f"it lists {len(self.classes)} classes and the model has {found}")
        except Exception as error:
            raise EdgeplantError(f"{self.folder / MANIFEST} does not fit its model: {error}. Export again.") from error
