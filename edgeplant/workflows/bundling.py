"""Making bundles from one network: its ONNX file and FP32 answers are made once, for any number of them."""

from __future__ import annotations

import logging
import time
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from edgeplant import __version__
from edgeplant.compress import get_converter
from edgeplant.compress.onnx_export import export_onnx
from edgeplant.compress.presets import Calibration, resolve_calibration
from edgeplant.data.subsets import balanced_subset
from edgeplant.metrics.gate import compare_with_fp32
from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.engines import open_engine
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import sha256_of, write_document
from edgeplant.runtime.machine import default_threads
from edgeplant.runtime.manifest import FORMAT_VERSION, REFERENCES, TRAINED_ON, Manifest, ModelEntry
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.progress import track
from edgeplant.runtime.results import Result
from edgeplant.store.model_settings import ExportSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Run
from edgeplant.workflows.preparing import Material

log = logging.getLogger("edgeplant")
CHECKED_PHOTOS = 8  # on which the ONNX file must match torch
REFERENCE_PHOTOS = 3


@dataclass
class Bundler:
    network: nn.Module
    recipe: Recipe
    postprocess: Postprocess
    material: Material
    onnx_file: Path  # where the FP32 model is kept meanwhile

    def __post_init__(self) -> None:
        self.pixels = self.material.pixels(self.recipe.model.imgsz)
        self.onnx_difference = export_onnx(self.network, self.onnx_file, self._train_inputs(CHECKED_PHOTOS))

    def draft(self, settings: ExportSettings, folder: Path) -> None:
        """A bundle that is only good for timing: roughly calibrated, and not scored."""
        if calibration := resolve_calibration(settings):
            calibration = calibration.model_copy(update={"samples": 4, "bias_correction": "none"})
        self._write(settings, calibration, folder)

    def bundle(self, settings: ExportSettings, run: Run, folder: Path) -> Manifest:
        """A whole bundle, scored on val by the runtime and compared with FP32."""
        manifest = self._write(settings, resolve_calibration(settings), folder)
        bundle, task, dataset = Bundle(folder), self.material.task, self.material.dataset
        val = dataset.split("val")
        results = [bundle.predict_prepared(self.pixels(sample)) for sample in track(val, "Scoring", len(val))]
        score, fp32 = (task.score(each, val, self.postprocess) for each in (results, self._fp32_results))
        agreement = sum(map(task.agree, results, self._fp32_results)) / len(val)
        trained_on = {"digests": sorted(set(run.splits()["train"].values()))}
        write_document(folder / TRAINED_ON, FORMAT_VERSION, trained_on)
        manifest = replace(
            manifest,
            hashes=manifest.hashes | {TRAINED_ON: sha256_of(folder / TRAINED_ON)},
            scores={"val": score.to_dict()},
            gate=compare_with_fp32(score, fp32, agreement, settings.max_drop).to_dict(),
            provenance=manifest.provenance | {"run": {k: v for k, v in run.provenance.items() if k != "skipped"}},
        )
        manifest.save(folder)
        return manifest

    @cached_property
    def _fp32_results(self) -> list[Result]:
        engine, dataset = open_engine("onnxruntime", self.onnx_file, default_threads()), self.material.dataset
        val = track(dataset.split("val"), "Scoring FP32", len(dataset.split("val")))
        return [self.postprocess(engine.run(self.pixels(sample)), dataset.classes) for sample in val]

    def _train_inputs(self, count: int) -> list[np.ndarray]:
        return [self.pixels(sample) for sample in balanced_subset(self.material.dataset.split("train"), count)]

    def _write(self, settings: ExportSettings, calibration: Calibration | None, folder: Path) -> Manifest:
        converter, dataset = get_converter(settings), self.material.dataset
        folder.mkdir(parents=True, exist_ok=True)
        model_file = folder / converter.FILES[0]
        if calibration is None:
            converter.convert(self.onnx_file, model_file)
        else:
            inputs = self._train_inputs(calibration.samples)
            calibration = calibration.model_copy(update={"samples": len(inputs)})
            log.info("Quantizing for %s, calibrated on %d train photos.", settings.engine, len(inputs))
            converter.quantize(self.onnx_file, model_file, calibration, inputs)
        layers = Counter(converter.layer_precisions(model_file))
        if (precision := "int8" if layers["int8"] else "fp32") != settings.precision:
            raise EdgeplantError(f"The {settings.engine} graph came out in {precision}. Try the other engine.")

        engine, references = open_engine(settings.engine, model_file, 1), self._train_inputs(REFERENCE_PHOTOS)
        outputs = [engine.run(pixels)[0][0].copy() for pixels in references]
        np.savez_compressed(folder / REFERENCES, inputs=references, outputs=outputs)
        preprocess = Preprocess(self.recipe.model.imgsz)
        manifest = Manifest(
            task=self.material.task.name,
            classes=dataset.classes,
            models=(ModelEntry("main", settings.engine, precision, converter.FILES, preprocess, self.postprocess),),
            photo_size_wh=self.material.photo_size_wh,
            hashes={name: sha256_of(folder / name) for name in (*converter.FILES, REFERENCES)},
            provenance=self._provenance(calibration, dict(layers), engine.details["version"]),
        )
        manifest.save(folder)
        return manifest

    def _provenance(self, calibration: Calibration | None, layers: dict[str, int], version: str) -> dict[str, Any]:
        # Of the data section, only what decides the split: a bundle travels, and paths are private.
        kept: Any = {"seed": True, "model": True, "train": True, "data": {"split", "group_by"}}
        return {
            "edgeplant": __version__,
            "engine_version": version,
            "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "recipe": self.recipe.model_dump(mode="json", include=kept),
            "onnx_difference_from_torch": self.onnx_difference,
            "calibration": calibration and calibration.model_dump(exclude={"format_version", "engine"}),
            "layers_by_precision": layers,
        }
