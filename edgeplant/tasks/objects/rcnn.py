"""torchvision's Faster R-CNN (Ren et al., 2015) and Mask R-CNN (He et al., 2017).

By their bare names they are the published ResNet-50 FPN models. On a timm backbone the heads are lighter, and the
anchors half the size, to suit lesions. `runtime.decode.rcnn` describes the outputs.
"""

from __future__ import annotations

import contextlib
import sys
from dataclasses import dataclass
from typing import Any

import torch
import torchvision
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
from edgeplant.tasks.objects.finder import UNTUNED_CONFIDENCE, Finder
from edgeplant.training.network import Normalise


@dataclass(frozen=True)
class Sizes:
    channels: int
    hidden: int
    smallest_anchor: int
    proposals: int  # that the second stage judges
    trained_regions: int  # of each photo


PUBLISHED, LIGHT = Sizes(256, 1024, 32, 1000, 512), Sizes(128, 512, 16, 200, 128)


class _ResNetFpn(BackboneWithFPN):
    def __init__(self, size_wh: tuple[int, int], channels: int) -> None:
        layers = {f"layer{index + 1}": str(index) for index in range(4)}
        super().__init__(torchvision.models.resnet50(), layers, [256, 512, 1024, 2048], channels)
        self.normalise = Normalise((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))

    def stages(self, pixels: Tensor) -> list[Tensor]:
        return list(self.body(self.normalise(pixels)).values())

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        return super().forward(self.normalise(pixels))


class _TimmFpn(nn.Module):
    def __init__(self, name: str, model: ModelSettings, channels: int) -> None:
        super().__init__()
        self.body, self.out_channels = Pyramid(name, model, (4, 8, 16, 32)), channels
        self.fpn = fpn.FeaturePyramidNetwork(self.body.channels, channels, fpn.LastLevelMaxPool())

    def stages(self, pixels: Tensor) -> list[Tensor]:
        return self.body.stages(pixels)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        return self.fpn({str(index): maps for index, maps in enumerate(self.body(pixels))})


