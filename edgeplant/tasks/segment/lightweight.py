"""A light UNet on any timm encoder, with the decoder blocks of segmentation-models-pytorch.

It departs from that library's `Unet` where most of the time goes: each skip is thinned by a 1x1 convolution first, and
the decoder stops at the encoder's finest features, from which the logits are enlarged.
"""

from __future__ import annotations

from itertools import pairwise

from segmentation_models_pytorch.base.modules import Conv2dReLU
from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoderBlock
from timm.models.efficientnet import EfficientNetFeatures
from timm.models.mobilenetv3 import MobileNetV3Features
from torch import Tensor, nn

from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks.backbones import Pyramid, has_batch_norm, scaled
from edgeplant.tasks.segment.segmenter import Segmenter


class LightUnet(Segmenter):
    """A UNet on a timm encoder. `model.stages` is its depth, and `model.width` scales the decoder alone."""

    def __init__(self, model: ModelSettings, classes: int) -> None:
        super().__init__()
        encoder = Pyramid(model.name, model)
        self.encoder = encoder
        if isinstance(encoder.body, EfficientNetFeatures | MobileNetV3Features):  # which timm runs to their end
            del encoder.body.blocks[encoder.body.feature_info.get("stage")[-1] :]
        widths = [scaled(8 * stride, model.width) for stride in encoder.strides]
        self.skips = nn.ModuleList(
            Conv2dReLU(given, width, 1) for given, width in zip(encoder.channels, widths, strict=True)
        )
        self.blocks = nn.ModuleList(UnetDecoderBlock(coarse, fine, fine) for fine, coarse in pairwise(widths))
        self.head = nn.Conv2d(widths[0], classes, 1)
        if not encoder.body.pretrained_cfg.get("fixed_input_size"):
            self.allow_crops(encoder.strides[-1])
        self.lr_factor = 2.0 if has_batch_norm(encoder) else 0.3

    def stages(self, pixels: Tensor) -> list[Tensor]:
        return self.encoder.stages(pixels)

    def forward(self, pixels: Tensor) -> Tensor:
        *skips, maps = (thin(each) for thin, each in zip(self.skips, self.encoder(pixels), strict=True))
        for block, skip in zip(self.blocks[::-1], skips[::-1], strict=True):
            maps = block(maps, int(skip.shape[2]), int(skip.shape[3]), skip)
        return self.head(maps)
