"""Grad-CAM (Selvaraju and others, 2017) on any classifier, by the grad-cam package."""

from __future__ import annotations

import math

import numpy as np
import torch
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from torch import Tensor, nn

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.tasks.classify.network import Classifier


def grad_cam(network: Classifier, rgb: np.ndarray, class_id: int) -> np.ndarray:
    """Where in a model input the network sees a class: (height, width) float32, from 0 to 1."""
    tapped = _Tapped(network, rgb.shape[:2])
    pixels = torch.from_numpy(rgb).permute(2, 0, 1)[None]
    with GradCAM(tapped, [tapped.layer], tapped.as_maps) as cam:
        return cam(pixels, [ClassifierOutputTarget(class_id)])[0]


class _Tapped(nn.Module):
    """The classifier with channels first, as grad-cam expects, and a layer that gives its last feature maps."""

    def __init__(self, network: Classifier, size_hw: tuple[int, ...]) -> None:
        super().__init__()
        self.network = network
        self.tap = nn.Identity()
        self.size_hw = size_hw
        self.is_whole = network.last_level is None
        self.prefix = getattr(network.backbone, "num_prefix_tokens", 0) if self.is_whole else 0

    @property
    def layer(self) -> nn.Module:
        """The layer to explain. With a class token that is before the last attention, after which only it counts."""
        norms = [module for name, module in self.network.backbone.named_modules() if name.endswith(".norm1")]
        return norms[-1] if self.prefix and norms else self.tap

    def forward(self, pixels: Tensor) -> Tensor:
        network = self.network
        pixels = pixels.permute(0, 2, 3, 1)
        if not self.is_whole:
            return network.head(self.tap(network.cut_maps(pixels)).mean(dim=(2, 3)))
        maps = self.tap(network.backbone.forward_features(network.normalise(pixels)))
        return network.head(network.pool(maps))

    def as_maps(self, given: Tensor) -> Tensor:
        """The layer's output as (batch, channels, height, width), also from channels last or a row of tokens."""
        if not isinstance(given, Tensor):
            raise EdgeplantError("This backbone has several branches, and no one map to explain. Cut it with --stages.")
        if given.ndim == 4:
            if self.is_whole:
                channels = self.network.backbone.num_features
                if given.shape[3] == channels and given.shape[1] != channels:
                    return given.permute(0, 3, 1, 2)
            return given
        patches = given[:, self.prefix :]
        rows = round(math.sqrt(patches.shape[1] * self.size_hw[0] / self.size_hw[1]))
        if patches.shape[1] % rows:
            raise EdgeplantError("This backbone's tokens form no grid, so they cannot be laid over the photo.")
        return patches.unflatten(1, (rows, -1)).permute(0, 3, 1, 2)
