"""One network trained into a run folder, and then adapted if its recipe has a target."""

from __future__ import annotations

import copy
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from edgeplant.compress import techniques
from edgeplant.data.dataset import Dataset, Sample
from edgeplant.data.unlabelled import digest_of
from edgeplant.pipeline.adapt_settings import AdaptResolver, unadapted
from edgeplant.pipeline.adapter import adapt_run, begin_adapting
from edgeplant.pipeline.classifier_training import ClassifierTraining
from edgeplant.pipeline.data import learned_before
from edgeplant.pipeline.distill import load_teacher
from edgeplant.pipeline.export.exporter import NetworkExporter
from edgeplant.pipeline.external import pool_of
from edgeplant.pipeline.logistic_probe import fit_probe
from edgeplant.pipeline.model_io import new_network
from edgeplant.pipeline.photos import DecodedPhotos, PreparedData
from edgeplant.pipeline.protocols import Trainer, TrainResult
from edgeplant.pipeline.run_folder import RunCache, begin, describe_run
from edgeplant.pipeline.teacher import teacher_of
from edgeplant.pipeline.validator import Validator
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.provenance import RunInfo
from edgeplant.store import run as runs
from edgeplant.store.adapt_settings import UNADAPTED
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Run
from edgeplant.tasks.classify.network import Classifier
from edgeplant.training.activations import ActivationCache
from edgeplant.training.hardware import Hardware
from edgeplant.training.loop import TrainerCallbacks, best_epoch, fit
from edgeplant.training.network import Network
from edgeplant.training.step import with_defaults

log = logging.getLogger("edgeplant")
_EXAMPLE_PIXELS = 4_000_000  # of the inputs on which a pruned network is refitted
_MOST_EXAMPLES = 256


class NetworkTrainer(Trainer):
    """The `Trainer` of one network. It needs an exporter to try a model that is not known to export."""

    def __init__(self, photos: DecodedPhotos, exporter: NetworkExporter, resolver: AdaptResolver) -> None:
        self._photos = photos
        self._exporter = exporter
        self._resolver = resolver
        self._task = photos.task
        self._prepared_network: Network | None = None  # which `prepare` built, for the next training
        self._unadapted_runs = RunCache()  # from which other adaptations can start
        self._activations: ActivationCache | None = None
        self._pools: dict[Path, tuple[Sample, ...]] = {}

    def check_weights(self, recipe: Recipe) -> None:
        self._task.network(recipe.model, classes=2)

    def prepare(self, recipe: Recipe) -> None:
        if recipe.train.freeze and recipe.train.mode == "linear-probe":
            raise EdgeplantError(
                "linear-probe freezes the whole backbone, so train.freeze does not apply. Leave one out."
            )
        if recipe.train.mode == "logistic" and (recipe.train.epochs != 1 or recipe.train.lr or recipe.train.teacher):
            raise EdgeplantError("The mode logistic is fitted in one pass. Leave --epochs, --lr and --teacher out.")
        if recipe.train.pool_limit and not recipe.train.pool:
            raise EdgeplantError("train.pool_limit needs unlabelled photos. Give --pool PHOTOS.")
        for warning in self._photos.warnings(recipe):
            log.warning("%s", warning)
        techniques.warn_about_export(recipe)
        dataset = self._photos.dataset
        teacher_of(recipe, self._task.name, dataset.classes)
        network = new_network(self._task, recipe, dataset.classes)
        self._resolver.check(recipe, network)
        self._photos.load([recipe])
        if not self._task.is_known_to_export(recipe.model):
            log.info("Trying an export of %s before any training.", recipe.model.name)
            self._exporter.try_export(recipe, copy.deepcopy(network))
        self._prepared_network = network

    def train(
        self,
        recipe: Recipe,
        out: Path,
        hardware: Hardware,
        val_chooses: bool = True,
        callbacks: TrainerCallbacks | None = None,
    ) -> TrainResult:
        log.info("Training %s (%s) on %s.", recipe.model.name, _describe_start(recipe), hardware.description)
        callbacks = callbacks or TrainerCallbacks()
        prepared = self._photos.prepared_for(recipe)
        network = self._starting_network(recipe, prepared)
        if recipe.adapt.target is None or recipe.adapt.method == UNADAPTED:
            return self._train_run(unadapted(recipe), prepared, network, out, hardware, val_chooses, callbacks)

        notes = self._resolver.notes(recipe)
        recipe = self._resolver.resolve(recipe, network)
        if finished := begin_adapting(recipe, prepared, out):
            return TrainResult(finished, notes=notes)
        source_recipe = unadapted(recipe)
        source_folder = out / runs.UNADAPTED_RUN
        reused_weights = self._unadapted_runs.restore(source_recipe, source_folder)
        source = self._train_run(source_recipe, prepared, network, source_folder, hardware, val_chooses, callbacks).run
        self._unadapted_runs.add(source_recipe, source_folder)
        # The source's val says little of an adaptation, so its epochs are not shown to the callbacks.
        callbacks = TrainerCallbacks(callbacks.before_batch, is_out_of_time=callbacks.is_out_of_time)
        run = adapt_run(source, recipe, prepared, self._resolver.dino, out, hardware, val_chooses, callbacks)
        return TrainResult(run, reused_weights, notes)

    def for_splits(self, dataset: Dataset) -> NetworkTrainer:
        return NetworkTrainer(self._photos.for_splits(dataset), self._exporter, self._resolver)

    def _train_run(
        self,
        recipe: Recipe,
        prepared: PreparedData,
        network: Network,
        out: Path,
        hardware: Hardware,
        val_chooses: bool,
        callbacks: TrainerCallbacks,
    ) -> TrainResult:
        dataset = prepared.dataset
        if recipe.train.mode == "unchanged":
            recipe = recipe.model_copy(update={"task": self._task.name})
            return _take_unchanged(Validator(recipe, prepared, network), out, hardware)
        is_logistic = recipe.train.mode == "logistic"
        settings = recipe.train if is_logistic else with_defaults(recipe.train, network)
        recipe = recipe.model_copy(update={"task": self._task.name, "train": settings})
        pool = self._pool(recipe, prepared)
        validator = Validator(recipe, prepared, network)
        if self._task.draws_whole_photos:
            assert isinstance(network, Classifier)
            self._activations = self._activations or ActivationCache(recipe.train.cache_mb)
            training = ClassifierTraining(recipe, prepared, network, pool, self._activations, hardware)
            if is_logistic:
                return _fit_probe(training, out, val_chooses)
            frozen = training.frozen_stages()
            spec = training.train_spec(frozen)
            if frozen:
                validator = replace(validator, infer=training.infer_from(frozen, network.run_after_frozen_stages))
        else:
            preprocess = self._task.preprocess(recipe.model)
            spec = self._task.make_train_spec(dataset, prepared.pixels(preprocess), preprocess, settings, recipe.model)
            spec = techniques.wrap_spec(spec, recipe, lambda: load_teacher(recipe, prepared))
        if finished := _begin(recipe, dataset, pool, out):
            return TrainResult(finished)
        with techniques.training_context(network, recipe):
            history = fit(
                network,
                spec,
                validator.validate,
                settings,
                hardware,
                recipe.seed,
                out / runs.CHECKPOINT,
                val_chooses=val_chooses,
                callbacks=callbacks,
                external=validator.external,
            )
        kept_epoch = best_epoch(history) if val_chooses else len(history)
        return TrainResult(validator.finish(out, history, kept_epoch, _describe(dataset, pool, hardware), val_chooses))

    def _pool(self, recipe: Recipe, prepared: PreparedData) -> tuple[Sample, ...]:
        """The unlabelled photos that the recipe distils on, decoded. Their folder is read only once."""
        folder = recipe.train.pool
        if folder is None:
            return ()
        if folder not in self._pools:
            self._pools[folder] = pool_of(folder, prepared.dataset)
        return prepared.readable(self._pools[folder][: recipe.train.pool_limit], [self._task.preprocess(recipe.model)])

    def _starting_network(self, recipe: Recipe, prepared: PreparedData) -> Network:
        network = self._prepared_network
        self._prepared_network = None
        if recipe.train.init and recipe.model.prune and recipe.train.mode != "unchanged":
            return new_network(self._task, recipe, self._photos.dataset.classes, _examples(recipe, prepared))
        if network is None:
            network = new_network(self._task, recipe, self._photos.dataset.classes)
        return network


