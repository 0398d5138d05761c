"""Writing one network into bundle folders: its ONNX file is made once, for any number of them."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgeplant import __version__
from edgeplant.compress import get_converter
from edgeplant.compress.onnx_export import export_onnx, measure
from edgeplant.compress.presets import Calibration, needs_stand_in
from edgeplant.runtime.bundle import open_model
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.engines import Options
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.manifest import Manifest
from edgeplant.runtime.model_entry import REFERENCES, ModelEntry
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.stage import Stage
from edgeplant.store.model_settings import ExportSettings
from edgeplant.training.network import Network

log = logging.getLogger("edgeplant")
CHECKED_INPUTS = 8  # on which the ONNX file must match torch
REFERENCE_INPUTS = 3
_LARGE = 10_000  # values, from which a reference output is stored as float16


@dataclass(frozen=True)
class TrainedModel:
    """A network with what its bundles say of it, whether a run or a checkpoint brought it."""

    network: Network
    task: str
    classes: tuple[str, ...]
    preprocess: Preprocess
    postprocess: Postprocess
    trained_on: frozenset[str]  # photos' digests
    provenance: dict[str, Any]
    from_elsewhere: frozenset[str] = frozenset()  # those of `trained_on` that are not its own dataset's

    def stage(self) -> Stage:
        return Stage(self.classes, self.preprocess, self.postprocess, self.network.infer)


class BundleWriter:
    def __init__(
        self,
        trained: TrainedModel,
        inputs: Callable[[int], Sequence[np.ndarray]],
        photo_size_wh: tuple[int, int],
        onnx_file: Path,
    ) -> None:
        """`inputs` gives up to so many real model inputs. The FP32 model is kept at `onnx_file` meanwhile."""
        self.trained, self.inputs, self.photo_size_wh, self.onnx_file = trained, inputs, photo_size_wh, onnx_file
        checked = inputs(CHECKED_INPUTS)
        difference = export_onnx(trained.network, onnx_file, checked)
        self.facts = {"onnx_difference_from_torch": difference, **measure(trained.network, checked[0])}

    def write(
        self,
        settings: ExportSettings,
        calibration: Calibration | None,
        postprocess: Postprocess,
        folder: Path,
        floats: Sequence[str] = (),
    ) -> Manifest:
        """A bundle that runs, and is not yet scored. The layers `floats` are not quantized."""
        converter, trained = get_converter(settings), self.trained
        folder.mkdir(parents=True, exist_ok=True)
        model_file = folder / converter.FILES[0]
        inputs, started = self.inputs(calibration.samples) if calibration else [], time.monotonic()
        try:
            if calibration is None:
                converter.convert(self.onnx_file, model_file, settings.precision)
            else:
                calibration = calibration.model_copy(update={"samples": len(inputs)})
                log.info("Quantizing for %s, calibrated on %d inputs.", settings.engine, len(inputs))
                converter.quantize(self.onnx_file, model_file, calibration, inputs, floats)
        except (OSError, MemoryError):
            raise
        except Exception as error:  # the converters' own error types share no other base
            cause = " ".join(str(error).split())[:300]
            raise EdgeplantError(
                f"{settings.engine} fails on it ({cause}). Try another --engine or --precision."
            ) from error
        seconds, layers = time.monotonic() - started, Counter(converter.layer_precisions(model_file))
        if (precision := next((each for each in ("int8", "fp16") if layers[each]), "fp32")) != settings.precision:
            raise EdgeplantError(f"The {settings.engine} graph came out in {precision}. Try the other engine.")

        model = ModelEntry("main", settings.engine, precision, converter.FILES, trained.preprocess, postprocess)
        exact, references = needs_stand_in(settings.engine, calibration), self.inputs(REFERENCE_INPUTS)
        engine = open_model(model, folder, 1, Options(exact=exact))
        outputs: dict[str, Any] = {
            f"output_{number}_{index}": output.astype(np.float16) if output.size >= _LARGE else output.copy()
            for number, pixels in enumerate(references)
            for index, output in enumerate(engine.run(pixels))
        }
        np.savez_compressed(folder / REFERENCES, inputs=references, **outputs)
        manifest = Manifest(
            task=trained.task,
            classes=trained.classes,
            models=(model,),
            photo_size_wh=self.photo_size_wh,
            hashes={name: sha256_of(folder / name) for name in (*converter.FILES, REFERENCES)},
            provenance={
                "edgeplant": __version__,
                "engine_version": engine.details["version"],
                "stand_in": ("openvino" if settings.engine == "openvino" else "onnxruntime") if exact else None,
                "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
                "calibration": calibration and calibration.model_dump(exclude={"format_version", "engine"}),
                "conversion_seconds": round(seconds, 3),
                "layers_by_precision": dict(layers),
                "float_layers": list(floats),
                **self.facts,
                **trained.provenance,
            },
        )
        manifest.save(folder)
        return manifest
