"""A loaded bundle: frame in, result out."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from time import perf_counter_ns

import numpy as np

from edgeplant.runtime.batches import open_for_batches
from edgeplant.runtime.decode import Outputs
from edgeplant.runtime.deployed import deployed_threads
from edgeplant.runtime.engines import MOST_IN_BATCH, BatchEngine, Engine, Options, engine_spec, open_engine
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.errors import DeviceError, EdgeplantError, PhotoError
from edgeplant.runtime.inputs import Original, Photo, Source, each_photo, name_of, pixels_of, size_of, source_of
from edgeplant.runtime.machine import default_threads
from edgeplant.runtime.manifest import MANIFEST, Manifest, read_manifest
from edgeplant.runtime.model_entry import ModelEntry
from edgeplant.runtime.prefetch import prefetched
from edgeplant.runtime.results import Result
from edgeplant.runtime.stage import Stage


def as_scored(folder: Path, manifest: Manifest | None = None) -> Bundle:
    """Load a bundle in the way that its export scored it: in a stand-in, if it is for another kind of device.

    `manifest` is for a bundle whose own is not saved yet.
    """
    if manifest is None:
        manifest = read_manifest(folder)
    return Bundle(folder, options=Options(exact=bool(manifest.export_info.stand_in)), manifest=manifest)


def open_model(model: ModelEntry, folder: Path, threads: int, options: Options) -> Engine:
    """Load one of a bundle's models. With `options.exact`, its engine's `host_stand_in` runs it, if it has one."""
    spec = engine_spec(model.engine)
    name = spec.name
    if options.exact and spec.host_stand_in:
        name = spec.host_stand_in
    options = replace(options, precision=model.precision)
    return open_engine(name, folder / model.files[0], threads, options, model.input_format)


class Bundle:
    """Exported models with their preprocessing. Threads may share one; their calls take turns."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        threads: int | None = None,
        options: Options | None = None,
        *,
        manifest: Manifest | None = None,
    ) -> None:
        """Load the bundle in `folder`. Give `manifest` only if it is the folder's own, and already checked."""
        if threads is not None and threads < 1:
            raise EdgeplantError(f"threads must be 1 or more, got {threads}.")
        self.folder = Path(folder).expanduser()
        self.manifest = manifest or read_manifest(self.folder)
        self.classes = self.manifest.classes
        models = self.manifest.models
        self.threads = threads or deployed_threads(self.folder) or default_threads()
        options = options or Options()
        if options.provider and not any(engine_spec(model.engine).takes_provider for model in models):
            owners = " or ".join(f"{spec.title}'s" for spec in ENGINES.values() if spec.takes_provider)
            raise EdgeplantError(f"The provider {options.provider} is {owners}, and the bundle is for another engine.")
        self.engines: list[Engine] = []
        self.stages: list[Stage] = []
        for model in models:
            self._add_stage(model, options, takes_crops=model is not models[0])
        self.model = models[0]  # the only one, or a vote's finder
        self.engine = self.engines[0]
        self.last_engine_ns = (0, 0)  # when the latest call first entered an engine, and its time there in all
        self._predict = self._joined_stages()
        self._lock = threading.Lock()
        for stage in self.stages:
            self._check(stage)

    def __repr__(self) -> str:
        manifest = self.manifest
        return f"<Bundle {self.folder}: {manifest.task}, {manifest.engine} {manifest.precision}>"

    def __fspath__(self) -> str:
        return str(self.folder)

    def predict(
        self,
        image: Photo,
        *,
        rgb: bool = False,
        conf: float | None = None,
        iou: float | None = None,
        check_quality: bool = True,
    ) -> Result:
        """Diagnose a photo: a path, a file's bytes, a PIL image, or a (height, width, 3) uint8 array.

        An array is BGR, as OpenCV gives, unless `rgb` is true. For `conf` and `iou`, see `with_thresholds`. A black
        or blank photo is `unusable`, unless `check_quality` is false.
        """
        source = source_of(image, rgb)
        return self.with_thresholds(conf, iou)._predict_source(source, size_of(source), name_of(image), check_quality)

    def predict_frame(self, bgr: np.ndarray, image: str | None = None) -> Result:
        """The model's bare answer for a BGR array, which is neither checked nor kept. `image` names it."""
        with self._lock:
            self.last_engine_ns = (0, 0)
            return self._predict(bgr, image)

    def predict_each(
        self,
        photos: Photo | Iterable[Photo],
        *,
        rgb: bool = False,
        conf: float | None = None,
        iou: float | None = None,
        check_quality: bool = True,
    ) -> Iterator[Result | PhotoError]:
        """A result for each photo of an iterable or a folder, in order, or why it has none.

        It takes what `predict` takes. The next few photos are decoded while the engine runs.
        """
        predict = partial(self.with_thresholds(conf, iou)._predict_source, check_quality=check_quality)
        return prefetched(each_photo(photos), predict, self.manifest.reduction, self.threads, rgb)

    def with_thresholds(self, conf: float | None = None, iou: float | None = None) -> Bundle:
        """The same loaded models, with other thresholds in place of the bundle's. A vote's are its finder's.

        `conf` is the least confidence of a box or a label, and `iou` the overlap above which the weaker box goes.
        """
        if conf is None and iou is None:
            return self
        postprocess = self.model.postprocess.with_thresholds(conf, iou)
        other = copy.copy(self)
        other.model = replace(self.model, postprocess=postprocess)
        other.stages = [replace(self.stages[0], postprocess=postprocess), *self.stages[1:]]
        other._predict = other._joined_stages()
        return other

    def _add_stage(self, model: ModelEntry, options: Options, takes_crops: bool) -> None:
        """Load a model. A vote's classifier takes its crops in batches, where its engine and its graph allow that."""
        open_with = partial(open_model, model, self.folder, self.threads)
        batch_engine = open_for_batches(model, open_with, options) if takes_crops else None
        engine = batch_engine or open_with(options)
        runner = partial(self._run_batches, batch_engine) if batch_engine else partial(self._run, engine)
        self.engines.append(engine)
        self.stages.append(Stage(model.classes or self.classes, model.preprocess, model.postprocess, runner))

    def _joined_stages(self) -> Callable[..., Result]:
        return self.manifest.vote.between(self.stages) if self.manifest.vote else self.stages[0]

    def _predict_source(
        self, source: Source, photo_wh: tuple[int, int], image: str | None, check_quality: bool
    ) -> Result:
        if isinstance(source, np.ndarray) or self.manifest.vote:
            bgr = pixels_of(source)
            result = self.predict_frame(bgr, image)
        else:
            stage = self.stages[0]
            bgr = stage.preprocess.decode(source, photo_wh)
            inputs = stage.preprocess(bgr, photo_wh)
            with self._lock:
                self.last_engine_ns = (0, 0)
                result = stage.answer(inputs, photo_wh, image)
        original = Original.checked(source, bgr) if check_quality else Original.unchecked(source)
        if original.unusable:
            result = result.emptied()
        # The result is still ours alone, and a copy of it would add a twentieth to a small model's time.
        object.__setattr__(result, "original", original)
        return result

    def _run(self, engine: Engine, inputs: Iterable[np.ndarray]) -> Iterator[Outputs]:
        for pixels in inputs:
            yield self._timed(engine.run, pixels)

    def _run_batches(self, engine: BatchEngine, inputs: Iterable[np.ndarray]) -> Iterator[Outputs]:
        remaining = iter(inputs)
        while batch := list(islice(remaining, MOST_IN_BATCH)):
            outputs = self._timed(engine.run_batch, np.array(batch))
            for row in range(len(batch)):
                yield [output[row : row + 1] for output in outputs]

    def _timed(self, run: Callable[[np.ndarray], Outputs], pixels: np.ndarray) -> Outputs:
        entered, spent = self.last_engine_ns
        start = perf_counter_ns()
        outputs = run(pixels)
        self.last_engine_ns = (entered or start, spent + perf_counter_ns() - start)
        return outputs

    def _check(self, stage: Stage) -> None:
        """Run one blank frame, so that a manifest edited out of step with its model fails here and by name."""
        width, height = stage.preprocess.tile_wh or stage.preprocess.size_wh
        try:
            found = len(stage(np.zeros((height, width, 3), np.uint8)).probabilities)
            if found != len(stage.classes):
                raise ValueError(f"it lists {len(stage.classes)} classes and the model has {found}")
        except DeviceError:
            raise
        except Exception as error:
            raise EdgeplantError(f"{self.folder / MANIFEST} does not fit its model: {error}. Export again.") from error
