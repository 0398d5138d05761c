"""torchvision's Faster R-CNN (Ren et al., 2015) and Mask R-CNN (He et al., 2017).

By their bare names they are the published ResNet-50 FPN models. On a timm backbone the heads are lighter, and the
anchors half the size, to suit lesions. `runtime.decode.rcnn` describes the outputs.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torchvision
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torchvision.models import detection
from torchvision.models.detection import faster_rcnn, mask_rcnn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import feature_pyramid_network as fpn

from edgeplant.runtime.decode import Postprocess
from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks.backbones import Pyramid, scaled
from edgeplant.tasks.base import WeightsUnavailableError
from edgeplant.tasks.objects.finder import UNTUNED_CONFIDENCE, Dense, Finder
from edgeplant.training.network import Normalise


@dataclass(frozen=True)
class Sizes:
    """The sizes of an R-CNN's heads."""

    channels: int
    hidden: int
    smallest_anchor: int
    proposals: int  # that the second stage judges
    trained_regions: int  # of each photo


PUBLISHED = Sizes(channels=256, hidden=1024, smallest_anchor=32, proposals=1000, trained_regions=512)
LIGHT = Sizes(channels=128, hidden=512, smallest_anchor=16, proposals=200, trained_regions=128)
_STRIDES = (4, 8, 16, 32)
_LEVELS = 5  # of the feature pyramid: those, and one more that is pooled from the last
_ANCHOR_RATIOS = (0.5, 1.0, 2.0)
_POOLED_SIDE = 7  # of the features that the box head reads for each region
_MASK_SIDE = 28
_MASK_LAYERS = 4  # at depth 1
_BATCH_NORM_EPSILON = 1e-5  # torch's default


class _ResNetFpn(BackboneWithFPN):
    def __init__(self, channels: int) -> None:
        layers = {f"layer{index + 1}": str(index) for index in range(4)}
        super().__init__(torchvision.models.resnet50(), layers, [256, 512, 1024, 2048], channels)
        self.normalise = Normalise(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)

    def stages(self, pixels: Tensor) -> list[Tensor]:
        return list(self.body(self.normalise(pixels)).values())

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        return super().forward(self.normalise(pixels))


class _TimmFpn(nn.Module):
    def __init__(self, name: str, model: ModelSettings, channels: int) -> None:
        super().__init__()
        self.body = Pyramid(name, model, _STRIDES)
        self.out_channels = channels
        self.fpn = fpn.FeaturePyramidNetwork(self.body.channels, channels, fpn.LastLevelMaxPool())

    def stages(self, pixels: Tensor) -> list[Tensor]:
        return self.body.stages(pixels)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        return self.fpn({str(index): maps for index, maps in enumerate(self.body(pixels))})


