"""The names of the foundation models that a classifier can stand on. This module does not import torch."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class FoundationModel:
    timm_name: str
    needs_gpu: bool = False  # to be worth a place in the default search


FOUNDATION_MODELS = {
    "dinov2-small": FoundationModel("vit_small_patch14_dinov2.lvd142m"),
    "dinov2-base": FoundationModel("vit_base_patch14_dinov2.lvd142m", needs_gpu=True),
}
