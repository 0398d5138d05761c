"""The errors that users are meant to read."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

_TRAIN_PACKAGES = (
    "albumentations",
    "bs4",
    "cleanlab",
    "defusedxml",
    "faster_coco_eval",
    "jinja2",
    "matplotlib",
    "moocore",
    "onnx",
    "pyarrow",
    "pydantic",
    "python_calamine",
    "pytorch_grad_cam",
    "safetensors",
    "scipy",
    "segmentation_models_pytorch",
    "sklearn",
    "timm",
    "torch",
    "torch_pruning",
    "torchvision",
    "yaml",
)
# Import name -> the extra that installs it. The engines' packages are in their own table.
_EXTRA_OF = {**dict.fromkeys(_TRAIN_PACKAGES, "train"), "ultralytics": "yolo", "ray": "ray"}
# These are needed on devices too, where edgeplant is no package of pip's, or its extras would replace JetPack's numpy.
_MQTT_REQUIREMENT = "paho-mqtt>=2"
_PHOTO_REQUIREMENTS = {"PIL": "pillow", "pillow_heif": "pillow-heif", "simplejpeg": "simplejpeg"}
_TABLE_REQUIREMENTS = {"pandas": "pandas"}  # only `to_dataframe` needs it


class EdgeplantError(Exception):
    """A failure whose message names the file or setting at fault, and the remedy."""


class DeviceError(EdgeplantError):
    """The device, or the link to it, is at fault, and not the model that was being tried."""


class BuildError(EdgeplantError):
    """The device's engine cannot compile a model's graph, whatever its weights."""


class PhotoError(EdgeplantError):
    """One photo cannot be read. Callers that handle many list it and go on."""

    def __init__(self, path: object, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"

    def to_dict(self) -> dict[str, str]:
        """The error as `predict --json` prints it."""
        return {"image": str(self.path), "error": self.reason}


def optional_packages() -> dict[str, str]:
    """Import name -> what to give `pip install`, for every package that the base install lacks."""
    # The engines import this module.
    from edgeplant.runtime.engines.spec import BASE_INSTALL
    from edgeplant.runtime.engines.table import engine_packages

    requirements = {name: f"edgeplant[{extra}]" for name, extra in _EXTRA_OF.items()}
    requirements["paho"] = _MQTT_REQUIREMENT
    requirements["rosbags"] = "rosbags"
    for name, package in engine_packages().items():
        if package.extra != BASE_INSTALL:
            requirements[name] = package.requirement
    return requirements


def missing_package(name: str) -> EdgeplantError:
    """The error for a package that is not installed, with the line that installs it."""
    package = name.partition(".")[0]
    target = (optional_packages() | _PHOTO_REQUIREMENTS | _TABLE_REQUIREMENTS).get(package, "edgeplant")
    return EdgeplantError(f'This needs the package {package}, which is not installed. Run: pip install "{target}"')


def require(name: str) -> ModuleType:
    """Import an optional package, or raise the error that says how to install it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise missing_package(error.name or name) from error


def suggest(word: str, choices: Iterable[str], most_listed: int = 30) -> str:
    """A sentence for an error message: the nearest choice, or else all of them."""
    known = {choice.casefold(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.casefold(), known, n=1):
        return f"Did you mean {known[nearest[0]]!r}?"
    if 0 < len(known) <= most_listed:
        return f"Choose from: {', '.join(known.values())}."
    return ""
