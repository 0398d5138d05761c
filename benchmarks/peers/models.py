"""Each side's exports of the same weights, and the winner of a search from them. All are kept and used again."""

from pathlib import Path

from benchmarks.peers import levelled, material
from benchmarks.peers.material import WORK
from edgeplant import workflows

CONFIDENCE, IOU = 0.25, 0.7  # Ultralytics' defaults, and ours for its checkpoints
SQUARE = (levelled.FRAME_SIZE, levelled.FRAME_SIZE)  # what Ultralytics exports by default
SHAPED = (512, 288)  # what edgeplant exports for a 1280x720 camera
SEARCH_MINUTES = 30


def ours(engine: str, precision: str = "int8") -> Path:
    if not (bundle := WORK / f"ours-{engine}-{precision}").exists():
        settings = {"export.engine": engine, "export.precision": precision, "export.conf": CONFIDENCE}
        workflows.export(levelled.train(), bundle, settings | {"model.imgsz": SHAPED}, material.frames())
    return bundle


def theirs(engine: str, size_wh: tuple[int, int], precision: str = "int8") -> Path:
    """Ultralytics' own export, calibrated on the same train frames."""
    name = f"theirs-{precision}-{size_wh[0]}x{size_wh[1]}"
    if not (model := WORK / (f"{name}_openvino_model" if engine == "openvino" else f"{name}.onnx")).exists():
        from ultralytics import YOLO

        int8 = {"quantize": 8, "data": material.frames() / "data.yaml", "split": "train"} if precision == "int8" else {}
        kind = "openvino" if engine == "openvino" else "onnx"
        Path(YOLO(levelled.train()).export(format=kind, imgsz=size_wh[::-1], device="cpu", **int8)).rename(model)
    return model


def study() -> Path:
    """Its models have Ultralytics' confidence, so that both sides have as many boxes to make."""
    if not ((folder := WORK / "study") / "best").exists():
        settings = {"train.init": levelled.train(), "search.budget": f"{SEARCH_MINUTES}m", "export.conf": CONFIDENCE}
        workflows.search(material.frames(), folder, settings, overwrite=True)
    return folder
