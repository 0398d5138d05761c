"""The peer: ResNet-18 at 224 px, fine-tuned, quantized with NNCF's defaults and run by OpenVINO.

It shares no training, export or inference code with edgeplant.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np

import edgeplant  # noqa: F401  (turns the libraries' telemetry off)

Photos = Sequence[tuple[Path, int]]
SIDE = 224
MEAN = np.float32([0.485, 0.456, 0.406])[:, None, None] * 255
SCALE = 1 / (np.float32([0.229, 0.224, 0.225])[:, None, None] * 255)


def prepare(bgr: np.ndarray) -> np.ndarray:
    """(1, 3, 224, 224) float32, normalised as ImageNet models expect."""
    planes = cv2.resize(bgr, (SIDE, SIDE)).transpose(2, 0, 1)[::-1].astype(np.float32, order="C")
    planes -= MEAN
    planes *= SCALE
    return planes[None]


def build(train: Photos, val: Photos, model_file: Path, epochs: int) -> None:
    """Fine-tune, keep the epoch with the best val accuracy, quantize, and save OpenVINO's files."""
    import nncf
    import openvino as ov
    import timm
    import torch

    torch.manual_seed(0)
    (x, y), (val_x, val_y) = (
        (
            torch.from_numpy(np.concatenate([prepare(cv2.imread(str(path))) for path, _ in photos])),
            torch.tensor([label for _, label in photos]),
        )
        for photos in (train, val)
    )
    model = timm.create_model("resnet18", pretrained=True, num_classes=int(y.max()) + 1)
    model = model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=max(1, epochs) * -(-len(x) // 32))
    best = -1.0
    weights = model.eval().state_dict()
    for epoch in range(epochs):
        model.train()
        for batch in torch.randperm(len(x)).split(32):
            flipped = torch.stack([image.flip([d for d in (1, 2) if torch.rand(1) < 0.5]) for image in x[batch]])
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(flipped), y[batch]).backward()
            optimizer.step()
            schedule.step()
        model.eval()
        with torch.no_grad():
            accuracy = float((torch.cat([model(part) for part in val_x.split(32)]).argmax(1) == val_y).float().mean())
        print(f"stock, epoch {epoch + 1}: val accuracy {accuracy:.3f}", flush=True)
        if accuracy >= best:
            best, weights = accuracy, {name: value.clone() for name, value in model.state_dict().items()}
    model.load_state_dict(weights)
    converted = ov.convert_model(model, example_input=x[:1], input=[1, 3, SIDE, SIDE])
    calibration = nncf.Dataset([x[index][None].numpy() for index in torch.randperm(len(x))[:300]])
    ov.save_model(nncf.quantize(converted, calibration), model_file)


def load(model_file: Path, threads: int) -> Callable[[np.ndarray], int]:
    """A function from a BGR array to a class index."""
    import openvino as ov

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    request = ov.Core().compile_model(model_file, "CPU", settings).create_infer_request()
    return lambda bgr: int(request.infer(prepare(bgr), share_inputs=True, share_outputs=True)[0].argmax())
