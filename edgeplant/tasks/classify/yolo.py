"""Ultralytics' classifiers, such as yolo11n-cls, as a backbone under our linear head."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks.classify.network import Classifier
from edgeplant.tasks.objects import vendor


class _Backbone(nn.Module):
    """All of one of Ultralytics' classification models but its last linear layer."""

    def __init__(self, yolo: Any) -> None:
        super().__init__()
        *layers, head = yolo.model
        self.layers = nn.Sequential(*layers, head.conv)
        self.pretrained_cfg = {"mean": (0.0, 0.0, 0.0), "std": (1.0, 1.0, 1.0)}

    def forward(self, pixels: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(pixels))

    def forward_features(self, pixels: Tensor) -> Tensor:
        return self.layers(pixels)

    def forward_head(self, maps: Tensor) -> Tensor:
        return nn.functional.adaptive_avg_pool2d(maps, 1).flatten(1)


class YoloClassifier(Classifier):
    """It starts from a checkpoint that Ultralytics trained, and is not cut into stages."""

    def _build_backbone(self, model: ModelSettings) -> tuple[Any, int | None]:
        if model.pretrained:
            raise EdgeplantError(f"{model.name} starts from a checkpoint. Give --init {model.name}.pt, or a best.pt.")
        if model.stages is not None:
            raise EdgeplantError(f"{model.name} cannot be cut into stages. Leave model.stages out.")
        try:
            return _Backbone(vendor.tasks.ClassificationModel(f"{model.name}.yaml", nc=2, verbose=False)), None
        except FileNotFoundError as error:
            raise EdgeplantError(
                f"Ultralytics has no model {model.name}. Export yours to ONNX, and give that."
            ) from error


def weights_of(yolo: Any) -> dict[str, Tensor]:
    """Return the weights of one of Ultralytics' classification models: a `YoloClassifier`'s backbone's, and a head."""
    return _Backbone(yolo).state_dict() | yolo.model[-1].linear.state_dict(prefix="linear.")
