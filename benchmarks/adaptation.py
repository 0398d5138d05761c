"""From PlantVillage's laboratory photos to leaf crops of PlantDoc, with no label from the field."""

import math
import shutil
from pathlib import Path

from benchmarks import WORK, Figures, dataset_folder
from benchmarks.scores import estimate
from edgeplant import workflows
from edgeplant.data.load import load_dataset
from edgeplant.runtime.files import sha256_of
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.run import read_run

FOLDER = WORK / "adaptation"
CROPS, TARGET = FOLDER / "crops", FOLDER / "target"
UNADAPTED, CONTROL, ADAPTED = FOLDER / "unadapted", FOLDER / "control", FOLDER / "adapted"
SETTINGS = {"data.label_map": "plantvillage-to-plantdoc", "model.imgsz": 96, "train.epochs": 6}


def _write_crops(laboratory: Path) -> None:
    """The crops of the shared classes, and those of train once more under names that say nothing."""
    shared = load_dataset(resolve_recipe(laboratory, SETTINGS).data).classes
    workflows.crops(dataset_folder("plantdoc"), CROPS, overrides={"data.label_map": {name: name for name in shared}})
    TARGET.mkdir()
    for path in (CROPS / "train").rglob("*.png"):
        shutil.copy(path, TARGET / f"{sha256_of(path)[:16]}.png")


def prepare() -> None:
    laboratory = dataset_folder("plantvillage")
    if not TARGET.exists():
        _write_crops(laboratory)
    unadapted = workflows.train(laboratory, UNADAPTED, SETTINGS)
    adapted = workflows.adapt(UNADAPTED, TARGET, ADAPTED)

    # The control takes as many steps, with the same augmentation and rate, but sees no field photo.
    adapt = adapted.recipe.adapt
    photos_seen = adapt.epochs * adapted.provenance["adaptation"]["target_photos"]
    control = {
        "train.init": UNADAPTED,
        "train.epochs": math.ceil(photos_seen / unadapted.provenance["photos"]["train"]),
        "train.lr": adapt.lr,
        "train.augment_preset": adapt.augment_preset,
        "train.patience": 0,
    }
    workflows.train(laboratory, CONTROL, SETTINGS | control)


def measure() -> Figures:
    figures = {"target_photos": read_run(ADAPTED).provenance["adaptation"]["target_photos"]}
    label_map = {"data.label_map": SETTINGS["data.label_map"]}
    for run in (UNADAPTED, CONTROL, ADAPTED):
        laboratory = workflows.evaluate(run, dataset_folder("plantvillage"), overrides=label_map).score
        field = workflows.evaluate(run, CROPS).score
        figures["photos"] = {"laboratory": laboratory.images, "field": field.images}
        figures[run.name] = {"laboratory": estimate(laboratory, "accuracy"), "field": estimate(field, "accuracy")}
    return figures
