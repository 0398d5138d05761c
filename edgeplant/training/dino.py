"""What a frozen DINOv2 (Oquab and others, 2023) sees in photos, which changes little from laboratory to field."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import timm
import timm.data
import torch

from edgeplant.data.dataset import Sample
from edgeplant.data.pixels import prepare_each
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.training.network import Normalise

MODEL = "vit_small_patch14_dinov2.lvd142m"
_SEES = Preprocess((168, 168), reduced_jpeg=True)  # 224 px takes twice as long, and guesses no better
_BATCH = 16
_latest: dict[tuple[str, ...], np.ndarray] = {}  # a source's and a target's, which a sweep or search asks for again


@functools.cache
def _network() -> Any:
    """Or the kind of error that kept its weights away. The hub is asked once, since it is slow to give up."""
    try:
        with torch.random.fork_rng([]):  # the run's seed must not depend on whether this is the first call
            return timm.create_model(MODEL, pretrained=True, img_size=_SEES.size_wh).eval()
    except Exception as error:  # the hub's and its HTTP client's errors share no other base
        return type(error).__name__


def why_unavailable() -> str | None:
    cause = _network()
    return f"The pretrained weights of timm/{MODEL} cannot be had ({cause})." if isinstance(cause, str) else None


def features_of(samples: Sequence[Sample], device: torch.device) -> np.ndarray:
    """(photos, features): the class token, and the mean of the patches' tokens."""
    key = tuple(sample.digest for sample in samples)
    features = _latest.pop(key) if key in _latest else _computed(samples, device)
    _latest[key] = features
    while len(_latest) > 2:
        del _latest[next(iter(_latest))]
    return features


def _computed(samples: Sequence[Sample], device: torch.device) -> np.ndarray:
    network = _network()
    config = timm.data.resolve_model_data_config(network)
    normalise, rows, batch = Normalise(config["mean"], config["std"]).to(device), [], []
    network.to(device)
    try:
        for sample, prepared in prepare_each(samples, [_SEES], "Showing photos to DINOv2"):
            if not isinstance(prepared, list):
                raise EdgeplantError(f"{sample.path} can no longer be read: {prepared.reason}.")
            batch += prepared
            if len(batch) == _BATCH or sample is samples[-1]:
                with torch.no_grad():
                    tokens = network.forward_features(normalise(torch.from_numpy(np.concatenate(batch)).to(device)))
                rows.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1).half().cpu().numpy())
                batch.clear()
    finally:
        network.cpu()
    return np.concatenate(rows)
