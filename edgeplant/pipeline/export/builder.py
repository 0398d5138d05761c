"""Making verified bundles from one network: calibrated on train, scored on val, and compared with FP32."""

from __future__ import annotations

import itertools
import logging
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean

import numpy as np

from edgeplant.compress import techniques
from edgeplant.compress.presets import resolve_calibration
from edgeplant.compress.techniques.base import FailedExport
from edgeplant.data.dataset import Sample
from edgeplant.data.subsets import balanced_inputs
from edgeplant.metrics.gate import compare_with_fp32, expected_drop
from edgeplant.pipeline.export.staged import StagedBundle
from edgeplant.pipeline.export.writer import BundleWriter
from edgeplant.pipeline.inference import results_for_scoring
from edgeplant.pipeline.model_io import TrainedModel
from edgeplant.pipeline.photos import PreparedData
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.engines import open_engine
from edgeplant.runtime.engines.table import ONNX_ENGINE
from edgeplant.runtime.gate import Gate
from edgeplant.runtime.machine import default_threads
from edgeplant.runtime.products import Product
from edgeplant.runtime.results import Result
from edgeplant.runtime.stage import Runner, Stage
from edgeplant.store.model_settings import ExportSettings
from edgeplant.store.score import Score

log = logging.getLogger("edgeplant")


class BundleBuilder:
    """Builds any number of bundles of one network. Its ONNX file and FP32's answers are worked out once."""

    def __init__(self, trained: TrainedModel, prepared: PreparedData, onnx_file: Path) -> None:
        self._trained = trained
        self._prepared = prepared
        self._task = prepared.task
        self._val = prepared.dataset.split("val")
        self._target = prepared.target if trained.export_info.adaptation else ()
        self._fp32_scores: dict[Postprocess, Score] = {}
        self.writer = BundleWriter(trained, self._inputs, prepared.photo_size_wh, onnx_file)

    def build(self, settings: ExportSettings, folder: Path) -> StagedBundle:
        """Stage a bundle in `folder`, with its val score by the runtime and its gate."""
        bundle = self._scored(settings, folder)
        if _excess_points(bundle) > 0:
            return self._retried(bundle, settings)
        return bundle

    def fp32_stage(self, postprocess: Postprocess) -> Stage:
        """Load the FP32 ONNX file, against which the gate compares."""
        engine = open_engine(ONNX_ENGINE, self.writer.onnx_file, default_threads())
        return Stage(self._trained.classes, self._trained.preprocess, postprocess, partial(map, engine.run))

    def _retried(self, failed: StagedBundle, settings: ExportSettings) -> StagedBundle:
        """Let the compression techniques try for a bundle that loses less, to take the place of one over its gate."""
        tries: dict[tuple[str, ...], StagedBundle] = {}
        numbers = itertools.count()
        with tempfile.TemporaryDirectory(dir=self.writer.onnx_file.parent) as scratch:

            def excess_with(float_layers: Sequence[str]) -> float:
                bundle = self._scored(settings, Path(scratch, str(next(numbers))), float_layers)
                tries[tuple(float_layers)] = bundle
                return _excess_points(bundle)

            chosen = techniques.float_layers(
                FailedExport(
                    settings=settings,
                    onnx_file=self.writer.onnx_file,
                    calibration_inputs=self._inputs,
                    excess_points=_excess_points(failed),
                    excess_with=excess_with,
                )
            )
            if not chosen:
                return failed
            return tries[tuple(chosen)].copy_to(failed.folder)

    def _scored(self, settings: ExportSettings, folder: Path, float_layers: Sequence[str] = ()) -> StagedBundle:
        if settings.conf is None:
            postprocess = self._tuned
        else:
            postprocess = replace(self._trained.postprocess, confidence=settings.conf)
        calibration = resolve_calibration(settings)
        bundle = self.writer.write(settings, calibration, postprocess, folder, float_layers)
        results = self._results(bundle.open().stages[0].runner, "Scoring")
        score = self._task.score(results, self._val, postprocess)
        gate = self._gate(results, score, postprocess, settings.max_drop)
        if self._target and calibration:
            count = sum(sample.split is None for sample, _ in self._chosen(calibration.samples))
            log.info("Of the inputs that calibrated it, %d are from the target.", count)
            bundle = bundle.with_export_info(replace(bundle.manifest.export_info, calibrated_on_target=count))
        return bundle.with_score("val", score).with_gate(gate)

    def _gate(self, results: Sequence[Result], score: Score, postprocess: Postprocess, max_drop_points: float) -> Gate:
        task = self._task
        ours = [task.apply_thresholds(result, postprocess) for result in results]
        fp32 = [task.apply_thresholds(result, postprocess) for result in self._fp32_results]
        expected = None
        if score.product is Product.ONE_LABEL:
            expected = expected_drop(ours, fp32, [sample.labels for sample in self._val])
        return compare_with_fp32(
            score,
            self._fp32_score(postprocess),
            agreement=fmean(map(task.agree, ours, fp32)),
            max_drop_points=max_drop_points,
            similarity=fmean(map(task.similarity, ours, fp32)),
            expected=expected,
        )

    def _fp32_score(self, postprocess: Postprocess) -> Score:
        if postprocess not in self._fp32_scores:
            self._fp32_scores[postprocess] = self._task.score(self._fp32_results, self._val, postprocess)
        return self._fp32_scores[postprocess]

    @cached_property
    def _fp32_results(self) -> list[Result]:
        return self._results(self.fp32_stage(self._trained.postprocess).runner, "Scoring FP32")

    @cached_property
    def _tuned(self) -> Postprocess:
        """Thresholds for this input size and val split. They come from FP32, so that they flatter no quantization."""
        return self._task.tune_thresholds(self._trained.postprocess, self._fp32_results, self._val)

    def _results(self, runner: Runner, title: str) -> list[Result]:
        trained = self._trained
        return results_for_scoring(
            runner=runner,
            samples=self._val,
            pixels=self._prepared.pixels(trained.preprocess),
            preprocess=trained.preprocess,
            postprocess=trained.postprocess,
            classes=trained.classes,
            title=title,
        )

    def _inputs(self, count: int) -> list[np.ndarray]:
        pixels = self._prepared.pixels(self._trained.preprocess)
        return [pixels(sample)[window].copy() for sample, window in self._chosen(count)]

    def _chosen(self, count: int) -> list[tuple[Sample, int]]:
        """Choose photos and their windows from train, in turn with the target's if the network is adapted to one."""
        preprocess = self._trained.preprocess
        turns = itertools.zip_longest(
            balanced_inputs(self._prepared.dataset.split("train"), preprocess, count),
            balanced_inputs(self._target, preprocess, count),
        )
        return [each for turn in turns for each in turn if each][:count]


def _excess_points(bundle: StagedBundle) -> float:
    gate = bundle.manifest.gate_result
    assert gate is not None
    return gate.excess_points
