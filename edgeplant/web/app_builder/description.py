"""What the app must know of a model beside its manifest. It judges a result by the field loop's own rules."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from edgeplant.field.judging import judge_for
from edgeplant.field.settings import Settings
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.manifest import MANIFEST, Manifest
from edgeplant.runtime.products import Product, Products
from edgeplant.runtime.vote import is_leaf

# The longest side of a photo in the history. Tiles are cut from the photo at its own scale.
_PHOTO_SIDE = 1600
_DETAILED_PHOTO_SIDE = 4096


def describe_model(bundle: Path, manifest: Manifest, settings: Settings) -> dict[str, Any]:
    """Return a Model, as app/config.js describes it."""
    first = manifest.models[0]
    judge = judge_for(manifest.classes, manifest.produces, first.postprocess, settings)
    severity = first.postprocess.severity
    first_classes = first.classes or manifest.classes
    leaves = [name for name in first_classes if is_leaf(name)]
    if severity is not None:
        leaves = [first_classes[index] for index in severity.leaf]
    return {
        "bundle": sha256_of(bundle / MANIFEST),
        "task": manifest.task,
        "annotation": _annotation(manifest.produces),
        "votes": manifest.vote is not None,
        "classes": manifest.classes,
        "diseases": [name for name in manifest.classes if name in judge.diseases and name not in leaves],
        "healthy": [name for name in manifest.classes if name in judge.healthy and name not in leaves],
        "leaves": leaves,
        "min_confidence": judge.min_confidence,
        "severity_over": None if severity is None else severity.over,
        "highest_grade": 0 if severity is None else len(severity.grades),
    }


def photo_side(manifest: Manifest) -> int:
    preprocess = manifest.models[0].preprocess
    if preprocess.tile_wh is not None:
        return _DETAILED_PHOTO_SIDE
    return max(_PHOTO_SIDE, *preprocess.size_wh)


def _annotation(produces: Products) -> str:
    if Product.CLASS_MAP in produces or Product.INSTANCE_MASKS in produces:
        return "outlines"
    if Product.BOXES in produces:
        return "boxes"
    return "labels" if Product.SEVERAL_LABELS in produces else "label"
