"""Writing one network's model files into bundle folders. Its ONNX file is made once, for any number of them."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeplant import __version__
from edgeplant.compress.conversion import convert_model
from edgeplant.compress.onnx_export import export_onnx, measure
from edgeplant.compress.presets import Calibration
from edgeplant.compress.source import ExportSource
from edgeplant.pipeline.export.staged import StagedBundle
from edgeplant.pipeline.model_io import TrainedModel
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.engines import Engine
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.manifest import Manifest
from edgeplant.runtime.model_entry import REFERENCES, ModelEntry
from edgeplant.store.model_settings import ExportSettings

log = logging.getLogger("edgeplant")
CHECKED_INPUTS = 8  # on which the ONNX file must match torch
REFERENCE_INPUTS = 3
_LARGE_OUTPUT = 10_000  # values, from which a reference output is stored as float16


class BundleWriter:
    """Exports a network to ONNX, checks that against torch, and converts it for any engine and precision."""

    def __init__(
        self,
        trained: TrainedModel,
        inputs: Callable[[int], Sequence[np.ndarray]],
        photo_size_wh: tuple[int, int],
        onnx_file: Path,
    ) -> None:
        """`inputs` gives up to so many real model inputs. The FP32 model is kept at `onnx_file` meanwhile."""
        self.onnx_file = onnx_file
        self._trained = trained
        self._inputs = inputs
        self._photo_size_wh = photo_size_wh
        checked = inputs(CHECKED_INPUTS)
        difference = export_onnx(trained.network, onnx_file, checked)
        size = measure(trained.network, checked[0])
        self._export_info = replace(
            trained.export_info,
            edgeplant=__version__,
            onnx_difference_from_torch=difference,
            parameters=size["parameters"],
            flops=size["flops"],
        )

    def write(
        self,
        settings: ExportSettings,
        calibration: Calibration | None,
        postprocess: Postprocess,
        folder: Path,
        float_layers: Sequence[str] = (),
    ) -> StagedBundle:
        """Stage a bundle that runs, and is not yet scored. The `float_layers` are not quantized."""
        trained = self._trained
        inputs: Sequence[np.ndarray] = ()
        if calibration is not None:
            inputs = self._inputs(calibration.samples)
            calibration = calibration.model_copy(update={"samples": len(inputs)})
            log.info("Quantizing for %s, calibrated on %d inputs.", settings.engine, len(inputs))
        source = ExportSource(trained.network, self.onnx_file)
        converted = convert_model(source, settings, folder, calibration, inputs, float_layers)
        engine = converted.open_on_host()
        _write_references(engine, self._inputs(REFERENCE_INPUTS), folder / REFERENCES)

        model = ModelEntry(
            name="main",
            engine=converted.engine,
            precision=converted.precision,
            files=converted.files,
            preprocess=trained.preprocess,
            postprocess=postprocess,
            input_format=converted.input_format,
        )
        export_info = replace(
            self._export_info,
            engine_version=engine.details["version"],
            stand_in=converted.stand_in,
            created=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            calibration=calibration.model_dump(exclude={"format_version", "engine"}) if calibration else None,
            conversion_seconds=round(converted.seconds, 3),
            layers_by_precision=converted.layers_by_precision,
            float_layers=list(float_layers),
        )
        manifest = Manifest(
            task=trained.task,
            classes=trained.classes,
            models=(model,),
            photo_size_wh=self._photo_size_wh,
            hashes={name: sha256_of(folder / name) for name in (*converted.files, REFERENCES)},
            provenance=export_info.to_dict(),
        )
        return StagedBundle(folder, manifest, trained.trained_on)


def _write_references(engine: Engine, inputs: Sequence[np.ndarray], path: Path) -> None:
    """Store some inputs with the engine's outputs, against which a device checks its own."""
    outputs: dict[str, Any] = {}
    for number, pixels in enumerate(inputs):
        for index, output in enumerate(engine.run(pixels)):
            stored = output.astype(np.float16) if output.size >= _LARGE_OUTPUT else output.copy()
            outputs[f"output_{number}_{index}"] = stored
    np.savez_compressed(path, inputs=inputs, **outputs)
