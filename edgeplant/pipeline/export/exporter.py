"""Making verified bundles from one network: calibrated on train, scored on val, and compared with FP32."""

from __future__ import annotations

import logging
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import zip_longest
from pathlib import Path

import numpy as np

from edgeplant.compress import get_converter
from edgeplant.compress.presets import resolve_calibration
from edgeplant.compress.techniques.mixed_precision import fewest, ranked_layers
from edgeplant.data.dataset import Sample
from edgeplant.data.subsets import balanced_inputs
from edgeplant.metrics.gate import compare_with_fp32
from edgeplant.pipeline.data import PreparedData
from edgeplant.pipeline.export.writer import BundleWriter, TrainedModel
from edgeplant.pipeline.inference import results_for_scoring
from edgeplant.runtime.bundle import as_scored
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.engines import open_engine
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import sha256_of, write_document
from edgeplant.runtime.machine import default_threads
from edgeplant.runtime.manifest import FORMAT_VERSION, TRAINED_ON, Manifest
from edgeplant.runtime.results import Result
from edgeplant.runtime.stage import Runner, Stage
from edgeplant.store.model_settings import ExportSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.score import Score
from edgeplant.training.network import Network

log = logging.getLogger("edgeplant")


class Exporter:
    """FP32's answers are worked out once, for any number of bundles."""

    def __init__(self, trained: TrainedModel, prepared: PreparedData, onnx_file: Path) -> None:
        self.trained, self.prepared, self.task, self.val = (
            trained,
            prepared,
            prepared.task,
            prepared.dataset.split("val"),
        )
        self._target = prepared.target if "adaptation" in trained.provenance.get("run", {}) else ()
        self.writer = BundleWriter(trained, self._inputs, prepared.photo_size_wh, onnx_file)
        self._fp32_scores: dict[Postprocess, Score] = {}

    def bundle(self, settings: ExportSettings, folder: Path) -> Manifest:
        """A whole bundle, scored by the runtime."""
        manifest = self._scored(settings, folder)
        return self._mixed(settings, folder, manifest) if settings.mixed and _excess(manifest) > 0 else manifest

    def _mixed(self, settings: ExportSettings, folder: Path, plain: Manifest) -> Manifest:
        """With the fewest of the most sensitive layers in float that pass the gate, or else with the least drop."""
        calibration = resolve_calibration(settings)
        assert calibration is not None
        ranked = ranked_layers(self.writer.onnx_file, calibration, self._inputs(min(64, calibration.samples)))
        tried = {0: plain}
        with tempfile.TemporaryDirectory(dir=self.writer.onnx_file.parent) as work:

            def passes(count: int) -> bool:
                log.info("Trying with %d of %d layers in float.", count, len(ranked))
                tried[count] = self._scored(settings, Path(work, str(count)), ranked[:count])
                return _excess(tried[count]) <= 0

            # With more than half in float, it would be INT8 in name only.
            count = fewest(passes, max(1, len(ranked) // 2)) or min(tried, key=lambda each: _excess(tried[each]))
            if count:
                shutil.copytree(Path(work, str(count)), folder, dirs_exist_ok=True)
        return tried[count]

    def _scored(self, settings: ExportSettings, folder: Path, floats: Sequence[str] = ()) -> Manifest:
        task = self.task
        post = self._tuned if settings.conf is None else replace(self.trained.postprocess, confidence=settings.conf)
        manifest = self.writer.write(settings, resolve_calibration(settings), post, folder, floats)
        results = self._results(as_scored(folder).stages[0].runner, "Scoring")
        score = task.score(results, self.val, post)
        if post not in self._fp32_scores:
            self._fp32_scores[post] = task.score(self._fp32_results, self.val, post)
        pairs = zip(results, self._fp32_results, strict=True)
        same = [
            task.agree(task.apply_thresholds(ours, post), task.apply_thresholds(fp32, post)) for ours, fp32 in pairs
        ]
        known = {"digests": sorted(self.trained.trained_on), "from_elsewhere": sorted(self.trained.from_elsewhere)}
        write_document(folder / TRAINED_ON, FORMAT_VERSION, known)
        manifest = replace(manifest, hashes=manifest.hashes | {TRAINED_ON: sha256_of(folder / TRAINED_ON)})
        if self._target and (calibration := manifest.provenance["calibration"]):
            count = sum(sample.split is None for sample, _ in self._chosen(calibration["samples"]))
            log.info("Of the inputs that calibrated it, %d are from the target.", count)
            manifest = replace(manifest, provenance=manifest.provenance | {"calibrated_on_target": count})
        manifest = gated(manifest, score, self._fp32_scores[post], same, settings.max_drop)
        manifest.save(folder)
        return manifest

    def fp32_stage(self, post: Postprocess) -> Stage:
        engine = open_engine("onnxruntime", self.writer.onnx_file, default_threads())
        return Stage(self.trained.classes, self.trained.preprocess, post, partial(map, engine.run))

    @cached_property
    def _fp32_results(self) -> list[Result]:
        return self._results(self.fp32_stage(self.trained.postprocess).runner, "Scoring FP32")

    @cached_property
    def _tuned(self) -> Postprocess:
        """Thresholds for this input size and val split. They come from FP32, so that they flatter no quantization."""
        return self.task.tune_thresholds(self.trained.postprocess, self._fp32_results, self.val)

    def _results(self, runner: Runner, title: str) -> list[Result]:
        trained, pixels = self.trained, self.prepared.pixels(self.trained.preprocess)
        return results_for_scoring(
            runner, self.val, pixels, trained.preprocess, trained.postprocess, trained.classes, title
        )

    def _inputs(self, count: int) -> list[np.ndarray]:
        pixels = self.prepared.pixels(self.trained.preprocess)
        return [pixels(sample)[window].copy() for sample, window in self._chosen(count)]

    def _chosen(self, count: int) -> list[tuple[Sample, int]]:
        """From train, and in turn with those from the target, if the network is adapted to one."""
        preprocess, sources = self.trained.preprocess, (self.prepared.dataset.split("train"), self._target)
        turns = zip_longest(*(balanced_inputs(samples, preprocess, count) for samples in sources))
        return [each for turn in turns for each in turn if each][:count]


def _excess(manifest: Manifest) -> float:
    assert manifest.gate is not None
    return manifest.gate["drop_points"] - manifest.gate["max_drop_points"]


def gated(manifest: Manifest, score: Score, fp32: Score, same: Sequence[bool], max_drop: float) -> Manifest:
    """The manifest with its val score and its gate. `same` says of each photo whether FP32 gives the same answer."""
    gate = compare_with_fp32(score, fp32, sum(same) / len(same), max_drop)
    return replace(manifest, scores={"val": score.to_dict()}, gate=gate.to_dict())


def draft(recipe: Recipe, prepared: PreparedData, network: Network, onnx_file: Path, folder: Path) -> None:
    """An untrained network's bundle, roughly calibrated: good for timing, and as proof that it can be made."""
    task, dataset, settings = prepared.task, prepared.dataset, recipe.export
    get_converter(settings)
    if calibration := resolve_calibration(settings):
        calibration = calibration.model_copy(update={"samples": 4, "bias_correction": "none"})
    network.suppress_detections()
    post = task.postprocess(dataset, network)
    if post.confidence is not None:  # its boxes say nothing of what a trained one's cost
        post = replace(post, confidence=1.0)
    untrained = TrainedModel(network, task.name, dataset.classes, task.preprocess(recipe.model), post, frozenset(), {})
    try:
        Exporter(untrained, prepared, onnx_file).writer.write(settings, calibration, post, folder)
    except EdgeplantError as error:
        raise EdgeplantError(
            f"{recipe.model.name} cannot be exported to {settings.engine} in {settings.precision}. {error}"
        ) from error
