"""From a model's file to a network with its settings and the names of its classes, all checked on val."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from edgeplant.data.dataset import BACKGROUND, Dataset
from edgeplant.data.names import normalize_name
from edgeplant.pipeline.foreign.check import SettingsCheck
from edgeplant.pipeline.foreign.model import ForeignModel, Reader
from edgeplant.pipeline.foreign.onnx_file import read_onnx
from edgeplant.pipeline.foreign.timm_weights import read_timm
from edgeplant.pipeline.foreign.torch_files import classes_in_pickle
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.errors import EdgeplantError, require
from edgeplant.store.imported_settings import ImportedSettings
from edgeplant.store.model_settings import ModelSettings
from edgeplant.store.recipe import Recipe
from edgeplant.tasks import network_task
from edgeplant.training.network import Network

# The flags that set a key of the `model` section and are not named like it.
MODEL_FLAGS = {"name": "--model"}
TEACHER_FLAGS = {"name": "--teacher-model", "imgsz": "--teacher-imgsz"}


def reader_for(path: Path) -> Reader | None:
    """Return the reader of a model's file. None for a detector that Ultralytics saved, which needs no settings."""
    if not path.exists():
        raise EdgeplantError(f"{path} does not exist. Check the path.")
    if path.suffix.lower() == ".onnx":
        return read_onnx
    pickled = [] if path.is_dir() else classes_in_pickle(path)
    if not any(name.startswith("ultralytics.") for name in pickled):
        return read_timm
    if any(name.endswith(".Classify") for name in pickled):
        return require("edgeplant.pipeline.foreign.yolo_classifier").read_yolo_classifier
    return None


@dataclass(frozen=True)
class LoadedModel:
    """A file's model, under the settings that were given for it."""

    path: Path
    foreign: ForeignModel
    given: ImportedSettings
    settings: ModelSettings
    network: Network

    @classmethod
    def read(cls, path: Path, reader: Reader, given: ImportedSettings) -> LoadedModel:
        foreign = reader(path, given)
        changes = {"pretrained": False, "reduced_jpeg": False, **foreign.settings}
        if given.resize and given.resize != changes["resize"]:
            changes["crop_pct"] = 1.0  # the usual one is for the usual resize
        changes |= given.of_model
        settings = Recipe().changed({f"model.{key}": value for key, value in changes.items()}).model
        if foreign.task != "classify" and (settings.resize == "crop" or settings.crop_pct < 1):
            raise EdgeplantError(f"A crop would hide the photo's edges from {path}. Use --resize stretch or letterbox.")
        return cls(path, foreign, given, settings, foreign.network(settings))

    def has_names(self, dataset: Dataset) -> bool:
        """Whether its outputs can be named: by a flag, by its file, or by a dataset with as many classes."""
        return bool(self.given.classes or self.foreign.classes) or len(dataset.classes) == self.foreign.class_count

    def classes(self, dataset: Dataset) -> tuple[str, ...]:
        """Name its outputs. A dataset of folders or of labels in a column has its classes in sorted order."""
        count = self.foreign.class_count
        classes = tuple(self.given.classes or self.foreign.classes or dataset.classes)
        if len(classes) != count:
            source = "--classes names" if self.given.classes else f"{dataset.root} has"
            raise EdgeplantError(
                f"{self.path} has {count} classes, and {source} {len(classes)}. Give all of its classes in its own "
                "order, as --classes A,B,C."
            )
        if len(set(map(normalize_name, classes))) < count:
            raise EdgeplantError(f"Two classes of {self.path} have one name. Give each its own with --classes.")
        if dataset.classes[0] != BACKGROUND:
            return classes
        if normalize_name(classes[0]).strip("_ ") != BACKGROUND:
            raise EdgeplantError(
                f"A segmenter's first class must be {BACKGROUND}, not {classes[0]}. Correct --classes."
            )
        return (BACKGROUND, *classes[1:])

    def postprocess(self, dataset: Dataset, recipe: Recipe) -> Postprocess:
        """Return its decoding for a dataset that is in its classes."""
        task = network_task(self.foreign.task)
        postprocess = self.foreign.postprocess or task.postprocess(dataset, self.network)
        return replace(postprocess, **task.postprocess_overrides(recipe, dataset.classes))

    def check(self, dataset: Dataset, recipe: Recipe, flags: Mapping[str, str]) -> None:
        """Refuse its settings if others are far better on a dataset that is in its classes."""
        if self.given.check:
            task = network_task(self.foreign.task)
            SettingsCheck(self.foreign, task, dataset, self.postprocess(dataset, recipe)).run(self.settings, flags)


def with_models_own(given: ImportedSettings, recipe: Recipe) -> ImportedSettings:
    """Let --model and --imgsz describe the file, for one that is to be exported or trained and does not only teach."""
    own = recipe.model.model_fields_set & {"name", "imgsz"}
    return given.model_copy(update={key: getattr(recipe.model, key) for key in own})