class Rcnn(Finder):
    """torchvision's parts, without its own resizing: the input is already what `Preprocess` made."""

    outputs_are_rows = True
    postprocess = Postprocess("rcnn", confidence=UNTUNED_CONFIDENCE)

    def __init__(self, model: ModelSettings, backbone: str | None, classes: int, outlined: bool) -> None:
        super().__init__()
        sizes = LIGHT if backbone else PUBLISHED
        channels, hidden = scaled(sizes.channels, model.width), scaled(sizes.hidden, model.width)
        parts: dict[str, Any] = {
            "backbone": _TimmFpn(backbone, model, channels) if backbone else _ResNetFpn(model.imgsz, channels),
            "rpn_anchor_generator": AnchorGenerator(
                tuple((sizes.smallest_anchor * 2**level,) for level in range(5)), ((0.5, 1.0, 2.0),) * 5
            ),
            "box_head": faster_rcnn.TwoMLPHead(channels * 7 * 7, hidden),
            "box_predictor": faster_rcnn.FastRCNNPredictor(hidden, classes + 1),  # class 0 is the background
            "box_batch_size_per_image": sizes.trained_regions,
        }
        for step in ("pre", "post"):
            parts |= {f"rpn_{step}_nms_top_n_test": sizes.proposals, f"rpn_{step}_nms_top_n_train": 2 * sizes.proposals}
        if outlined:
            parts["mask_head"] = mask_rcnn.MaskRCNNHeads(channels, (channels,) * max(1, round(4 * model.depth)), 1)
            parts["mask_predictor"] = mask_rcnn.MaskRCNNPredictor(channels, channels, classes + 1)
        whole = (detection.MaskRCNN if outlined else detection.FasterRCNN)(**parts)
        self.backbone, self.rpn, self.roi_heads = whole.backbone, whole.rpn, whole.roi_heads
        self.size_hw, self.classes = model.imgsz[::-1], classes
        self.output_names = ("scores", "boxes", "class_ids", *(("masks",) if outlined else ()))

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """As torchvision's heads infer, except that the likeliest box always stays: engines crash on having none."""
        heads, sizes, features = self.roi_heads, [self.size_hw], self.backbone(pixels)
        proposals, _ = self.rpn(ImageList(pixels.permute(0, 3, 1, 2), sizes), features)
        logits, offsets = heads.box_predictor(heads.box_head(heads.box_roi_pool(features, proposals, sizes)))
        scores = logits.softmax(1)[:, 1:].reshape(-1)
        boxes = heads.box_coder.decode_single(offsets, proposals[0])[:, 4:].reshape(-1, 4)
        likely = torch.where((scores > heads.score_thresh) | (scores >= scores.max()))[0]
        scores, class_ids = scores[likely], likely % self.classes
        boxes = torch.minimum(boxes[likely].clamp(min=0), boxes.new_tensor(self.size_hw[::-1] * 2))
        apart = class_ids[:, None].to(boxes.dtype) * (max(self.size_hw) + 1)
        kept = torchvision.ops.nms(boxes + apart, scores, heads.nms_thresh)[: heads.detections_per_img]
        scores, boxes, class_ids = scores[kept], boxes[kept], class_ids[kept]
        if not heads.has_mask():
            return scores, boxes, class_ids
        masks = heads.mask_predictor(heads.mask_head(heads.mask_roi_pool(features, [boxes], sizes)))
        own = masks.gather(1, (class_ids + 1).view(-1, 1, 1, 1).expand(-1, 1, 28, 28))
        return scores, boxes, class_ids, own[:, 0].sigmoid()

    def loss(self, pixels: Tensor, objects: Tensor, owners: Tensor | None = None) -> Tensor:
        targets = []
        for photo, rows in enumerate(objects):
            rows = rows[rows[:, 0] >= 0]
            targets.append({"boxes": rows[:, 1:], "labels": rows[:, 0].long() + 1})
            if owners is not None:
                numbers = torch.arange(1, len(rows) + 1, device=owners.device)
                targets[-1]["masks"] = (owners[photo] == numbers[:, None, None]).to(torch.uint8)
        sizes, features = [self.size_hw] * len(pixels), self.backbone(pixels)
        features = {name: maps.float() for name, maps in features.items()}
        with torch.autocast(pixels.device.type, enabled=False):  # bfloat16 would round anchors by several pixels
            proposals, first = self.rpn(ImageList(pixels.permute(0, 3, 1, 2), sizes), features, targets)
        _, second = self.roi_heads(features, proposals, sizes, targets)
        return torch.stack([*first.values(), *second.values()]).sum()

    def stages(self, pixels: Tensor) -> list[Tensor]:
        return self.backbone.stages(pixels)

    def suppress_detections(self) -> None:
        self.roi_heads.box_predictor.cls_score.bias.data[0] += 10

    def class_rows(self) -> dict[str, tuple[int, int]]:
        layers = {"box_predictor.cls_score": 1, "box_predictor.bbox_pred": 4, "mask_predictor.mask_fcn_logits": 1}
        return {f"roi_heads.{name}.{part}": (n, n) for name, n in layers.items() for part in ("weight", "bias")}


def build(model: ModelSettings, backbone: str | None, classes: int, outlined: bool) -> Rcnn:
    network = Rcnn(model, backbone, classes, outlined)
    network.lr_factor = 0.5 if backbone else 0.1  # the heads have no batch norm
    if backbone is None and model.pretrained:
        network.take_coco(model.name, _coco_weights(model.name, outlined), (model.width, model.depth) == (1, 1))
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
        variance, scale = weights[key], key.replace("running_var", "weight")
        weights[scale] = weights[scale] * ((variance + 1e-5) / variance.clamp(min=1e-30)).sqrt()
    return weights
