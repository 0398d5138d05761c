"""What INT8 costs six networks on field photos: edgeplant's default, beside the engine's own quantizer."""

import contextlib
import io
import json
import statistics
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks import WORK, Figures, dataset_folder
from edgeplant import workflows
from edgeplant.compress.conversion import convert_model
from edgeplant.compress.onnx_export import export_onnx
from edgeplant.compress.source import ExportSource
from edgeplant.data.load import load_dataset
from edgeplant.data.subsets import balanced_inputs
from edgeplant.pipeline.model_io import load_run
from edgeplant.runtime.engines import Engine, Options, open_engine
from edgeplant.runtime.manifest import read_manifest
from edgeplant.runtime.photos import read_photo
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.model_settings import ExportSettings
from edgeplant.store.run import is_run, read_run

FOLDER = WORK / "int8"
DATASET = "field-leaves"
FINE_TUNED = {"train.epochs": 4, "train.freeze": 2}
NETWORKS = {
    "mobilenetv2_100": FINE_TUNED,
    "mobilenetv3_small_100": FINE_TUNED,
    "mobilenetv4_conv_small": FINE_TUNED,
    "efficientnet_b0": FINE_TUNED,
    "efficientnet_lite0": FINE_TUNED,
    "dinov2-small": {"train.mode": "logistic"},
}
SIDE = 112
MODEL_FILES = {"onnxruntime": "model.onnx", "openvino": "model.xml"}
KINDS = ("fp32", "edgeplant", "stock")
STOCK_SAMPLES = 300  # NNCF's default
TIMING_ROUNDS = 15
TURN_S = 0.02


def quantize_with_defaults(engine: str, onnx_file: Path, inputs: list[np.ndarray], target: Path) -> None:
    """Call the engine's own quantizer as its manual does, with no option."""
    if engine == "openvino":
        import nncf
        import openvino as ov

        with contextlib.redirect_stdout(io.StringIO()):
            quantized = nncf.quantize(ov.convert_model(onnx_file), nncf.Dataset([pixels[None] for pixels in inputs]))
        ov.save_model(quantized, target, compress_to_fp16=False)
        return

    import onnx
    from onnxruntime import quantization

    name = onnx.load(onnx_file).graph.input[0].name
    feeds = ({name: pixels[None]} for pixels in inputs)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    quantization.quantize_static(onnx_file, target, Reader())


def write_peers(source: ExportSource, engine: str, inputs: list[np.ndarray], folder: Path) -> None:
    convert_model(source, ExportSettings(engine=engine, precision="fp32"), folder / "fp32")
    (folder / "stock").mkdir()
    quantize_with_defaults(engine, source.onnx_file, inputs, folder / "stock" / MODEL_FILES[engine])


def build(network: str) -> None:
    """Train one network, write its models for both engines, and store each one's answers on test."""
    folder = FOLDER / network
    if (folder / "answers.json").exists():
        return
    run = folder / "run"
    if not is_run(run):
        workflows.train(dataset_folder(DATASET), run, {"model.name": network, "model.imgsz": SIDE, **NETWORKS[network]})
    for engine in MODEL_FILES:
        if not (folder / engine / "edgeplant").exists():
            workflows.export(run, folder / engine / "edgeplant", {"export.engine": engine})

    manifest = read_manifest(folder / "onnxruntime" / "edgeplant")
    preprocess = manifest.models[0].preprocess
    dataset = load_dataset(DataSettings(root=dataset_folder(DATASET)))
    chosen = balanced_inputs(dataset.split("train"), preprocess, STOCK_SAMPLES)
    calibration_inputs = [preprocess(read_photo(sample.path))[0] for sample, _ in chosen]
    source = ExportSource(load_run(read_run(run)).network, folder / "fp32.onnx")
    export_onnx(source.network, source.onnx_file, calibration_inputs[:1])
    for engine in MODEL_FILES:
        if not (folder / engine / "stock").exists():
            write_peers(source, engine, calibration_inputs, folder / engine)

    test = dataset.split("test")
    inputs = [preprocess(read_photo(sample.path))[0] for sample in test]
    answers = {"truth": [manifest.classes.index(sample.labels[0]) for sample in test]}
    for engine in MODEL_FILES:
        for kind, model in open_models(folder, engine).items():
            answers[f"{engine} {kind}"] = [int(model.run(pixels)[0].argmax()) for pixels in inputs]
    (folder / "answers.json").write_text(json.dumps(answers))


def open_models(folder: Path, engine: str) -> dict[str, Engine]:
    return {
        kind: open_engine(
            engine,
            folder / engine / kind / MODEL_FILES[engine],
            threads=1,
            options=Options(precision="fp32" if kind == "fp32" else "int8"),
        )
        for kind in KINDS
    }


def engine_ms(models: dict[str, Engine]) -> dict[str, float]:
    """Each model's median processor time. They take short turns, so that other load falls on all alike."""
    pixels = np.random.default_rng(0).integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)
    times = defaultdict(list)
    for _ in range(TIMING_ROUNDS):
        for kind, model in models.items():
            model.run(pixels)  # fills the processor's caches
            turn_ends = time.process_time() + TURN_S
            while (start := time.process_time()) < turn_ends:
                model.run(pixels)
                times[kind].append(time.process_time() - start)
    return {kind: 1000 * statistics.median(seconds) for kind, seconds in times.items()}


def prepare() -> None:
    for network in NETWORKS:
        build(network)


def measure_network(network: str, engine: str) -> Figures:
    folder = FOLDER / network
    answers = json.loads((folder / "answers.json").read_text())
    return {
        "accuracy": {kind: np.mean(np.equal(answers[f"{engine} {kind}"], answers["truth"])) for kind in KINDS},
        "passed_gate": read_manifest(folder / engine / "edgeplant").gate["passed"],
        "ms": engine_ms(open_models(folder, engine)),
    }


def measure() -> Figures:
    return {engine: {network: measure_network(network, engine) for network in NETWORKS} for engine in MODEL_FILES}
