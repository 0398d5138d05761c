"""A classifier's file as `train.init` or `train.teacher`. It becomes a run, which is all that training knows."""

from __future__ import annotations

import hashlib
import logging
from pathlib import Path

from edgeplant import __version__
from edgeplant.data.dataset import DIGEST_LENGTH, Dataset
from edgeplant.data.load import load_dataset
from edgeplant.data.model_classes import in_model_classes
from edgeplant.data.names import normalize_name
from edgeplant.pipeline.foreign.loading import MODEL_FLAGS, TEACHER_FLAGS, LoadedModel, reader_for, with_models_own
from edgeplant.pipeline.foreign.timm_weights import weights_file
from edgeplant.pipeline.model_io import new_network
from edgeplant.pipeline.photos import decode_photos
from edgeplant.pipeline.run_folder import begin, describe_run
from edgeplant.pipeline.validator import Validator
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import cache_folder, sha256_of
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Epoch, is_run
from edgeplant.store.writing import staged_folder
from edgeplant.tasks import network_task
from edgeplant.training.hardware import choose_hardware

log = logging.getLogger("edgeplant")


def classifier_run(path: Path, recipe: Recipe, teaches: bool) -> Path | None:
    """Return a run, in the cache, with the file's weights in the recipe's dataset's classes. None for a detector."""
    reader = reader_for(path)
    if reader is None:
        return None
    if path.suffix.lower() == ".onnx":
        raise EdgeplantError(f"{path} can be exported, but only torch weights can start or teach a training.")
    if recipe.task not in (None, "classify"):
        raise EdgeplantError(f"{path} is read as a classifier's weights, which do not serve the task {recipe.task}.")
    is_start = path == recipe.train.init
    given = with_models_own(recipe.imported, recipe) if is_start else recipe.imported
    loaded = LoadedModel.read(path, reader, given)
    dataset = network_task("classify").view(load_dataset(recipe.data))
    rows = _rows_of(loaded, dataset, teaches)
    folder = cache_folder("imported") / _key(loaded, dataset)
    if is_run(folder):
        return folder
    if any(row is not None for row in rows):
        own = in_model_classes(dataset, loaded.classes(dataset))
        loaded.check(own, recipe, MODEL_FLAGS if is_start else TEACHER_FLAGS)
    _save_run(loaded, rows, dataset, recipe, folder)
    return folder


def _rows_of(loaded: LoadedModel, dataset: Dataset, teaches: bool) -> list[int | None]:
    """Give each class of the dataset its index among the model's, or None."""
    classes = loaded.classes(dataset) if teaches or loaded.has_names(dataset) else ()
    row_of = {normalize_name(name): row for row, name in enumerate(classes)}
    if lacking := [name for name in dataset.classes if normalize_name(name) not in row_of]:
        if teaches:
            raise EdgeplantError(f"The teacher {loaded.path} does not know {', '.join(lacking)}. Choose another.")
        log.info("%s names no output for %s, which will start afresh.", loaded.path, ", ".join(lacking))
    return [row_of.get(normalize_name(name)) for name in dataset.classes]


def _key(loaded: LoadedModel, dataset: Dataset) -> str:
    """A name that is the same for the same command, so that its training can resume."""
    parts = (
        __version__,
        sha256_of(weights_file(loaded.path)),
        loaded.settings.model_dump_json(),
        loaded.given.model_dump_json(),
        str(loaded.foreign.classes),
        dataset.fingerprint(),
    )
    digest = hashlib.sha256(" ".join(parts).encode()).hexdigest()[:DIGEST_LENGTH]
    return f"{loaded.path.stem}-{digest}"


def _save_run(loaded: LoadedModel, rows: list[int | None], dataset: Dataset, recipe: Recipe, out: Path) -> None:
    """Score the weights on val, and save them as a run of one epoch. It is taken to have seen the train split."""
    task = network_task("classify")
    hardware = choose_hardware(recipe.train)
    recipe = Recipe(task="classify", seed=recipe.seed, data=recipe.data, model=loaded.settings)
    network = new_network(task, recipe, dataset.classes)
    network.load_partial_weights(loaded.network.state_dict(), rows)
    network.eval().to(hardware.device)
    prepared = decode_photos(task, dataset, recipe, [task.preprocess(recipe.model)], train_photos=2)
    pixels = prepared.pixels(task.preprocess(recipe.model))
    outputs = list(network.infer(pixels(sample)[0] for sample in prepared.dataset.split("val")))
    validator = Validator(recipe, prepared, network, infer=lambda *_: iter(outputs))
    score = validator.validate(len(outputs))
    log.info("As it is, %s scores %s on val.", loaded.path, score.describe())
    epoch = Epoch(epoch=1, train_loss=score.loss, val_loss=score.loss, val_metrics=score.metrics, lr=0.0, seconds=0.0)
    with staged_folder(out, inputs=()) as folder:
        begin(recipe, dataset, folder)
        validator.finish(folder, [epoch], kept_epoch=1, info=describe_run(dataset, hardware))
