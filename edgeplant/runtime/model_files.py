"""Telling a model's file, as other tools save it, from a run or a bundle."""

from __future__ import annotations

import shlex
from pathlib import Path

HUB_CONFIG = "config.json"  # in a Hugging Face folder
_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".onnx", ".pth.tar")
_NAME_THEMSELVES = (".onnx", ".pt")  # always, or if Ultralytics saved them


def is_model_file(path: Path) -> bool:
    """Whether a path is named like a model's file, or is a Hugging Face folder."""
    if path.is_dir():
        return (path / HUB_CONFIG).is_file()
    return path.name.lower().endswith(_SUFFIXES)


def export_advice(path: Path) -> str:
    """Say how to make a bundle of a model's file."""
    names_itself = path.is_dir() or path.suffix.lower() in _NAME_THEMSELVES
    model = "" if names_itself else " --model TIMM_NAME"
    return (
        f"Make a bundle of this model first: edgeplant export {shlex.quote(str(path))}{model} --data DATA --out BUNDLE"
    )
