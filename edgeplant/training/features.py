"""Features from a frozen, pretrained network, for checks that cannot wait for training."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import cv2
import numpy as np
import timm
import timm.data
import torch

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.training.dino import MODEL
from edgeplant.training.memory import map_batches
from edgeplant.training.network import Normalise

_PATCH_SIDE = 14
_BATCH_SIZE = 16


def load_extractor(side: int, device: torch.device) -> Callable[[Iterable[np.ndarray]], np.ndarray]:
    """Return a function from BGR pictures of any size to (pictures, features) float32.

    The features are DINOv2's class token and its mean patch, at `side` pixels rounded to whole patches.
    """
    side = _PATCH_SIDE * round(side / _PATCH_SIDE)
    try:
        network: Any = timm.create_model(MODEL, pretrained=True, img_size=side)
    except Exception as error:  # the hub's client raises its own errors and those of its HTTP library
        raise EdgeplantError(
            f"The label check needs the pretrained weights of timm/{MODEL}, which could not be had "
            f"({type(error).__name__}). Connect to huggingface.co once, or give --no-label-check."
        ) from error
    network = network.eval().to(device)
    config = timm.data.resolve_model_data_config(network)
    normalise = Normalise(config["mean"], config["std"]).to(device)

    @torch.inference_mode()
    def features(batch: list[np.ndarray]) -> np.ndarray:
        tokens = network.forward_features(normalise(torch.from_numpy(np.stack(batch)).to(device)))
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1).cpu().numpy()

    def extract(pictures: Iterable[np.ndarray]) -> np.ndarray:
        squares = (cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA) for picture in pictures)
        inputs = (cv2.cvtColor(square, cv2.COLOR_BGR2RGB) for square in squares)
        return np.concatenate(list(map_batches(features, inputs, _BATCH_SIZE)))

    return extract
