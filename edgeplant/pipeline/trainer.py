"""One network trained into a run folder, and then adapted if its recipe has a target."""

from __future__ import annotations

import copy
import logging
from pathlib import Path

from edgeplant.compress import techniques
from edgeplant.data.dataset import Dataset
from edgeplant.pipeline.adapt_settings import AdaptResolver, unadapted
from edgeplant.pipeline.adapter import adapt_run, begin_adapting
from edgeplant.pipeline.distill import load_teacher
from edgeplant.pipeline.export.exporter import NetworkExporter
from edgeplant.pipeline.model_io import new_network
from edgeplant.pipeline.photos import DecodedPhotos, PreparedData
from edgeplant.pipeline.protocols import Trainer, TrainResult
from edgeplant.pipeline.run_folder import RunCache, begin, describe_run
from edgeplant.pipeline.teacher import teacher_of
from edgeplant.pipeline.validator import Validator
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store import run as runs
from edgeplant.store.adapt_settings import UNADAPTED
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Run
from edgeplant.training.hardware import Hardware
from edgeplant.training.loop import TrainerCallbacks, best_epoch, fit
from edgeplant.training.network import Network
from edgeplant.training.step import with_defaults

log = logging.getLogger("edgeplant")


class NetworkTrainer(Trainer):
    """The `Trainer` of one network. It needs an exporter to try a model that is not known to export."""

    def __init__(self, photos: DecodedPhotos, exporter: NetworkExporter, resolver: AdaptResolver) -> None:
        self._photos = photos
        self._exporter = exporter
        self._resolver = resolver
        self._task = photos.task
        self._prepared_network: Network | None = None  # which `prepare` built, for the next training
        self._unadapted_runs = RunCache()  # from which other adaptations can start

    def check_weights(self, recipe: Recipe) -> None:
        self._task.network(recipe.model, classes=2)

    def prepare(self, recipe: Recipe) -> None:
        if recipe.train.freeze and recipe.train.mode == "linear-probe":
            raise EdgeplantError(
                "linear-probe freezes the whole backbone, so train.freeze does not apply. Leave one out."
            )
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
        network = self._starting_network(recipe)
        if recipe.adapt.target is None or recipe.adapt.method == UNADAPTED:
            return TrainResult(_train_run(unadapted(recipe), prepared, network, out, hardware, val_chooses, callbacks))

        notes = self._resolver.notes(recipe)
        recipe = self._resolver.resolve(recipe, network)
        if finished := begin_adapting(recipe, prepared, out):
            return TrainResult(finished, notes=notes)
        source_recipe = unadapted(recipe)
        source_folder = out / runs.UNADAPTED_RUN
        reused_weights = self._unadapted_runs.restore(source_recipe, source_folder)
        source = _train_run(source_recipe, prepared, network, source_folder, hardware, val_chooses, callbacks)
        self._unadapted_runs.add(source_recipe, source_folder)
        # The source's val says little of an adaptation, so its epochs are not shown to the callbacks.
        callbacks = TrainerCallbacks(callbacks.before_batch)
        run = adapt_run(source, recipe, prepared, self._resolver.dino, out, hardware, val_chooses, callbacks)
        return TrainResult(run, reused_weights, notes)

    def for_splits(self, dataset: Dataset) -> NetworkTrainer:
        return NetworkTrainer(self._photos.for_splits(dataset), self._exporter, self._resolver)

    def _starting_network(self, recipe: Recipe) -> Network:
        network = self._prepared_network
        self._prepared_network = None
        if network is None:
            network = new_network(self._task, recipe, self._photos.dataset.classes)
        return network


def _describe_start(recipe: Recipe) -> str:
    if recipe.train.init:
        return f"from {recipe.train.init}"
    return "pretrained" if recipe.model.pretrained else "from random weights"


def _train_run(
    recipe: Recipe,
    prepared: PreparedData,
    network: Network,
    out: Path,
    hardware: Hardware,
    val_chooses: bool,
    callbacks: TrainerCallbacks,
) -> Run:
    task = prepared.task
    dataset = prepared.dataset
    recipe = recipe.model_copy(update={"task": task.name, "train": with_defaults(recipe.train, network)})
    preprocess = task.preprocess(recipe.model)
    spec = task.make_train_spec(dataset, prepared.pixels(preprocess), preprocess, recipe.train, recipe.model)
    spec = techniques.wrap_spec(spec, recipe, lambda: load_teacher(recipe, prepared))
    if finished := begin(recipe, dataset, out):
        return finished
    validator = Validator(recipe, prepared, network)
    with techniques.training_context(network, recipe):
        history = fit(
            network,
            spec,
            validator.validate,
            recipe.train,
            hardware,
            recipe.seed,
            out / runs.CHECKPOINT,
            val_chooses=val_chooses,
            callbacks=callbacks,
            external=validator.external,
        )
    kept_epoch = best_epoch(history) if val_chooses else len(history)
    return validator.finish(out, history, kept_epoch, describe_run(dataset, hardware), val_chooses)
