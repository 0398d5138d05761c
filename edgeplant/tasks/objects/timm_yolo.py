"""YOLO on any timm backbone: YOLOv8's neck, box head and loss, with a class head of our own.

Where YOLOv8 asks of each class apart whether it is there, this asks whether there is an object, and then which class
it has. Every box teaches the first, and the second learns as fast as a classifier, since it reads the backbone's
deepest features directly, both at the place and averaged over the input. ReLU stands for SiLU, as it is kinder to INT8.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks.backbones import Pyramid, has_batch_norm, resampled, scaled
from edgeplant.tasks.objects import vendor
from edgeplant.tasks.objects.yolo import Predictions, Yolo

STRIDES = (8, 16, 32)
CHANNELS = (64, 128, 192)  # of the neck at each stride, at width 1
CLASS_GAIN = 1.5  # the weight of the class head's loss
LABEL_SMOOTHING = 0.05
TAUGHT_SHARE = 0.6  # of that loss, where there is a teacher of crops
TEMPERATURE = 2.0


class Neck(nn.Module):
    """Mixes the levels top down, then bottom up (Liu et al., 2018: Path Aggregation Network)."""

    def __init__(self, given: list[int], channels: list[int], blocks: int) -> None:
        super().__init__()
        conv, c2f = vendor.modules.Conv, vendor.modules.C2f
        self.inputs = nn.ModuleList(conv(*pair) for pair in zip(given, channels, strict=True))
        self.down = nn.ModuleList(c2f(channels[i] + channels[i + 1], channels[i], blocks) for i in (0, 1))
        self.shrink = nn.ModuleList(conv(channels[i], channels[i], k=3, s=2) for i in (0, 1))
        self.up = nn.ModuleList(c2f(channels[i] + channels[i + 1], channels[i + 1], blocks) for i in (0, 1))

    def forward(self, given: list[Tensor]) -> list[Tensor]:
        maps = [layer(each) for layer, each in zip(self.inputs, given, strict=True)]
        for i in (1, 0):
            maps[i] = self.down[i](torch.cat([maps[i], functional.interpolate(maps[i + 1], scale_factor=2.0)], 1))
        for i in (0, 1):
            maps[i + 1] = self.up[i](torch.cat([self.shrink[i](maps[i]), maps[i + 1]], 1))
        return maps


class TimmYolo(Yolo):
    """A neck and our heads on a `backbone`, which is a Pyramid at STRIDES, or its like."""

    def __init__(self, backbone: Any, model: ModelSettings, classes: int, outlined: bool) -> None:
        super().__init__(STRIDES, outlined)
        channels = [scaled(count, model.width) for count in CHANNELS]
        self.backbone = backbone
        self.neck = Neck(backbone.channels, channels, blocks=max(1, round(model.depth)))
        kind: Any = vendor.modules.Segment if outlined else vendor.modules.Detect
        kind.legacy = False  # Ultralytics leaves this class attribute as the last model that it built had it
        self.head = kind(nc=1, ch=channels, npr=channels[0]) if outlined else kind(nc=1, ch=channels)
        self.head.stride = torch.tensor(STRIDES, dtype=torch.float)
        self.head.bias_init()
        del self.head.dfl  # the runtime's job
        for module in (*self.neck.modules(), *self.head.modules()):
            if isinstance(module, vendor.modules.Conv):
                module.act = nn.ReLU(inplace=True)
        deepest = backbone.channels[-1]
        self.classes = nn.ModuleList(nn.Conv2d(count, classes, 1) for count in (*channels, deepest, deepest))
        if not has_batch_norm(backbone):
            self.lr_factor = 0.3

    def predictions(self, pixels: Tensor) -> Predictions:
        features = self.backbone(pixels)
        maps = self.neck(features)
        predictions = self.head.forward_head(maps, **self.head.one2many)
        *by_level, at_place, overall = self.classes
        deep = at_place(features[-1]) + overall(functional.adaptive_avg_pool2d(features[-1], 1))
        logits = [
            (layer(each) + resampled(deep, (int(each.shape[2]), int(each.shape[3])))).flatten(2)
            for layer, each in zip(by_level, maps, strict=True)
        ]
        predictions["classes"] = torch.cat(logits, 2)
        if self.outlined:
            predictions["proto"] = self.head.proto(maps[0])
        return predictions

    def scores(self, predictions: Predictions) -> Tensor:
        return super().scores(predictions) * predictions["classes"].float().softmax(1)

    def loss_of(self, predictions: Predictions, objects: Tensor, owners: Tensor | None) -> Tensor:
        as_one_class = torch.cat([objects[..., :1].clamp(max=0), objects[..., 1:]], dim=2)
        kind = _SegmentLoss if self.outlined else _DetectLoss
        labels = {"class_ids": objects[..., 0].long(), "taught": objects[..., 5:]}
        return self.yolo_loss(kind, predictions, as_one_class, owners, **labels)

    def stages(self, pixels: Tensor) -> list[Tensor]:
        return self.backbone.stages(pixels)

    def class_rows(self) -> dict[str, tuple[int, int]]:
        return {f"classes.{name}": (0, 1) for name, _ in self.classes.named_parameters()}


class _DetectLoss(vendor.loss.v8DetectionLoss):
    """Ultralytics' loss for one class, and cross-entropy at the places that it gives to an object."""

    def get_assigned_targets_and_loss(self, preds: Predictions, batch: dict[str, Any], **options: Any) -> Any:
        assigned, losses, parts = super().get_assigned_targets_and_loss(preds, batch, **options)
        given = assigned[0].bool()
        if given.any():
            photo, _ = given.nonzero(as_tuple=True)
            row = assigned[1].long()[given]
            logits = preds["classes"].transpose(1, 2)[given].float()
            losses[1] += CLASS_GAIN * _class_loss(logits, batch["class_ids"][photo, row], batch["taught"][photo, row])
        return assigned, losses, parts


def _class_loss(logits: Tensor, class_ids: Tensor, taught: Tensor) -> Tensor:
    """Cross-entropy, and where `taught` has a teacher's logits, the distance from its softened answers."""
    hard_loss = functional.cross_entropy(logits, class_ids, label_smoothing=LABEL_SMOOTHING)
    if not taught.shape[1]:
        return hard_loss
    ours, theirs = ((each / TEMPERATURE).log_softmax(1) for each in (logits, taught))
    soft_loss = TEMPERATURE**2 * functional.kl_div(ours, theirs, reduction="batchmean", log_target=True)
    return TAUGHT_SHARE * soft_loss + (1 - TAUGHT_SHARE) * hard_loss


class _SegmentLoss(vendor.loss.v8SegmentationLoss, _DetectLoss):
    """The same loss, with Ultralytics' own for masks."""


def build(model: ModelSettings, backbone: str, classes: int, outlined: bool) -> TimmYolo:
    return TimmYolo(Pyramid(backbone, model, STRIDES), model, classes, outlined)
