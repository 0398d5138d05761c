"""From PlantVillage to leaf crops of PlantDoc. docs/benchmarks.md has the method and the figures.

    EDGEPLANT_DATA=FOLDER python benchmarks/adaptation.py

Runs are kept in benchmarks/work/adaptation/ and used again. Each core trains one at a time.
"""

import math
import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from edgeplant import workflows
from edgeplant.data.load import load_dataset
from edgeplant.runtime.files import sha256_of
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.run import Run

DATA, WORK = Path(os.environ["EDGEPLANT_DATA"]), Path(__file__).parent / "work" / "adaptation"
CROPS, TARGET = WORK / "crops", WORK / "target"
SOURCE = {"data.label_map": "plantvillage-to-plantdoc", "model.imgsz": 96, "train.epochs": 6}
METHODS = ("bn", "bn+entropy", "bn+pseudo", "bn+dann")
VARIANTS = {
    "plain": {},
    "field": {"train.augment_preset": "field"},
    "clahe-4": {"model.clahe": 4},
    "clahe-8": {"model.clahe": 8},
    "retinex": {"model.retinex": True},
    "grey-world": {"model.grey_world": True},
}


def prepare() -> None:
    """The crops of the shared classes, and those of train once more under names that say nothing."""
    if not TARGET.exists():
        shared = load_dataset(resolve_recipe(DATA / "plantvillage", SOURCE).data).classes
        workflows.crops(DATA / "plantdoc", CROPS, overrides={"data.label_map": {name: name for name in shared}})
        TARGET.mkdir()
        for path in (CROPS / "train").rglob("*.png"):
            shutil.copy(path, TARGET / f"{sha256_of(path)[:16]}.png")


def source(seed: int, name: str = "source", **settings: Any) -> Run:
    return workflows.train(DATA / "plantvillage", WORK / f"{name}-{seed}", SOURCE | {"seed": seed, **settings})


def report(name: str, folder: Path) -> None:
    val, test = (workflows.evaluate(folder, CROPS, split).score for split in ("val", "test"))
    print(f"{name:28} valid {val.metrics['accuracy']:.1%}, test {test.describe()}", flush=True)


def default(seed: int) -> None:
    """The control takes as many steps on the same source batches' size, augmentation and rate, with no target."""
    report(f"unadapted, seed {seed}", (start := source(seed)).folder)
    adapted = workflows.adapt(start.folder, TARGET, WORK / f"default-{seed}")
    report(f"default, seed {seed}", adapted.folder)
    if not (bundle := WORK / f"bundle-{seed}").exists():
        workflows.export(adapted.folder, bundle, {"export.engine": "openvino", "external.val": str(CROPS)})
    report(f"default in INT8, seed {seed}", bundle)
    alone = workflows.adapt(start.folder, TARGET, WORK / f"bn+colour-{seed}", {"adapt.method": "bn+colour"})
    report(f"without dino, seed {seed}", alone.folder)
    settings, photos = adapted.recipe.adapt, adapted.provenance["adaptation"]["target_photos"]
    epochs = math.ceil(settings.epochs * photos / start.provenance["photos"]["train"])
    same = {"train.epochs": epochs, "train.lr": settings.lr, "train.augment_preset": settings.augment_preset}
    control = source(seed, "control", **same, **{"train.init": start.folder, "train.patience": 0})
    report(f"control, seed {seed}", control.folder)


def method(name: str) -> None:
    settings = {"adapt.method": name, "adapt.epochs": None if name == "bn" else 1}
    report(name, workflows.adapt(source(0).folder, TARGET, WORK / name, settings).folder)


def variant(name: str) -> None:
    """With half the source's epochs, so these compare with `plain`."""
    report(name, (start := source(0, name, **VARIANTS[name], **{"train.epochs": 3})).folder)
    report(
        f"{name}, then bn", workflows.adapt(start.folder, TARGET, WORK / f"{name}-bn", {"adapt.method": "bn"}).folder
    )


if __name__ == "__main__":
    prepare()
    source(0)
    jobs = [(default, seed) for seed in range(3)] + [(method, m) for m in METHODS] + [(variant, v) for v in VARIANTS]
    with ProcessPoolExecutor(None, multiprocessing.get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        for job in [pool.submit(*each) for each in jobs]:
            job.result()
