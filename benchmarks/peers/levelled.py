"""The one-class YOLOv8n as a user would bring it: trained by Ultralytics' own trainer until val has levelled off.

It learns from single photos first, which allows mosaics, and ends on the frames at 512 px, which is then its size.
"""

import shutil
from pathlib import Path
from typing import Any

import torch

from benchmarks.peers import material
from benchmarks.peers.material import WORK

BEST = WORK / "best.pt"
FRAME_SIZE = 512
_COMMON = {"device": "cpu", "cache": "ram", "plots": False, "amp": False, "project": WORK, "exist_ok": True}
_ON_PHOTOS = {"imgsz": 128, "epochs": 45, "batch": 16, "nbs": 16, "warmup_epochs": 1, "close_mosaic": 5, "scale": 0.3}
_ON_FRAMES = {"imgsz": FRAME_SIZE, "epochs": 5, "batch": 4, "nbs": 4, "warmup_epochs": 0, "rect": True, "scale": 0.2}
_GENTLY = {"optimizer": "AdamW", "lr0": 0.0003}
_VAL_EVERY = 5  # epochs, on the photos


def train() -> Path:
    if not BEST.exists():
        on_photos = _train("yolov8n.yaml", material.leaves(), _ON_PHOTOS, _VAL_EVERY)
        shutil.copyfile(_train(on_photos, material.frames(), _ON_FRAMES | _GENTLY, val_every=1), BEST)
    return BEST


def _train(start: str | Path, data: Path, schedule: dict[str, Any], val_every: int) -> Path:
    from ultralytics import YOLO

    def choose_whether_to_validate(trainer: Any) -> None:
        trainer.args.val = (trainer.epoch + 1) % val_every == 0

    model = YOLO(start)
    model.add_callback("on_train_start", _speed_up)
    model.add_callback("on_train_epoch_start", choose_whether_to_validate)
    model.train(data=data / "data.yaml", name=f"levelled-{data.name}", **schedule, **_COMMON)
    return model.trainer.best


def _speed_up(trainer: Any) -> None:
    """Use channels last and, where the CPU has it, bfloat16. Ultralytics offers them only on a GPU."""
    predict = trainer.model.to(memory_format=torch.channels_last).predict

    def quicker(images: torch.Tensor) -> dict[str, Any]:
        with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
            raw = predict(images.contiguous(memory_format=torch.channels_last))
        feats = [maps.float() for maps in raw["feats"]]
        return {"boxes": raw["boxes"].float(), "scores": raw["scores"].float(), "feats": feats}

    trainer.model.predict = quicker