def _examples(recipe: Recipe, prepared: PreparedData) -> torch.Tensor:
    """A batch of train inputs, from photos all through the split."""
    pixels = prepared.pixels(prepared.task.preprocess(recipe.model))
    train = prepared.dataset.split("train")
    count = min(_MOST_EXAMPLES, max(2, _EXAMPLE_PIXELS // math.prod(recipe.model.imgsz)))
    rng = np.random.default_rng(recipe.seed)
    photos = (pixels(train[index]) for index in rng.permutation(len(train))[:count])
    return torch.from_numpy(np.stack([windows[rng.integers(len(windows))] for windows in photos]))


def _describe_start(recipe: Recipe) -> str:
    if recipe.train.init:
        return f"from {recipe.train.init}"
    return "pretrained" if recipe.model.pretrained else "from random weights"


def _fit_probe(training: ClassifierTraining, out: Path, val_chooses: bool) -> TrainResult:
    dataset = training.prepared.dataset
    if finished := begin(training.recipe, dataset, out):
        return TrainResult(finished)
    probe = fit_probe(training, val_chooses)
    run = probe.validator.finish(out, [probe.epoch], 1, describe_run(dataset, training.hardware), val_chooses)
    return TrainResult(run, shallower=probe.shallower)


def _take_unchanged(validator: Validator, out: Path, hardware: Hardware) -> TrainResult:
    """Make a run of the weights that training would start from."""
    dataset = validator.prepared.dataset
    if finished := begin(validator.recipe, dataset, out):
        return TrainResult(finished)
    validator.network.to(hardware.device)
    return TrainResult(validator.finish(out, history=(), kept_epoch=0, info=describe_run(dataset, hardware)))


def _begin(recipe: Recipe, dataset: Dataset, pool: Sequence[Sample], out: Path) -> Run | None:
    """Start a run that also learns from the pool's photos, or take up the one in `out`."""
    earlier = learned_before(recipe) | {sample.digest for sample in pool}
    return begin(recipe, dataset, out, earlier, _fingerprint(dataset, pool))


def _describe(dataset: Dataset, pool: Sequence[Sample], hardware: Hardware) -> RunInfo:
    return replace(describe_run(dataset, hardware), dataset=_fingerprint(dataset, pool))


def _fingerprint(dataset: Dataset, pool: Sequence[Sample]) -> str:
    return dataset.fingerprint() + digest_of(pool) if pool else dataset.fingerprint()
