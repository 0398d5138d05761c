"""A YOLO's head and loss, whatever lies below them. `runtime.decode.yolo` describes the outputs."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from edgeplant.runtime.decode import Postprocess
from edgeplant.tasks.objects.blocks import split_c2f_blocks
from edgeplant.tasks.objects.finder import UNTUNED_CONFIDENCE, Dense, Finder, reach_of

Predictions = dict[str, Any]  # as Ultralytics' losses take them: boxes, scores, feats, mask_coefficient, proto
_GAINS = SimpleNamespace(box=7.5, cls=0.5, dfl=1.5, overlap_mask=True)  # Ultralytics' defaults
_LEAST_CHANCE = 1e-4
_SHAPE_WEIGHT = 4.0  # of a box's relative change, against a score's
_MOST_MASKS = 100  # of a photo, by which pruning judges a channel


class Yolo(Finder):
    """The base class of YOLOs. A subclass supplies `head`, `predictions` and `loss_of`."""

    head: Any  # one of Ultralytics'
    splits_at_fixed_places = True
    refits_after_pruning = True
    trains_in_cpu_bfloat16 = True

    def __init__(self, strides: tuple[int, ...], outlined: bool) -> None:
        super().__init__()
        self.outlined = outlined
        self.postprocess = Postprocess("yolo", confidence=UNTUNED_CONFIDENCE, strides=strides)
        self.output_names = ("scores", "sides")
        if outlined:
            self.output_names += ("coefficients", "prototypes")

    def predictions(self, pixels: Tensor) -> Predictions:
        """The head's raw outputs."""
        raise NotImplementedError

    def loss_of(self, predictions: Predictions, objects: Tensor, owners: Tensor | None) -> Tensor:
        raise NotImplementedError

    def scores(self, predictions: Predictions) -> Tensor:
        """Each class's probability at each place: (batch, classes, places)."""
        return predictions["scores"].float().sigmoid()

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        predictions = self.predictions(pixels)
        outputs = (self.scores(predictions), predictions["boxes"])
        if self.outlined:
            return (*outputs, predictions["mask_coefficient"], predictions["proto"])
        return outputs

    def loss(self, pixels: Tensor, objects: Tensor, owners: Tensor | None = None) -> Tensor:
        return self.loss_of(self.predictions(pixels), objects, owners)

    def loss_and_dense(self, pixels: Tensor, objects: Tensor, owners: Tensor | None = None) -> tuple[Tensor, Dense]:
        predictions = self.predictions(pixels)
        return self.loss_of(predictions, objects, owners), self._dense_of(predictions)

    def dense(self, pixels: Tensor) -> Dense:
        return self._dense_of(self.predictions(pixels))

    def _dense_of(self, predictions: Predictions) -> Dense:
        features = dict(zip(self.postprocess.strides, predictions["feats"], strict=True))
        return Dense(features, self.scores(predictions), predictions["boxes"])

    def weighted_outputs(self, pixels: Tensor) -> list[Tensor]:
        scores, sides, *mask_parts = self(pixels)
        chances = scores.detach().clamp(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
        found = chances.amax(dim=1, keepdim=True)  # a place's box and mask count only where it sees an object
        reach = reach_of(sides)
        weighted = [
            scores / (chances * (1 - chances)).sqrt(),
            _SHAPE_WEIGHT * found * reach / reach.detach().mean(dim=1, keepdim=True).clamp(min=1),
        ]
        if mask_parts:
            coefficients, prototypes = mask_parts
            surest = found.topk(min(_MOST_MASKS, found.shape[2])).indices
            coefficients = (found * coefficients).take_along_dim(surest, dim=2)
            weighted.append(coefficients.mT @ prototypes.flatten(2) / math.sqrt(prototypes.shape[2:].numel()))
        return weighted

    def untie_channels(self) -> None:
        split_c2f_blocks(self)

    def fixed_layers(self) -> list[nn.Module]:
        branches = [*self.head.cv2, *self.head.cv3, *(self.head.cv4 if self.outlined else ())]
        prototypes = [self.head.proto.cv3.conv] if self.outlined else []
        return [*super().fixed_layers(), *(branch[-1] for branch in branches), *prototypes]

    def for_export(self) -> Any:
        copy = super().for_export()
        copy.untie_channels()
        return copy

    def yolo_loss(
        self, kind: type, predictions: Predictions, objects: Tensor, owners: Tensor | None, **extra: Tensor
    ) -> Tensor:
        """Put our targets to `kind`, one of Ultralytics' losses. `extra` goes into the batch that it reads."""
        photo, row = (objects[..., 0] >= 0).nonzero(as_tuple=True)
        rows, columns = predictions["feats"][0].shape[2:]
        size_wh = objects.new_tensor((columns, rows)) * self.postprocess.strides[0]
        start = objects[photo, row, 1:3] / size_wh
        end = objects[photo, row, 3:5] / size_wh
        boxes = torch.cat([(start + end) / 2, end - start], dim=1)
        batch = {"batch_idx": photo, "cls": objects[photo, row, 0], "bboxes": boxes, **extra}
        if owners is not None:
            batch["masks"] = owners[:, 2::4, 2::4]  # at the prototypes' resolution
        criterion = kind(SimpleNamespace(parameters=self.parameters, args=_GAINS, model=[self.head]))
        exact = {name: value.float() if isinstance(value, Tensor) else value for name, value in predictions.items()}
        exact["feats"] = [maps.detach()[:, :1].float() for maps in predictions["feats"]]  # for their shapes and type
        with torch.autocast(objects.device.type, enabled=False):  # bfloat16 would round corners by several pixels
            return criterion(exact, batch)[0].sum() / len(objects)
