"""One network trained into a run folder."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch

from edgeplant import __version__
from edgeplant.compress.techniques.qat import quantization_aware
from edgeplant.data.dataset import Dataset, Sample
from edgeplant.pipeline.data import (
    PreparedData,
    learned_before,
    split_lists,
)
from edgeplant.pipeline.distill import taught, teacher_of
from edgeplant.pipeline.inference import results_for_scoring
from edgeplant.pipeline.model_io import new_network
from edgeplant.report.plots import training_curves
from edgeplant.runtime.decode import SCORING_CONFIDENCE, Postprocess
from edgeplant.runtime.files import write_atomic
from edgeplant.runtime.results import Result
from edgeplant.store import run as runs
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Epoch, Run
from edgeplant.store.score import Score
from edgeplant.training.hardware import Hardware
from edgeplant.training.loop import TrainerCallbacks, best_epoch, fit
from edgeplant.training.network import Network
from edgeplant.training.step import with_defaults

log = logging.getLogger("edgeplant")
EPOCH_CONFIDENCE = 0.01  # early on there are hundreds of boxes below it, and on a large photo each mask takes its time


@dataclass(frozen=True)
class Validator:
    """Scores a network as it stands, and at the end saves it as a run."""

    recipe: Recipe
    prepared: PreparedData
    network: Network

    @cached_property
    def untuned(self) -> Postprocess:
        task, dataset = self.prepared.task, self.prepared.dataset
        return replace(
            task.postprocess(dataset, self.network), **task.postprocess_overrides(self.recipe, dataset.classes)
        )

    def results(self, samples: Sequence[Sample], at_once: int = 4, floor: float = SCORING_CONFIDENCE) -> list[Result]:
        prepared, runner = self.prepared, partial(self.network.infer, at_once=at_once)
        pixels = prepared.pixels(preprocess := prepared.task.preprocess(self.recipe.model))
        classes = prepared.dataset.classes
        return results_for_scoring(runner, samples, pixels, preprocess, self.untuned, classes, floor=floor)

    def validate(self, at_once: int) -> Score:
        return self._roughly(self.prepared.dataset.split("val"), at_once)

    @property
    def external(self) -> Callable[[int], Score] | None:
        return partial(self._roughly, self.prepared.external_test) if self.prepared.external_test else None

    def finish(
        self, out: Path, history: Sequence[Epoch], kept: int, provenance: dict[str, Any], val_chooses: bool = True
    ) -> Run:
        recipe, task, dataset = self.recipe, self.prepared.task, self.prepared.dataset
        val_results, train = self.results(val := dataset.split("val")), dataset.split("train")
        if recipe.export.conf is not None:
            post = replace(self.untuned, confidence=recipe.export.conf)
        else:
            post = task.tune_thresholds(
                self.untuned, *((val_results, val) if val_chooses else (self.results(train), train))
            )
        score = task.score(val_results, val, post)
        if others := self.prepared.external_test:
            provenance = provenance | {"external_test": task.score(self.results(others), others, post).to_dict()}
        weights = {name: tensor.contiguous() for name, tensor in self.network.state_dict().items()}
        write_atomic(out / runs.WEIGHTS, safetensors.torch.save(weights))
        adapted_after = provenance.get("adaptation", {}).get("after_epoch")
        write_atomic(out / runs.CURVES, training_curves(history, kept, score.loss_name, adapted_after))
        run = Run(out, recipe, task.name, dataset.classes, post, score, tuple(history), kept, provenance)
        run.save()
        return run

    def _roughly(self, samples: Sequence[Sample], at_once: int) -> Score:
        return self.prepared.task.score(self.results(samples, at_once, EPOCH_CONFIDENCE), samples, self.untuned)


def train_run(
    recipe: Recipe,
    prepared: PreparedData,
    out: Path,
    hardware: Hardware,
    network: Network | None = None,
    val_chooses: bool = True,
    callbacks: TrainerCallbacks | None = None,
) -> Run:
    """Train on photos that are already loaded. Without `val_chooses`, val picks no epoch and no threshold."""
    task, dataset, preprocess = prepared.task, prepared.dataset, prepared.task.preprocess(recipe.model)
    network = new_network(task, recipe, dataset.classes) if network is None else network
    recipe = recipe.model_copy(update={"task": task.name, "train": with_defaults(recipe.train, network)})
    spec = task.make_train_spec(dataset, prepared.pixels(preprocess), preprocess, recipe.train)
    if teacher := teacher_of(recipe, task.name, dataset.classes):
        spec = taught(spec, teacher, recipe, prepared)
    if finished := begin(recipe, dataset, out):
        return finished
    validator = Validator(recipe, prepared, network)
    with quantization_aware(network, recipe.train.qat == "by-channel") if recipe.train.qat else nullcontext():
        history = fit(
            *(network, spec, validator.validate, recipe.train, hardware, recipe.seed, out / runs.CHECKPOINT),
            val_chooses=val_chooses,
            callbacks=callbacks,
            external=validator.external,
        )
    kept = best_epoch(history) if val_chooses else len(history)
    return validator.finish(out, history, kept, provenance_of(dataset, hardware), val_chooses)


def begin(
    recipe: Recipe, dataset: Dataset, out: Path, earlier: Collection[str] | None = None, fingerprint: str | None = None
) -> Run | None:
    """Start a run in `out`, or take up the one there. If that is finished, it is returned.

    `earlier` has the digests of any other photos that it learns from, and `fingerprint` then covers those too.
    """
    splits = split_lists(dataset)
    if earlier := learned_before(recipe) if earlier is None else earlier:
        splits[runs.EARLIER] = {digest: digest for digest in sorted(earlier)}
    if not runs.begin_run(out, recipe, splits, fingerprint or dataset.fingerprint()):
        return None
    log.info("%s is already trained.", out)
    return runs.read_run(out)


def provenance_of(dataset: Dataset, hardware: Hardware) -> dict[str, Any]:
    return {
        "dataset": dataset.fingerprint(),
        "photos": dataset.split_sizes(),
        "own_split": dataset.own_split,
        "skipped": [asdict(entry) for entry in dataset.skipped],
        "hardware": hardware.description,
        "versions": {"edgeplant": __version__, "torch": str(torch.__version__), "timm": timm.__version__},
    }
