"""A timm classifier's weights: in a file, or in a Hugging Face folder with their config.json."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import timm

from edgeplant.pipeline.foreign.model import IMAGENET, Changes, ForeignModel
from edgeplant.pipeline.foreign.torch_files import load_classifier, load_restricted, weights_in
from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.runtime.model_files import HUB_CONFIG
from edgeplant.store.imported_settings import ImportedSettings
from edgeplant.store.model_settings import ModelSettings
from edgeplant.store.section import validate

_HUB_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_USUAL_SIDES = (64, 96, 128, 160, 224, 256)
_TIMM_DEFAULTS = {"input_size": (3, 224, 224), "crop_pct": 0.875, "interpolation": "bicubic", **IMAGENET}


def weights_file(path: Path) -> Path:
    """Return the file that holds the weights: the path itself, or the one in a Hugging Face folder."""
    if not path.is_dir():
        return path
    for name in _HUB_WEIGHTS:
        if (path / name).is_file():
            return path / name
    raise EdgeplantError(f"{path} has a {HUB_CONFIG}, but no {' or '.join(_HUB_WEIGHTS)}. Download the whole folder.")


def read_timm(path: Path, given: ImportedSettings) -> ForeignModel:
    file = weights_file(path)
    config = _read_config(file.parent / HUB_CONFIG) if file.name in _HUB_WEIGHTS else {}
    saved = load_restricted(file)
    weights = weights_in(saved, file)
    stated_name = config.get("architecture") or saved.get("arch")  # timm's own trainer saves `arch`
    name = given.name or stated_name
    if not isinstance(name, str):
        raise EdgeplantError(
            f"{path} does not say which model it is. Give timm's name for it, as in --model resnet18, or for a teacher "
            "--teacher-model resnet18."
        )
    settings = {"name": name, **_settings_of(name, config)}
    network = partial(load_classifier, weights, path=file)
    model = validate(ModelSettings, settings | ({"imgsz": given.imgsz} if given.imgsz else {}), source=path)

    doubts: list[Changes] = []
    if not given.imgsz and not config:
        doubts += [{"imgsz": (side, side)} for side in _USUAL_SIDES]
    # The ports from TensorFlow have the same weights as their namesakes, and pad otherwise.
    namesake = name.partition(".")[0]
    namesake = namesake.removeprefix("tf_") if namesake.startswith("tf_") else f"tf_{namesake}"
    if not stated_name and timm.is_model(namesake):
        doubts.append({"name": namesake})
    class_count = network(model).head.out_features
    return ForeignModel("classify", class_count, _classes_of(config, class_count), settings, network, doubts=doubts)


def _read_config(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise EdgeplantError(f"{path} is damaged ({error}). Download it again.") from error
    if not isinstance(config, dict) or "architecture" not in config:
        raise EdgeplantError(f"{path} is not of a timm model. Export the model to ONNX, and give that file.")
    return config


def _settings_of(name: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """What timm's `create_transform` would do for this model, unless its config.json says otherwise."""
    if not timm.is_model(name):
        raise EdgeplantError(f"timm has no model {name!r}. {suggest(name, timm.list_models())}")
    try:
        registered = timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise EdgeplantError(f"{name}: {error}") from error
    # An old config.json has these keys at its top.
    stated = {**(registered.to_dict() if registered else {}), **config.get("pretrained_cfg", config)}
    values = _TIMM_DEFAULTS | {key: value for key, value in stated.items() if value}
    _, height, width = values["input_size"]
    return {
        "imgsz": (width, height),
        "resize": "stretch" if values.get("crop_mode") == "squash" else "crop",
        "crop_pct": min(values["crop_pct"], 1.0),
        **{key: values[key] for key in ("interpolation", "mean", "std")},
    }


def _classes_of(config: Mapping[str, Any], count: int) -> tuple[str, ...] | None:
    names: Any = config.get("label_names") or config.get("id2label") or config.get("labels") or []
    if isinstance(names, Mapping):
        names = [names.get(str(index)) for index in range(count)]
    if len(names) != count or None in names or names[0] == "LABEL_0":
        return None
    return tuple(map(str, names))
