"""What the runtime costs on a device.

    EDGEPLANT_DATA=FOLDER python -m benchmarks.on_device [outside] [memory] [threads] [bfloat16]

The time outside the engine should be at most 10% of the engine's, and 0.3 ms more. A fresh Python that diagnoses one
frame with a bundle of 45 MB should peak under 250 MiB. The models are kept in benchmarks/work/on-device/.
"""

import logging
import subprocess
import sys
from pathlib import Path
from time import process_time_ns
from typing import Any
from unittest import mock

import cv2
import numpy as np

import edgeplant
from benchmarks import WORK, dataset_folder
from edgeplant import workflows
from edgeplant.data.synthetic import draw_dataset
from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.machine import machine_info, thread_counts

FOLDER = WORK / "on-device"
FRAME_WH = (1280, 720)
ENGINES = {"openvino": "OpenVINO", "onnxruntime": "ONNX Runtime"}
_LESIONS = {"data": "coffee-lesions", "model.stages": 2, "model.imgsz": "320x192", "model.width": 0.5}
_BRIEFLY = {"train.epochs": 4, "train.batch_size": 4, "train.freeze": 2, "train.limit": 200, "train.patience": 0}
TASKS: dict[str, dict[str, Any]] = {
    "classify": {"data": "coffee-symptoms", "train.epochs": 1, "train.limit": 128},
    "classify-small": {"data": "coffee-symptoms", "model.stages": 2, "model.imgsz": 32, "train.epochs": 3},
    "instances": {**_LESIONS, **_BRIEFLY, "task": "instances", "model.name": "yolo-resnet18-seg"},
    "segment": {**_LESIONS, "model.name": "unet-resnet18", "train.epochs": 2, "train.limit": 120},
}
ROUNDS = 9
MOST_MIB = 250
LOAD_AND_PREDICT = """
import sys, numpy, edgeplant
edgeplant.load(sys.argv[1]).predict(numpy.zeros((720, 1280, 3), numpy.uint8))
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def of_task(name: str, engine: str) -> Path:
    """Briefly trained: enough to find things, on which the time of decoding depends."""
    if not (bundle := FOLDER / f"{name}-{engine}").exists():
        if name == "lesion-vote":
            workflows.compose(of_task("segment", engine), of_task("classify-small", engine), bundle)
        else:
            settings = dict(TASKS[name])
            run = workflows.train(dataset_folder(settings.pop("data")), FOLDER / f"{name}-run", settings)
            workflows.export(run.folder, bundle, {"export.engine": engine, "export.calibration.samples": 32})
    return bundle


def frames() -> list[np.ndarray]:
    photos = sorted((dataset_folder("coffee-lesions") / "images" / "val").glob("*.jpg"))[:20]
    return [cv2.resize(cv2.imread(str(photo)), FRAME_WH) for photo in photos]


@mock.patch("edgeplant.runtime.bundle.perf_counter_ns", process_time_ns)
def in_turns(bundles: list[Bundle], shown: list[np.ndarray]) -> np.ndarray:
    """Each bundle's milliseconds in the engine and outside it, (bundles, 2): the mean of each frame's median.

    They are the process's CPU time, which other jobs disturb little. So the bundles must run on one thread.
    """
    cv2.setNumThreads(1)
    times = np.zeros((len(bundles), ROUNDS, len(shown), 2))
    for turn in range(ROUNDS):
        for own, bundle in zip(times, bundles, strict=True):
            for number, frame in enumerate(shown):
                start = process_time_ns()
                bundle.predict(frame)
                whole = process_time_ns() - start
                own[turn, number] = bundle.last_engine_ns[1], whole - bundle.last_engine_ns[1]
    return np.median(times, axis=1).mean(axis=1) / 1e6


def resnet18(engine: str, precision: str) -> Path:
    """The whole network at 224 px, which is 45 MB in FP32. Its time and memory do not depend on its training."""
    if not (bundle := FOLDER / f"resnet18-{engine}-{precision}").exists():
        if not (data := FOLDER / "drawn").exists():
            draw_dataset(data, {"train": 2, "val": 1})
        run = workflows.train(data, FOLDER / "resnet18-run", {"model.name": "resnet18", "train.epochs": 1})
        workflows.export(run.folder, bundle, {"export.engine": engine, "export.precision": precision})
    return bundle


def outside() -> None:
    rows = [(task, engine) for task in (*TASKS, "lesion-vote") for engine in ENGINES]
    bundles = [edgeplant.load(of_task(*row), threads=1) for row in rows]
    shown = frames()
    print(f"A vote finds {np.mean([len(bundles[-1].predict(frame).boxes) for frame in shown]):.1f} lesions a frame.")
    for (task, engine), (inside_ms, outside_ms) in zip(rows, in_turns(bundles, shown), strict=True):
        allowed_ms = inside_ms / 10 + 0.3
        verdict = ", **missed**" if outside_ms > allowed_ms else ""
        print(f"| `{task}` | {ENGINES[engine]} | {inside_ms:.2f} | {allowed_ms:.2f} | **{outside_ms:.2f}**{verdict} |")


def memory() -> None:
    for engine, title in ENGINES.items():
        command = [sys.executable, "-c", LOAD_AND_PREDICT, resnet18(engine, "fp32")]
        peaks = [int(subprocess.check_output(command)) / 1024 for _ in range(2)]  # the first may fill a cache
        verdict = ", **missed**" if max(peaks) > MOST_MIB else ""
        print(f"| {title} | {peaks[0]:.0f} MiB | {peaks[1]:.0f} MiB{verdict} |")


def threads() -> None:
    if len(thread_counts()) == 1:
        print("Threads cannot be compared on one core.")
        return
    for engine, title in ENGINES.items():
        for bundle in (of_task("classify-small", engine), resnet18(engine, "fp32")):
            (profile,) = workflows.profile(bundle, seconds=3, frame_wh=FRAME_WH)
            timings = " | ".join(f"{ms:.3g} ms" for ms in profile.device["latency_ms_by_threads"].values())
            print(f"| {bundle.name} | {title} | {timings} | {profile.device['threads']} |")


def bfloat16() -> None:
    if "bf16" not in workflows.check_device("local")["packages"]["openvino"]["precisions"]:
        print("This CPU has no bfloat16.")
        return
    bundles = [edgeplant.load(resnet18("openvino", precision), threads=1) for precision in ("fp32", "bf16")]
    for bundle, (inside_ms, _) in zip(bundles, in_turns(bundles, frames()[:4]), strict=True):
        manifest = bundle.manifest
        size_mb = manifest.size_bytes(bundle.folder) / 1e6
        print(f"| {manifest.precision} | {inside_ms:.1f} ms | {size_mb:.0f} MB |")


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    print(f"{machine_info().to_dict()['cpu']}, with thread counts of {thread_counts()}.")
    parts = {part.__name__: part for part in (outside, memory, threads, bfloat16)}
    for name in sys.argv[1:] or parts:
        parts[name]()
