"""`train`: a recipe in, a run out."""

from __future__ import annotations

import copy
import logging
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch

from edgeplant import __version__
from edgeplant.data.dataset import Sample
from edgeplant.data.splits import assign_folds
from edgeplant.report.plots import training_curves
from edgeplant.runtime.decode import SCORING_CONFIDENCE
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import write_atomic, write_document
from edgeplant.runtime.outputs import check_out
from edgeplant.runtime.results import Result
from edgeplant.store import run as runs
from edgeplant.store.recipe import Recipe, refuse_other_keys, resolve_recipe
from edgeplant.store.run import Run
from edgeplant.store.score import Score
from edgeplant.training.hardware import Hardware, choose_hardware
from edgeplant.training.loop import best_epoch, fit
from edgeplant.training.network import Network
from edgeplant.training.step import with_defaults
from edgeplant.workflows.bundling import draft
from edgeplant.workflows.loading import new_network
from edgeplant.workflows.preparing import (
    Material,
    continuing,
    leak_warnings,
    load_pixels,
    read_for_training,
    split_lists,
)
from edgeplant.workflows.scoring import results_for_scoring

log = logging.getLogger("edgeplant")
FOLDS_RECORD = "folds.json"
EPOCH_CONFIDENCE = 0.01  # early on there are hundreds of boxes below it, and on a large photo each mask takes its time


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
    in_all = [name for name in done[0].unexported_val.metrics if all(name in r.unexported_val.metrics for r in done)]
    scores = {name: [run.unexported_val.metrics[name] for run in done] for name in in_all}
    mean, std = ({name: f(values) for name, values in scores.items()} for f in (statistics.mean, statistics.stdev))
    result = CrossValidation(tuple(done), len(fold_of), mean, std)
    write_document(out / FOLDS_RECORD, runs.FORMAT_VERSION, {"finished": True, **result.to_dict()})
    return result


def train_run(
    recipe: Recipe,
    material: Material,
    out: Path,
    hardware: Hardware,
    network: Network | None = None,
    val_chooses: bool = True,
) -> Run:
    """Train on photos that are already loaded. Without `val_chooses`, val picks no epoch and no threshold."""
    task, dataset, preprocess = material.task, material.dataset, material.task.preprocess(recipe.model)
    pixels, val = material.pixels(preprocess), dataset.split("val")
    network = new_network(task, recipe, dataset.classes) if network is None else network
    recipe = recipe.model_copy(update={"task": task.name, "train": with_defaults(recipe.train, network)})
    lesson, splits = task.lesson(dataset, pixels, preprocess, recipe.train), split_lists(dataset)
    if recipe.train.init is not None:
        splits[runs.EARLIER] = {digest: digest for digest in sorted(runs.read_run(recipe.train.init).trained_on())}
    if runs.begin_run(out, recipe, splits, dataset.fingerprint()):
        log.info("%s is already trained.", out)
        return runs.read_run(out)
    untuned = task.postprocess(dataset, network)

    def results(samples: Sequence[Sample], at_once: int = 4, floor: float = SCORING_CONFIDENCE) -> list[Result]:
        runner = partial(network.infer, at_once=at_once)
        return results_for_scoring(runner, samples, pixels, preprocess, untuned, dataset.classes, floor=floor)

    def validate(at_once: int) -> Score:
        return task.score(results(val, at_once, EPOCH_CONFIDENCE), val, untuned)

    history = fit(network, lesson, validate, recipe.train, hardware, recipe.seed, out / runs.CHECKPOINT, val_chooses)
    kept, val_results, train = (
        best_epoch(history) if val_chooses else len(history),
        results(val),
        dataset.split("train"),
    )
    if recipe.export.conf is not None:
        postprocess = replace(untuned, confidence=recipe.export.conf)
    else:
        postprocess = task.tuned(untuned, *((val_results, val) if val_chooses else (results(train), train)))
    score = task.score(val_results, val, postprocess)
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
    write_atomic(out / runs.CURVES, training_curves(history, kept, score.loss_name))
    run = Run(out, recipe, task.name, dataset.classes, postprocess, score, tuple(history), kept, provenance)
    run.save()
    return run


def _prepare(
    data: str | Path, out: Path, overrides: Mapping[str, Any] | None, marker: str
) -> tuple[Recipe, Material, Hardware, Network]:
    """Everything that can be refused is checked before the photos are decoded."""
    refuse_other_keys(overrides, "train", ("task", "seed", "data", "model", "train", "export"))
    recipe = continuing(resolve_recipe(data, overrides))
    check_out(out, [Path(data).expanduser()] if Path(data).expanduser().exists() else [], marker)
    hardware = choose_hardware(recipe.train)
    task, dataset = read_for_training(recipe)
    check_out(out, [*dataset.inputs, *filter(None, [recipe.train.init])], marker)
    task.check(recipe := recipe.with_defaults(task.defaults(recipe)))
    if recipe.train.freeze and recipe.train.mode == "linear-probe":
        raise EdgeplantError("linear-probe freezes the whole backbone, so train.freeze does not apply. Leave one out.")
    for warning in (*leak_warnings(dataset, recipe), *task.warnings(dataset, task.preprocess(recipe.model))):
        log.warning("%s", warning)
    network = new_network(task, recipe, dataset.classes)
    material = load_pixels(task, dataset, [task.preprocess(recipe.model)], recipe.train.cache_mb)
    if not task.is_proven(recipe.model):
        log.info("Trying an export of %s before any training.", recipe.model.name)
        with tempfile.TemporaryDirectory() as work:
            draft(recipe, material, copy.deepcopy(network), Path(work, "model.onnx"), Path(work, "bundle"))
    start = "pretrained" if recipe.model.pretrained else "from random weights"
    start = f"from {recipe.train.init}" if recipe.train.init else start
    log.info("Training %s (%s) on %s.", recipe.model.name, start, hardware.description)
    return recipe, material, hardware, network
