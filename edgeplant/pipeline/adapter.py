"""One trained network adapted to a target, into a run folder."""

from __future__ import annotations

import copy
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch

from edgeplant.compress import techniques
from edgeplant.data.unlabelled import digest_of
from edgeplant.pipeline.data import learned_before
from edgeplant.pipeline.model_io import freeze_as_asked, load_run
from edgeplant.pipeline.photos import PreparedData
from edgeplant.pipeline.run_folder import begin, describe_run
from edgeplant.pipeline.validator import EPOCH_CONFIDENCE, Validator
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.provenance import AdaptationInfo
from edgeplant.runtime.results import Result
from edgeplant.store import run as runs
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Epoch, Run
from edgeplant.store.score import Score
from edgeplant.training.adaptation import Spread, Unlabelled, take_statistics
from edgeplant.training.dino import DinoEncoder
from edgeplant.training.hardware import Hardware
from edgeplant.training.loop import GiveUpError, TrainerCallbacks, fit

log = logging.getLogger("edgeplant")
WATCHED_PHOTOS = 256  # of the target, whose answers tell of a collapse and decide a sweep
_WATCHED_BATCH_SIZE = 16
_DIGEST_LENGTH = 16


def fingerprint_of(prepared: PreparedData, source: Run | None = None) -> str:
    """Fingerprint the photos and weights that an adaptation reads. Without `source`, those follow from the recipe."""
    fingerprint = prepared.dataset.fingerprint() + digest_of(prepared.target)
    if source is not None:
        fingerprint += sha256_of(source.folder / runs.WEIGHTS)[:_DIGEST_LENGTH]
    return fingerprint


def begin_adapting(recipe: Recipe, prepared: PreparedData, out: Path, source: Run | None = None) -> Run | None:
    """Start an adapted run in `out`, or take up the one there. If that is finished, it is returned."""
    earlier = set(source.trained_on() if source else learned_before(recipe))
    earlier |= {sample.digest for sample in prepared.target}
    earlier -= {sample.digest for sample in prepared.dataset.split("train")}
    return begin(recipe, prepared.dataset, out, earlier, fingerprint_of(prepared, source))


def target_answers(validator: Validator, run: Run) -> list[Result]:
    """Answer the target's watched photos by the validator's network, with the thresholds of `run`."""
    watched = validator.prepared.target[:WATCHED_PHOTOS]
    results = validator.results(watched, _WATCHED_BATCH_SIZE, EPOCH_CONFIDENCE)
    return [validator.prepared.task.apply_thresholds(result, run.postprocess) for result in results]


def adapt_run(
    source: Run,
    recipe: Recipe,
    prepared: PreparedData,
    dino: DinoEncoder,
    out: Path,
    hardware: Hardware,
    val_chooses: bool = True,
    callbacks: TrainerCallbacks | None = None,
) -> Run:
    """Finish what `begin_adapting` began. The recipe comes from `AdaptResolver.resolve`."""
    log.info("Adapting to %d photos by %s, on %s.", len(prepared.target), recipe.adapt.method, hardware.description)
    network = load_run(source).network.to(hardware.device)
    validator = Validator(recipe, prepared, network)
    adapter = _Adapter(source, validator, dino)
    epochs, collapse = adapter.adapt(out, hardware, callbacks or TrainerCallbacks())
    if collapse:
        kept = f"those of epoch {len(epochs)}" if epochs else "those from before"
        log.warning("Adaptation stopped, since %s. The weights kept are %s.", collapse, kept)

    source_epochs = len(source.history)
    adaptation = AdaptationInfo(
        method=recipe.adapt.method,
        target_photos=len(prepared.target),
        after_epoch=source_epochs,
        epochs=len(epochs),
        stopped=collapse,
        classes_in_effect=[adapter.first_spread.classes, adapter.spread().classes],
        unadapted_val=source.unexported_val.metrics,
    )
    holds_its_source = source.folder == out / runs.UNADAPTED_RUN
    fingerprint = fingerprint_of(prepared, None if holds_its_source else source)
    info = replace(describe_run(prepared.dataset, hardware), dataset=fingerprint, adaptation=adaptation)
    history = [*source.history, *(replace(epoch, epoch=source_epochs + epoch.epoch) for epoch in epochs)]
    kept_epoch = len(history) if epochs else source.best_epoch
    return validator.finish(out, history, kept_epoch, info, val_chooses)


class _Adapter:
    """Changes a network's weights in place. A step after which the target's answers collapse is undone."""

    def __init__(self, source: Run, validator: Validator, dino: DinoEncoder) -> None:
        self._source = source
        self._validator = validator
        self._network = validator.network
        self._recipe = validator.recipe
        self._prepared = validator.prepared
        preprocess = self._prepared.task.preprocess(self._recipe.model)
        self._target = Unlabelled(
            self._prepared.target,
            self._prepared.pixels(preprocess),
            preprocess,
            source.postprocess,
            source.classes,
            self._prepared.dataset.split("train"),
            dino=dino,
        )
        self.first_spread = self.spread()

    def spread(self) -> Spread:
        """Measure how widely the network's present answers on the target are spread."""
        return Spread.of(target_answers(self._validator, self._source))

    def adapt(self, out: Path, hardware: Hardware, callbacks: TrainerCallbacks) -> tuple[Sequence[Epoch], str | None]:
        """Return the epochs that were kept, and the collapse that stopped it, if one did."""
        settings = self._recipe.adapt
        widest = self.first_spread
        if "bn" in settings.methods:
            weights = copy.deepcopy(self._network.state_dict())
            take_statistics(self._network, self._target, self._recipe.train.batch_size)
            spread = self.spread()
            if collapse := spread.collapse_from(widest, settings.balanced):
                self._network.load_state_dict(weights)
                return [], collapse
            widest = Spread(max(spread.classes, widest.classes), min(spread.found, widest.found))
        if not settings.trains:
            return [], None
        return self._train(widest, out, hardware, callbacks)

    def _train(
        self, widest: Spread, out: Path, hardware: Hardware, callbacks: TrainerCallbacks
    ) -> tuple[Sequence[Epoch], str | None]:
        network = self._network
        recipe = self._recipe
        target = self._target
        task = self._prepared.task
        settings = recipe.train.model_copy(update=recipe.adapt.model_dump(include={"epochs", "lr", "augment_preset"}))
        weights = copy.deepcopy(network.state_dict())
        freeze_as_asked(network, recipe)
        source_spec = task.make_train_spec(
            self._prepared.dataset, target.pixels, target.preprocess, settings, recipe.model
        )

        def validate(batch_size: int) -> Score:
            if "bn" in recipe.adapt.methods:  # training has mixed the source's statistics in
                take_statistics(network, target, batch_size)
            if collapse := self.spread().collapse_from(widest, recipe.adapt.balanced):
                raise GiveUpError(collapse)
            return self._validator.validate(batch_size)

        collapses: list[str] = []
        with ExitStack() as stack:
            stack.enter_context(techniques.training_context(network, recipe))
            torch.manual_seed(recipe.seed)  # for any weights that a method adds
            spec = stack.enter_context(task.make_adaptation_spec(source_spec, network, target, recipe.adapt, settings))
            epochs = fit(
                network,
                spec,
                validate,
                settings,
                hardware,
                recipe.seed,
                out / runs.CHECKPOINT,
                val_chooses=False,
                callbacks=replace(callbacks, on_giving_up=collapses.append),
                external=self._validator.external,
            )
        if not epochs:
            network.load_state_dict(weights)
        return epochs, collapses[-1] if collapses else None
