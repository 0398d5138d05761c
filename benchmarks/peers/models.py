"""Each side's exports of the same weights, and a model of every other task. All are kept and used again."""

from pathlib import Path
from typing import Any

from benchmarks.peers import material
from benchmarks.peers.material import DATA, WEIGHTS, WORK
from edgeplant import workflows

CONFIDENCE, IOU = 0.25, 0.7  # Ultralytics' defaults, and ours for its checkpoints
SQUARE, SHAPED = (640, 640), (640, 384)
_LESIONS = {"data": DATA / "coffee-lesions", "model.stages": 2, "model.imgsz": "320x192", "train.patience": 0}
TASKS: dict[str, dict[str, Any]] = {
    "classify": {"data": DATA / "coffee-symptoms", "train.epochs": 1, "train.limit": 128},
    "classify-small": {"data": DATA / "coffee-symptoms", "model.stages": 2, "model.imgsz": 32, "train.epochs": 3},
    "instances": {**_LESIONS, "task": "instances", "model.name": "yolo-resnet18-seg", "model.width": 0.5},
    "segment": {**_LESIONS, "model.name": "unet-resnet18", "model.width": 0.5, "train.epochs": 2, "train.limit": 120},
}
TASKS["instances"] |= {"train.epochs": 4, "train.batch_size": 4, "train.freeze": 2, "train.limit": 200}


def ours(engine: str, precision: str = "int8", square: bool = False) -> Path:
    """SHAPED is what a device with a 1280x720 camera gets of a 640 model."""
    if not (bundle := WORK / f"ours-{engine}-{precision}{'-square' * square}").exists():
        settings = {"export.engine": engine, "export.precision": precision, "export.conf": CONFIDENCE}
        size = {"model.imgsz": SQUARE if square else SHAPED}
        workflows.export(WEIGHTS, bundle, settings | size, material.frames())
    return bundle


def theirs(engine: str, size_wh: tuple[int, int], precision: str = "int8", weights: Path = WEIGHTS) -> Path:
    """Ultralytics' own export, calibrated on the same train frames."""
    name = f"theirs-{weights.stem}-{precision}-{size_wh[0]}x{size_wh[1]}"
    if not (model := WORK / (f"{name}_openvino_model" if engine == "openvino" else f"{name}.onnx")).exists():
        from ultralytics import YOLO

        int8 = {"quantize": 8, "data": material.frames() / "data.yaml", "split": "train"} if precision == "int8" else {}
        kind = "openvino" if engine == "openvino" else "onnx"
        Path(YOLO(weights).export(format=kind, imgsz=size_wh[::-1], device="cpu", **int8)).rename(model)
    return model


def of_task(name: str, engine: str) -> Path:
    """Briefly trained: enough to find things, on which the time of decoding depends."""
    if not (bundle := WORK / f"{name}-{engine}").exists():
        if name == "lesion-vote":
            workflows.compose(of_task("segment", engine), of_task("classify-small", engine), bundle)
        else:
            settings = dict(TASKS[name])
            run = workflows.train(settings.pop("data"), WORK / f"{name}-run", settings)
            workflows.export(run.folder, bundle, {"export.engine": engine, "export.calibration.samples": 32})
    return bundle
