"""One trained network adapted to a target, into a run folder."""

from __future__ import annotations

import copy
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from edgeplant.compress.techniques.qat import quantization_aware
from edgeplant.data.dataset import Dataset
from edgeplant.data.unlabelled import digest_of
from edgeplant.pipeline.data import PreparedData, learned_before
from edgeplant.pipeline.model_io import load_run
from edgeplant.pipeline.trainer import EPOCH_CONFIDENCE, Validator, begin, provenance_of
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.results import Result
from edgeplant.store import run as runs
from edgeplant.store.adapt_settings import AdaptSettings, parse_method
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Epoch, Run
from edgeplant.store.score import Score
from edgeplant.tasks import Task
from edgeplant.training import dino
from edgeplant.training.adaptation import Spread, Unlabelled, batch_norms, take_statistics
from edgeplant.training.hardware import Hardware
from edgeplant.training.loop import GiveUpError, TrainerCallbacks, fit
from edgeplant.training.network import Network
from edgeplant.training.step import with_defaults

log = logging.getLogger("edgeplant")
WATCHED_PHOTOS = 256  # of the target, whose answers tell of a collapse and decide a sweep


def unadapted(recipe: Recipe) -> Recipe:
    return recipe.model_copy(update={"adapt": AdaptSettings()})


def methods_for(offered: Sequence[str], recipe: Recipe, network: Network) -> list[str]:
    """Those of a task's methods that can act on this network."""
    idle = {"bn": not batch_norms(network), "dann": recipe.train.mode == "linear-probe"}
    return [name for name in offered if not idle.get(name)]


def default_methods(offered: Sequence[str], recipe: Recipe, warn: bool = False) -> list[str]:
    """Those of the methods that may run without being named. Who trains from random weights wants no download."""
    if "dino" not in offered or (recipe.model.pretrained and not dino.why_unavailable()):
        return list(offered)
    if warn and recipe.model.pretrained:
        log.warning("%s Adapting without the method dino, which wins back the most.", dino.why_unavailable())
    return [name for name in offered if name != "dino"]


def resolve_adapt_settings(
    recipe: Recipe, task: Task, dataset: Dataset, network: Network, strictly: bool = False
) -> Recipe:
    """With every default filled in. What does not apply to the method is cleared, or `strictly` refused."""
    recipe = recipe.model_copy(update={"task": task.name, "train": with_defaults(recipe.train, network)})
    given = recipe.adapt
    if given.target is None:
        if strictly and given != AdaptSettings():
            raise EdgeplantError("--method and the other adapt settings need unlabelled photos. Give --uda IMAGES.")
        return recipe
    offered, default = task.adaptation_defaults(dataset.multi_label)
    offered = methods_for(offered, recipe, network)
    if lacking := sorted(given.methods - set(offered)):
        model = f"{recipe.model.name} in the task {task.name}" + " with several labels" * (
            dataset.multi_label and dataset.kind == "labels"
        )
        raise EdgeplantError(f"The method {lacking[0]} does not apply to {model}. Choose from: {', '.join(offered)}.")
    if "dino" in given.methods and (reason := dino.why_unavailable()):
        raise EdgeplantError(f"{reason} Check the connection to huggingface.co, or leave dino out of --method.")
    assert default.lr is not None and recipe.train.lr is not None
    method = given.method or parse_method([*default.methods.intersection(default_methods(offered, recipe, strictly))])
    chosen = given.model_copy(update={"method": method})
    values: dict[str, Any] = {
        "threshold": default.threshold,
        "epochs": default.epochs,
        "lr": float(f"{default.lr * recipe.train.lr:.3g}"),
    }
    own_steps = recipe.train.augmentations is not None
    values["augment_preset"] = "default" if own_steps else default.augment_preset or recipe.train.augment_preset
    for key, value in values.items():
        applies, own = "pseudo" in chosen.methods if key == "threshold" else chosen.trains, getattr(given, key)
        if strictly and own is not None and not applies:
            raise EdgeplantError(f"adapt.{key} does not apply to the method {chosen.method}. Leave it out.")
        values[key] = None if not applies else value if own is None else own
    return recipe.model_copy(update={"adapt": chosen.model_copy(update=values)})


def fingerprint_of(prepared: PreparedData, source: Run | None = None) -> str:
    """Of all that an adaptation reads. Without `source`, its start follows from the recipe."""
    start = sha256_of(source.folder / runs.WEIGHTS)[:16] if source else ""
    return prepared.dataset.fingerprint() + digest_of(prepared.target) + start


def begin_adapting(recipe: Recipe, prepared: PreparedData, out: Path, source: Run | None = None) -> Run | None:
    earlier = {*(source.trained_on() if source else learned_before(recipe)), *(s.digest for s in prepared.target)}
    earlier -= {sample.digest for sample in prepared.dataset.split("train")}
    return begin(recipe, prepared.dataset, out, earlier, fingerprint_of(prepared, source))