class Rcnn(Finder):
    """An R-CNN of torchvision's parts, without its resizing: the input is already what `Preprocess` made."""

    outputs_are_rows = True
    postprocess = Postprocess("rcnn", confidence=UNTUNED_CONFIDENCE)

    def __init__(self, model: ModelSettings, backbone: str | None, classes: int, outlined: bool) -> None:
        super().__init__()
        sizes = LIGHT if backbone else PUBLISHED
        channels = scaled(sizes.channels, model.width)
        hidden = scaled(sizes.hidden, model.width)
        anchor_sizes = tuple((sizes.smallest_anchor * 2**level,) for level in range(_LEVELS))
        parts: dict[str, Any] = {
            "backbone": _TimmFpn(backbone, model, channels) if backbone else _ResNetFpn(channels),
            "rpn_anchor_generator": AnchorGenerator(anchor_sizes, (_ANCHOR_RATIOS,) * _LEVELS),
            "box_head": faster_rcnn.TwoMLPHead(channels * _POOLED_SIDE**2, hidden),
            "box_predictor": faster_rcnn.FastRCNNPredictor(hidden, classes + 1),  # class 0 is the background
            "box_batch_size_per_image": sizes.trained_regions,
            "rpn_pre_nms_top_n_test": sizes.proposals,
            "rpn_post_nms_top_n_test": sizes.proposals,
            "rpn_pre_nms_top_n_train": 2 * sizes.proposals,
            "rpn_post_nms_top_n_train": 2 * sizes.proposals,
        }
        self.output_names = ("scores", "boxes", "class_ids")
        if outlined:
            layers = (channels,) * max(1, round(_MASK_LAYERS * model.depth))
            parts["mask_head"] = mask_rcnn.MaskRCNNHeads(channels, layers, dilation=1)
            parts["mask_predictor"] = mask_rcnn.MaskRCNNPredictor(channels, channels, classes + 1)
            self.output_names += ("masks",)
        whole = detection.MaskRCNN(**parts) if outlined else detection.FasterRCNN(**parts)
        self.backbone = whole.backbone
        self.rpn = whole.rpn
        self.roi_heads = whole.roi_heads
        self.size_hw = model.imgsz[::-1]
        self.classes = classes

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Infer as torchvision's heads do, except that the likeliest box always stays: engines crash on none."""
        heads = self.roi_heads
        sizes = [self.size_hw]
        features = self.backbone(pixels)
        proposals, _ = self.rpn(ImageList(pixels.permute(0, 3, 1, 2), sizes), features)
        logits, offsets = heads.box_predictor(heads.box_head(heads.box_roi_pool(features, proposals, sizes)))
        scores = logits.softmax(1)[:, 1:].reshape(-1)
        boxes = heads.box_coder.decode_single(offsets, proposals[0])[:, 4:].reshape(-1, 4)
        likely = torch.where((scores > heads.score_thresh) | (scores >= scores.max()))[0]
        scores = scores[likely]
        class_ids = likely % self.classes
        boxes = torch.minimum(boxes[likely].clamp(min=0), boxes.new_tensor(self.size_hw[::-1] * 2))
        apart = class_ids[:, None].to(boxes.dtype) * (max(self.size_hw) + 1)  # no box suppresses another class's
        kept = torchvision.ops.nms(boxes + apart, scores, heads.nms_thresh)[: heads.detections_per_img]
        scores, boxes, class_ids = scores[kept], boxes[kept], class_ids[kept]
        if not heads.has_mask():
            return scores, boxes, class_ids
        masks = heads.mask_predictor(heads.mask_head(heads.mask_roi_pool(features, [boxes], sizes)))
        own = masks.gather(1, (class_ids + 1).view(-1, 1, 1, 1).expand(-1, 1, _MASK_SIDE, _MASK_SIDE))
        return scores, boxes, class_ids, own[:, 0].sigmoid()

    def loss_and_dense(self, pixels: Tensor, objects: Tensor, owners: Tensor | None = None) -> tuple[Tensor, Dense]:
        targets = []
        for photo, rows in enumerate(objects):
            rows = rows[rows[:, 0] >= 0]
            targets.append({"boxes": rows[:, 1:], "labels": rows[:, 0].long() + 1})
            if owners is not None:
                numbers = torch.arange(1, len(rows) + 1, device=owners.device)
                targets[-1]["masks"] = (owners[photo] == numbers[:, None, None]).to(torch.uint8)
        sizes = [self.size_hw] * len(pixels)
        features = {name: maps.float() for name, maps in self.backbone(pixels).items()}
        with torch.autocast(pixels.device.type, enabled=False):  # bfloat16 would round anchors by several pixels
            proposals, rpn_losses = self.rpn(ImageList(pixels.permute(0, 3, 1, 2), sizes), features, targets)
        _, head_losses = self.roi_heads(features, proposals, sizes, targets)
        return torch.stack([*rpn_losses.values(), *head_losses.values()]).sum(), _dense_of(features)

    def dense(self, pixels: Tensor) -> Dense:
        return _dense_of(self.backbone(pixels))

    def prunable_outputs(self, pixels: Tensor) -> Sequence[Tensor]:
        return list(self.backbone(pixels).values())  # the heads keep their size, which `model.width` sets

    def fixed_layers(self) -> list[nn.Module]:
        return [layer for layer in self.backbone.fpn.layer_blocks.modules() if isinstance(layer, nn.Conv2d)]

    def stages(self, pixels: Tensor) -> list[Tensor]:
        return self.backbone.stages(pixels)

    def suppress_detections(self) -> None:
        self.roi_heads.box_predictor.cls_score.bias.data[0] += 10  # the background's

    def class_rows(self) -> dict[str, tuple[int, int]]:
        rows_per_class = {
            "box_predictor.cls_score": 1,
            "box_predictor.bbox_pred": 4,
            "mask_predictor.mask_fcn_logits": 1,
        }
        # The background's rows come first.
        return {
            f"roi_heads.{layer}.{part}": (rows, rows)
            for layer, rows in rows_per_class.items()
            for part in ("weight", "bias")
        }


def _dense_of(features: dict[str, Tensor]) -> Dense:
    return Dense({stride: features[str(level)] for level, stride in enumerate(_STRIDES)})


def build(model: ModelSettings, backbone: str | None, classes: int, outlined: bool) -> Rcnn:
    network = Rcnn(model, backbone, classes, outlined)
    network.lr_factor = 0.5 if backbone else 0.1  # the heads have no batch norm
    if backbone is None and model.pretrained:
        network.load_coco_weights(model, _coco_weights(model.name, outlined))
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.requires_grad_(False)  # as they were on COCO
    return network


def _coco_weights(name: str, outlined: bool) -> dict[str, Tensor]:
    published = detection.maskrcnn_resnet50_fpn if outlined else detection.fasterrcnn_resnet50_fpn
    try:
        with contextlib.redirect_stdout(sys.stderr):  # torch announces a download on stdout
            weights = published(weights="COCO_V1", progress=False).state_dict()
    except (OSError, RuntimeError) as error:
        raise WeightsUnavailableError(name, "download.pytorch.org", error) from error
    for key in [key for key in weights if key.endswith("running_var")]:
        # They were trained with an epsilon of 0, and our batch norms add theirs. In dead channels, that is everything.
        variance = weights[key]
        scale = key.replace("running_var", "weight")
        weights[scale] = weights[scale] * ((variance + _BATCH_NORM_EPSILON) / variance.clamp(min=1e-30)).sqrt()
    return weights
