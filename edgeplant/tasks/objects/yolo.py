"""A YOLO's head and loss, whatever lies below them. `runtime.decode.yolo` describes the outputs."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from edgeplant.runtime.decode import Postprocess
from edgeplant.tasks.objects.finder import UNTUNED_CONFIDENCE, Finder

Predictions = dict[str, Any]  # as Ultralytics' losses take them: boxes, scores, feats, mask_coefficient, proto
_GAINS = SimpleNamespace(box=7.5, cls=0.5, dfl=1.5, overlap_mask=True)  # Ultralytics' defaults


class Yolo(Finder):
    def __init__(self, strides: tuple[int, ...], outlined: bool) -> None:
        super().__init__()
        self.outlined, self.postprocess = outlined, Postprocess("yolo", confidence=UNTUNED_CONFIDENCE, strides=strides)
        self.output_names = ("scores", "sides", *(("coefficients", "prototypes") if outlined else ()))

    def predictions(self, pixels: Tensor) -> Predictions:
        raise NotImplementedError

    def scores(self, predictions: Predictions) -> Tensor:
        return predictions["scores"].sigmoid()

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        predictions = self.predictions(pixels)
        masks = (predictions["mask_coefficient"], predictions["proto"]) if self.outlined else ()
        return self.scores(predictions), predictions["boxes"], *masks

    def yolo_loss(
        self, kind: type, head: Any, predictions: Predictions, objects: Tensor, owners: Tensor | None, **extra: Tensor
    ) -> Tensor:
        """Our targets, put to one of Ultralytics' losses."""
        photo, row = (objects[..., 0] >= 0).nonzero(as_tuple=True)
        size = objects.new_tensor(predictions["feats"][0].shape[:1:-1]) * self.postprocess.strides[0]
        start, end = objects[photo, row, 1:3] / size, objects[photo, row, 3:] / size
        boxes = torch.cat([(start + end) / 2, end - start], dim=1)
        batch = {"batch_idx": photo, "cls": objects[photo, row, 0], "bboxes": boxes, **extra}
        if owners is not None:
            batch["masks"] = owners[:, 2::4, 2::4]  # at the prototypes' resolution
        criterion = kind(SimpleNamespace(parameters=self.parameters, args=_GAINS, model=[head]))
        exact = {name: value.float() if isinstance(value, Tensor) else value for name, value in predictions.items()}
        exact["feats"] = [maps.detach()[:, :1].float() for maps in predictions["feats"]]  # for their shapes and type
        with torch.autocast(objects.device.type, enabled=False):  # bfloat16 would round corners by several pixels
            return criterion(exact, batch)[0].sum() / len(objects)
