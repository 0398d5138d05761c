"""`train`: a recipe in, a run out."""

from __future__ import annotations

import logging
import statistics
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from torch import nn

from edgeplant import __version__
from edgeplant.data.splits import assign_folds
from edgeplant.report.plots import training_curves
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import write_atomic, write_document
from edgeplant.runtime.outputs import check_out
from edgeplant.store import run as runs
from edgeplant.store.recipe import Recipe, refuse_other_keys, resolve_recipe
from edgeplant.store.run import Run
from edgeplant.tasks import Task, get_task
from edgeplant.training.hardware import Hardware, choose_hardware
from edgeplant.training.loop import best_epoch, fit, infer
from edgeplant.training.step import with_defaults
from edgeplant.workflows.preparing import Material, leak_warnings, load_pixels, read_for_training, split_lists
from edgeplant.workflows.scoring import score_network

log = logging.getLogger("edgeplant")
FOLDS_RECORD = "folds.json"


@dataclass(frozen=True)
class CrossValidation:
    runs: tuple[Run, ...]
    images: int  # every train and val photo is held out once
    mean: dict[str, float]  # of the folds' unexported scores
    std: dict[str, float]  # their sample standard deviation

    def to_dict(self) -> dict[str, Any]:
        folds = [{"run": run.folder.name, **run.unexported_val.to_dict()} for run in self.runs]
        return {"images": self.images, "mean": self.mean, "std": self.std, "folds": folds}


def train(data: str | Path, out: str | Path, overrides: Mapping[str, Any] | None = None) -> Run:
    """Train on DATA, or resume the unfinished run in `out`. `overrides` maps dotted recipe keys to values."""
    recipe, material, hardware, network = _prepare(data, Path(out), overrides, runs.RECORD)
    return train_run(recipe, material, Path(out).expanduser(), hardware, network)


def cross_validate(
    data: str | Path, out: str | Path, folds: int, overrides: Mapping[str, Any] | None = None
) -> CrossValidation:
    """Train once for each of `folds` parts of train and val, and score on that part. Test stays out."""
    recipe, material, hardware, _ = _prepare(data, Path(out), overrides, FOLDS_RECORD)
    out, fold_of = Path(out).expanduser(), assign_folds(material.dataset, folds, recipe.data)
    if not (out / FOLDS_RECORD).exists():
        out.mkdir(parents=True, exist_ok=True)
        write_document(out / FOLDS_RECORD, runs.FORMAT_VERSION, {"finished": False})
    done = []
    for fold in range(folds):
        log.info("Fold %d of %d.", fold + 1, folds)
        samples = tuple(
            replace(sample, split="val" if fold_of[sample.name] == fold else "train")
            for sample in material.dataset.samples
            if sample.name in fold_of
        )
        part = replace(material, dataset=replace(material.dataset, samples=samples))
        # The held-out part is what is reported, so it may not choose the epoch as well.
        done.append(train_run(recipe, part, out / f"fold-{fold + 1}", hardware, val_chooses=False))
    scores = {name: [run.unexported_val.metrics[name] for run in done] for name in done[0].unexported_val.metrics}
    mean, std = ({name: f(values) for name, values in scores.items()} for f in (statistics.mean, statistics.stdev))
    result = CrossValidation(tuple(done), len(fold_of), mean, std)
    write_document(out / FOLDS_RECORD, runs.FORMAT_VERSION, {"finished": True, **result.to_dict()})
    return result


def new_network(task: Task, recipe: Recipe, classes: int) -> nn.Module:
    torch.manual_seed(recipe.seed)
    return task.network(recipe.model, classes, frozen=recipe.train.mode == "linear-probe")


def train_run(
    recipe: Recipe,
    material: Material,
    out: Path,
    hardware: Hardware,
    network: nn.Module | None = None,
    val_chooses: bool = True,
) -> Run:
    """Train on photos that are already loaded. Without `val_chooses`, val picks no epoch and no threshold."""
    task, dataset, pixels = material.task, material.dataset, material.pixels(recipe.model.imgsz)
    network = new_network(task, recipe, len(dataset.classes)) if network is None else network
    recipe = recipe.model_copy(update={"task": task.name, "train": with_defaults(recipe.train, network)})
    lesson = task.lesson(dataset, pixels, recipe.train)
    if runs.begin_run(out, recipe, split_lists(dataset), dataset.fingerprint()):
        log.info("%s is already trained.", out)
        return runs.read_run(out)
    history = fit(network, lesson, recipe.train, hardware, recipe.seed, out / runs.CHECKPOINT, val_chooses)
    kept = best_epoch(history) if val_chooses else len(history)
    postprocess = task.postprocess(dataset, pixels, partial(infer, network), "val" if val_chooses else "train")
    score = score_network(network, material, recipe.model.imgsz, postprocess)
    provenance = {
        "dataset": dataset.fingerprint(),
        "photos": dataset.split_sizes(),
        "own_split": dataset.own_split,
        "skipped": [asdict(entry) for entry in dataset.skipped],
        "hardware": hardware.description,
        "versions": {"edgeplant": __version__, "torch": str(torch.__version__), "timm": timm.__version__},
    }
    weights = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    write_atomic(out / runs.WEIGHTS, safetensors.torch.save(weights))
    write_atomic(out / runs.CURVES, training_curves(history, kept))
    run = Run(out, recipe, task.name, dataset.classes, postprocess, score, tuple(history), kept, provenance)
    run.save()
    return run


def load_network(run: Run, imgsz: tuple[int, int] | None = None) -> nn.Module:
    """A run's trained network. It needs no download."""
    model = run.recipe.model.model_copy(update={"pretrained": False, "imgsz": imgsz or run.recipe.model.imgsz})
    network = get_task(run.task).network(model, len(run.classes))
    try:
        network.load_state_dict(safetensors.torch.load((run.folder / runs.WEIGHTS).read_bytes()))
    except (RuntimeError, safetensors.SafetensorError) as error:
        resized = model.imgsz != run.recipe.model.imgsz
        remedy = "It runs only at the size that it was trained at." if resized else "Restore them, or train again."
        raise EdgeplantError(f"{run.folder / runs.WEIGHTS} does not fit {model.name}. {remedy}") from error
    return network.eval()


def _prepare(
    data: str | Path, out: Path, overrides: Mapping[str, Any] | None, marker: str
) -> tuple[Recipe, Material, Hardware, nn.Module]:
    """Everything that can be refused is checked before the photos are decoded."""
    refuse_other_keys(overrides, "train", ("task", "seed", "data", "model", "train", "export"))
    recipe = resolve_recipe(data, overrides)
    check_out(out, [Path(data).expanduser()] if Path(data).expanduser().exists() else [], marker)
    hardware = choose_hardware(recipe.train)
    task, dataset = read_for_training(recipe)
    check_out(out, dataset.inputs, marker)
    for warning in leak_warnings(dataset):
        log.warning("%s", warning)
    network = new_network(task, recipe, len(dataset.classes))
    material = load_pixels(task, dataset, [recipe.model.imgsz], recipe.train.cache_mb)
    start = "pretrained" if recipe.model.pretrained else "from random weights"
    log.info("Training %s (%s) on %s.", recipe.model.name, start, hardware.description)
    return recipe, material, hardware, network
