"""What INT8 costs six networks on two datasets: edgeplant's default, beside plain INT8 and the engine's own quantizer.

    EDGEPLANT_DATA=FOLDER python benchmarks/int8.py [NETWORK ...]

Runs, models and scores are kept in benchmarks/work/int8/ and used again.
"""

import contextlib
import io
import json
import os
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from edgeplant import workflows
from edgeplant.compress.conversion import convert_model
from edgeplant.compress.onnx_export import export_onnx
from edgeplant.compress.presets import resolve_calibration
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

WORK = Path(__file__).parent / "work" / "int8"
DATA = Path(os.environ["EDGEPLANT_DATA"])
DATASETS = ("field-leaves", "beans")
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
# The engine's quantizer, set up for speed on this kind of CPU, on a model that is not prepared in any way.
UNPREPARED = {"equalise": False, "rounding": "nearest"}
PLAIN = {"onnxruntime": UNPREPARED | {"bias_correction": "none"}, "openvino": UNPREPARED}
KINDS = ("fp32", "edgeplant", "plain", "stock")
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
    plain = ExportSettings(engine=engine, calibration=PLAIN[engine])
    calibration = resolve_calibration(plain)
    convert_model(source, plain, folder / "plain", calibration, inputs[: calibration.samples])
    (folder / "stock").mkdir()
    quantize_with_defaults(engine, source.onnx_file, inputs, folder / "stock" / MODEL_FILES[engine])


def build(dataset_name: str, network: str) -> None:
    """Train one network, write its models for both engines, and store each one's answers on test."""
    folder = WORK / dataset_name / network
    if (folder / "answers.json").exists():
        return
    run = folder / "run"
    if not is_run(run):
        workflows.train(DATA / dataset_name, run, {"model.name": network, "model.imgsz": SIDE, **NETWORKS[network]})
    for engine in MODEL_FILES:
        if not (folder / engine / "edgeplant").exists():
            workflows.export(run, folder / engine / "edgeplant", {"export.engine": engine})

    manifest = read_manifest(folder / "onnxruntime" / "edgeplant")
    preprocess = manifest.models[0].preprocess
    dataset = load_dataset(DataSettings(root=DATA / dataset_name))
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


def print_accuracy(networks: list[str], engine: str) -> None:
    print(f"\n{engine}: test accuracy in FP32, then points lost (and the share of answers changed)\n")
    print("| Network | Dataset | FP32 | edgeplant | Plain INT8 | The engine's default |\n|---|---|---|---|---|---|")
    drops = defaultdict(list)
    for network in networks:
        for dataset_name in DATASETS:
            stored = json.loads((WORK / dataset_name / network / "answers.json").read_text())
            truth = np.array(stored["truth"])
            fp32 = np.array(stored[f"{engine} fp32"])
            cells = [network, dataset_name, f"{100 * np.mean(fp32 == truth):.1f}"]
            for kind in KINDS[1:]:
                answers = np.array(stored[f"{engine} {kind}"])
                drops[kind].append(100 * (np.mean(fp32 == truth) - np.mean(answers == truth)))
                cells.append(f"{drops[kind][-1]:.1f} ({np.mean(answers != fp32):.0%})")
            print(f"| {' | '.join(cells)} |")
    summaries = [f"{np.mean(points):.1f}, {max(points):.1f}" for points in drops.values()]
    print(f"| Mean, worst | | | {' | '.join(summaries)} |")


def print_times(networks: list[str]) -> None:
    print("\nEngine time in ms, on one thread\n")
    print("| Network | Engine | FP32 | edgeplant | Plain INT8 | The engine's default |\n|---|---|---|---|---|---|")
    for network in networks:
        for engine in MODEL_FILES:
            times = engine_ms(open_models(WORK / DATASETS[0] / network, engine))
            print(f"| {network} | {engine} | {' | '.join(f'{times[kind]:.2f}' for kind in KINDS)} |")


def main() -> None:
    networks = sys.argv[1:] or list(NETWORKS)
    for network in networks:
        for dataset_name in DATASETS:
            build(dataset_name, network)
    for engine in MODEL_FILES:
        print_accuracy(networks, engine)
    print_times(networks)


if __name__ == "__main__":
    main()
