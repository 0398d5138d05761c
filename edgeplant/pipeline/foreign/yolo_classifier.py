"""A checkpoint of Ultralytics' task `classify`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torchvision import transforms

from edgeplant.pipeline.foreign.model import ZERO_TO_ONE, ForeignModel
from edgeplant.pipeline.foreign.torch_files import load_classifier
from edgeplant.store.imported_settings import ImportedSettings
from edgeplant.tasks.classify.yolo import weights_of
from edgeplant.tasks.objects.published_yolo import unpickle

_DEFAULT_SIDE = 224


def read_yolo_classifier(path: Path, given: ImportedSettings) -> ForeignModel:
    yolo, training = unpickle(path)
    settings: dict[str, Any] = {
        "name": Path(str(yolo.yaml.get("yaml_file", path.name))).stem,
        "imgsz": np.max(training.get("imgsz") or _DEFAULT_SIDE).item(),
        "resize": "crop",
        "interpolation": "bilinear",
        **ZERO_TO_ONE,
    }
    # Its trainer saves the steps by which it validated, and its predictor repeats them.
    for step in getattr(getattr(yolo, "transforms", None), "transforms", ()):
        if isinstance(step, transforms.Normalize):
            settings |= {"mean": list(map(float, step.mean)), "std": list(map(float, step.std))}
    count = yolo.model[-1].linear.out_features
    names = yolo.names if isinstance(yolo.names, dict) else dict(enumerate(yolo.names))
    classes = tuple(str(names.get(index, index)) for index in range(count))
    return ForeignModel("classify", count, classes, settings, partial(load_classifier, weights_of(yolo), path=path))