def target_answers(validator: Validator, run: Run) -> list[Result]:
    """With the thresholds of `run`."""
    results = validator.results(validator.prepared.target[:WATCHED_PHOTOS], 16, EPOCH_CONFIDENCE)
    return [validator.prepared.task.apply_thresholds(result, run.postprocess) for result in results]


def adapt_run(
    source: Run,
    recipe: Recipe,
    prepared: PreparedData,
    out: Path,
    hardware: Hardware,
    val_chooses: bool = True,
    callbacks: TrainerCallbacks | None = None,
) -> Run:
    """Finish what `begin_adapting` began, with a recipe that is `resolve_adapt_settings`."""
    log.info("Adapting to %d photos by %s, on %s.", len(prepared.target), recipe.adapt.method, hardware.description)
    network = load_run(source).network.to(hardware.device)
    adapter = _Adapter(source, Validator(recipe, prepared, network))
    if "bn" in recipe.adapt.methods:
        adapter.take_statistics()
    epochs = (
        adapter.train(out, hardware, callbacks or TrainerCallbacks())
        if recipe.adapt.trains and not adapter.stopped
        else []
    )
    if adapter.stopped:
        kept = f"those of epoch {len(epochs)}" if epochs else "those from before"
        log.warning("Adaptation stopped, since %s. The weights kept are %s.", adapter.stopped, kept)
    network.cpu()
    before = len(source.history)
    facts = {
        "method": recipe.adapt.method,
        "target_photos": len(prepared.target),
        "after_epoch": before,
        "epochs": len(epochs),
        "stopped": adapter.stopped,
        "classes_in_effect": [adapter.at_first.classes, adapter.spread().classes],
        "unadapted_val": source.unexported_val.metrics,
    }
    own = source.folder == out / runs.UNADAPTED_RUN
    provenance = provenance_of(prepared.dataset, hardware) | {
        "dataset": fingerprint_of(prepared, None if own else source)
    }
    history = [*source.history, *(replace(epoch, epoch=before + epoch.epoch) for epoch in epochs)]
    kept_epoch = len(history) if epochs else source.best_epoch
    return adapter.validator.finish(out, history, kept_epoch, provenance | {"adaptation": facts}, val_chooses)


class _Adapter:
    """A step that collapses is undone, and `stopped` says why."""

    def __init__(self, source: Run, validator: Validator) -> None:
        self.source, self.validator, self.network, self.recipe = source, validator, validator.network, validator.recipe
        prepared, preprocess = validator.prepared, validator.prepared.task.preprocess(self.recipe.model)
        pixels, labelled = prepared.pixels(preprocess), prepared.dataset.split("train")
        self.target = Unlabelled(prepared.target, pixels, preprocess, source.postprocess, source.classes, labelled)
        self.stopped: str | None = None
        self.at_first = self._widest = self.spread()

    def spread(self) -> Spread:
        return Spread.of(target_answers(self.validator, self.source))

    def take_statistics(self) -> None:
        start = copy.deepcopy(self.network.state_dict())
        take_statistics(self.network, self.target, self.recipe.train.batch_size)
        if collapse := (now := self.spread()).collapse_from(self._widest, self.recipe.adapt.balanced):
            self.stopped = collapse
            self.network.load_state_dict(start)
        self._widest = Spread(max(now.classes, self._widest.classes), min(now.found, self._widest.found))

    def train(self, out: Path, hardware: Hardware, callbacks: TrainerCallbacks) -> Sequence[Epoch]:
        network, recipe, prepared, target = self.network, self.recipe, self.validator.prepared, self.target
        settings = recipe.train.model_copy(update=recipe.adapt.model_dump(include={"epochs", "lr", "augment_preset"}))
        start = copy.deepcopy(network.state_dict())
        if settings.mode == "linear-probe" or settings.freeze:
            network.cpu().freeze(None if settings.mode == "linear-probe" else settings.freeze, recipe.model.imgsz)
        source = prepared.task.make_train_spec(prepared.dataset, target.pixels, target.preprocess, settings)

        def validate(at_once: int) -> Score:
            if "bn" in recipe.adapt.methods:  # training has mixed the source's statistics in
                take_statistics(network, target, at_once)
            if collapse := self.spread().collapse_from(self._widest, self.recipe.adapt.balanced):
                raise GiveUpError(collapse)
            return self.validator.validate(at_once)

        with ExitStack() as stack:
            if settings.qat:
                stack.enter_context(quantization_aware(network, settings.qat == "by-channel"))
            torch.manual_seed(recipe.seed)  # for any weights that a method adds
            spec = stack.enter_context(
                prepared.task.make_adaptation_spec(source, network, target, recipe.adapt, settings)
            )
            epochs = fit(
                *(network, spec, validate, settings, hardware, recipe.seed, out / runs.CHECKPOINT),
                val_chooses=False,
                callbacks=replace(callbacks, on_giving_up=lambda reason: setattr(self, "stopped", reason)),
                external=self.validator.external,
            )
        if not epochs:
            network.load_state_dict(start)
        return epochs
