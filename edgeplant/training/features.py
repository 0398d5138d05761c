"""Features from a frozen, pretrained network, for checks that cannot wait for training."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import cv2
import numpy as np
import timm
import timm.data
import torch

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.training.memory import map_batches

MODEL = "resnet18.a1_in1k"
_BATCH_SIZE = 32


def load_extractor(side: int, device: torch.device) -> Callable[[Iterable[np.ndarray]], np.ndarray]:
    """Return a function from BGR pictures of any size to (pictures, features) float32.

    Every stage is pooled, not only the last: lesions differ in colour and texture, which the early stages hold.
    """
    try:
        network = timm.create_model(MODEL, pretrained=True, features_only=True)
    except Exception as error:  # the hub's client raises its own errors and those of its HTTP library
        raise EdgeplantError(
            f"The label check needs the pretrained weights of timm/{MODEL}, which could not be had "
            f"({type(error).__name__}). Connect to huggingface.co once, or give --no-label-check."
        ) from error
    network = network.eval().to(device)
    config = timm.data.resolve_model_data_config(network)
    mean = 255 * torch.tensor(config["mean"], device=device)
    std = 255 * torch.tensor(config["std"], device=device)

    @torch.inference_mode()
    def features_of(batch: list[np.ndarray]) -> np.ndarray:
        inputs = (torch.from_numpy(np.stack(batch).copy()).to(device) - mean) / std
        stages = network(inputs.permute(0, 3, 1, 2))
        return torch.cat([stage.mean(dim=(2, 3)) for stage in stages], dim=1).cpu().numpy()

    def extract(pictures: Iterable[np.ndarray]) -> np.ndarray:
        squares = (cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA)[..., ::-1] for picture in pictures)
        return np.concatenate(list(map_batches(features_of, squares, _BATCH_SIZE)))

    return extract
