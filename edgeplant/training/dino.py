"""Features from a frozen DINOv2 (Oquab and others, 2023), which change little from laboratory to field."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import timm
import timm.data
import torch

from edgeplant.data.dataset import Sample
from edgeplant.data.pixels import prepare_each
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.training.memory import map_batches
from edgeplant.training.network import Normalise

MODEL = "vit_small_patch14_dinov2.lvd142m"
_PREPROCESS = Preprocess((168, 168), reduced_jpeg=True)  # 224 px takes twice as long, and labels no better
_BATCH_SIZE = 16
_CACHED_SETS = 2  # a source's features and a target's, which a sweep or search asks for again


class DinoUnavailableError(EdgeplantError):
    """DINOv2's pretrained weights are not in the cache, and could not be downloaded."""


class DinoEncoder:
    """DINOv2, loaded on first use. Adaptations that share an encoder share its weights and its latest features."""

    def __init__(self) -> None:
        self._network: Any = None
        self._failure: str | None = None
        self._features: dict[tuple[str, ...], np.ndarray] = {}  # by the photos' digests; the most recently used last

    def load(self) -> None:
        """Load the weights, or raise DinoUnavailableError. The hub is asked only once, since it is slow to give up."""
        if self._network is None and self._failure is None:
            try:
                with torch.random.fork_rng([]):  # the run's seed must not depend on whether this is the first call
                    self._network = timm.create_model(MODEL, pretrained=True, img_size=_PREPROCESS.size_wh).eval()
            except Exception as error:  # the hub's and its HTTP client's errors share no other base
                self._failure = type(error).__name__
        if self._failure is not None:
            raise DinoUnavailableError(f"The pretrained weights of timm/{MODEL} cannot be had ({self._failure}).")

    def features_of(self, samples: Sequence[Sample], device: torch.device) -> np.ndarray:
        """Return (photos, features) float16: each photo's class token, and the mean of its patches' tokens."""
        key = tuple(sample.digest for sample in samples)
        features = self._features.pop(key, None)
        if features is None:
            features = self._compute(samples, device)
        self._features[key] = features
        if len(self._features) > _CACHED_SETS:
            del self._features[next(iter(self._features))]
        return features

    @torch.no_grad()
    def _compute(self, samples: Sequence[Sample], device: torch.device) -> np.ndarray:
        self.load()
        config = timm.data.resolve_model_data_config(self._network)
        normalise = Normalise(config["mean"], config["std"]).to(device)

        def features(batch: list[np.ndarray]) -> np.ndarray:
            tokens = self._network.forward_features(normalise(torch.from_numpy(np.stack(batch)).to(device)))
            return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1).half().cpu().numpy()

        self._network.to(device)
        try:
            return np.concatenate(list(map_batches(features, _inputs(samples), _BATCH_SIZE)))
        finally:
            self._network.cpu()


def _inputs(samples: Sequence[Sample]) -> Iterator[np.ndarray]:
    for sample, prepared in prepare_each(samples, [_PREPROCESS], "Showing photos to DINOv2"):
        if not isinstance(prepared, list):
            raise EdgeplantError(f"{sample.path} can no longer be read: {prepared.reason}.")
        yield prepared[0][0]
