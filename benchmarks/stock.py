"""The peer for speed: ResNet-18 at 224 px, quantized with NNCF's defaults and run by OpenVINO.

It shares no export or inference code with edgeplant. Its time does not depend on its training, so it is not fine-tuned.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np

import edgeplant  # noqa: F401  (turns the libraries' telemetry off)

Photos = Sequence[tuple[Path, int]]
SIDE = 224
CALIBRATION_PHOTOS = 300
MEAN = np.float32([0.485, 0.456, 0.406])[:, None, None] * 255
SCALE = 1 / (np.float32([0.229, 0.224, 0.225])[:, None, None] * 255)


def prepare(bgr: np.ndarray) -> np.ndarray:
    """(1, 3, 224, 224) float32, normalised as ImageNet models expect."""
    planes = cv2.resize(bgr, (SIDE, SIDE)).transpose(2, 0, 1)[::-1].astype(np.float32, order="C")
    planes -= MEAN
    planes *= SCALE
    return planes[None]


def build(train: Photos, model_file: Path) -> None:
    """Quantize ImageNet's network with a head for these photos' classes, and save OpenVINO's files."""
    import nncf
    import openvino as ov
    import timm
    import torch

    chosen = np.random.default_rng(0).permutation(len(train))[:CALIBRATION_PHOTOS]
    inputs = [prepare(cv2.imread(str(train[index][0]))) for index in chosen]
    model = timm.create_model("resnet18", pretrained=True, num_classes=len({label for _, label in train})).eval()
    converted = ov.convert_model(model, example_input=torch.from_numpy(inputs[0]), input=[1, 3, SIDE, SIDE])
    ov.save_model(nncf.quantize(converted, nncf.Dataset(inputs)), model_file)


def load(model_file: Path, threads: int) -> Callable[[np.ndarray], int]:
    """A function from a BGR array to a class index."""
    import openvino as ov

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    request = ov.Core().compile_model(model_file, "CPU", settings).create_infer_request()
    return lambda bgr: int(request.infer(prepare(bgr), share_inputs=True, share_outputs=True)[0].argmax())
