"""All that is done with one task's network on one dataset, for `train`, `export` and a search alike."""

from __future__ import annotations

import copy
import logging
import math
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgeplant.data.dataset import Dataset
from edgeplant.pipeline.adapter import adapt_run, begin_adapting, resolve_adapt_settings, unadapted
from edgeplant.pipeline.data import PreparedData, load_pixels
from edgeplant.pipeline.distill import teacher_of
from edgeplant.pipeline.export.exporter import Exporter, draft
from edgeplant.pipeline.external import with_field_photos
from edgeplant.pipeline.model_io import load_run, new_network
from edgeplant.pipeline.trainer import train_run
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.manifest import Manifest
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.store import run as runs
from edgeplant.store.adapt_settings import UNADAPTED
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Run
from edgeplant.tasks import Task
from edgeplant.training.hardware import Hardware
from edgeplant.training.loop import TrainerCallbacks
from edgeplant.training.network import Network
from edgeplant.training.pace import seconds_per_input
from edgeplant.training.step import crops_of, with_defaults

log = logging.getLogger("edgeplant")
_VAL_SHARE = 0.35  # a forward pass, as a share of a training step
_AUGMENT_S, _EPOCH_S = 3e-4, 0.15  # for each photo, and for each epoch's score and checkpoint


class ModelPipeline:
    """It keeps the decoded photos and the latest ONNX file, in the folder `work`, for the next call."""

    borrowed = False  # the latest training took some of its weights from an earlier one, and so was quicker
    takes_one_size = False  # the network that was last timed has weights that are tied to its input size

    def __init__(self, task: Task, dataset: Dataset, work: Path) -> None:
        self.task, self.dataset, self.work = task, dataset, work
        self._prepared_data: PreparedData | None = None
        self._loaded: list[Preprocess] = []
        self._untrained: Network | None = None  # which `prepare` built
        self._exporter: tuple[Path, Exporter] | None = None  # with its run's folder
        self._unadapted: dict[str, Path] = {}  # a recipe -> its run, from which other adaptations can start

    def on(self, dataset: Dataset) -> ModelPipeline:
        """For the same photos in other splits."""
        other = ModelPipeline(self.task, dataset, self.work)
        other._prepared_data, other._loaded = (
            self._prepared_data and replace(self._prepared_data, dataset=dataset),
            self._loaded,
        )
        return other

    def load(self, recipes: Sequence[Recipe], train_photos: int | None = None) -> PreparedData:
        """Decode the photos once for all these recipes' inputs. Unreadable ones leave `dataset`."""
        self._prepared_data = self._exporter = None  # frees the photos that were held
        self._loaded = list(dict.fromkeys(self.task.preprocess(recipe.model) for recipe in recipes))
        prepared = load_pixels(self.task, self.dataset, self._loaded, recipes[0].train.cache_mb, train_photos)
        self._prepared_data = with_field_photos(prepared, recipes[0], self._loaded, train_photos)
        self.dataset = self._prepared_data.dataset
        return self._prepared_data

    def build(self, recipe: Recipe) -> None:
        """Fail if the network cannot be built, or its weights not be had."""
        self.task.network(recipe.model, 2)

    def prepare(self, recipe: Recipe) -> None:
        """Refuse all that can be refused before training, the quickest first."""
        if recipe.train.freeze and recipe.train.mode == "linear-probe":
            raise EdgeplantError(
                "linear-probe freezes the whole backbone, so train.freeze does not apply. Leave one out."
            )
        self.warn(recipe)
        teacher_of(recipe, self.task.name, self.dataset.classes)
        self._untrained = new_network(self.task, recipe, self.dataset.classes)
        resolve_adapt_settings(recipe, self.task, self.dataset, self._untrained, strictly=True)
        self.load([recipe])
        if not self.task.is_known_to_export(recipe.model):
            log.info("Trying an export of %s before any training.", recipe.model.name)
            self.draft(recipe, self.work / "draft", copy.deepcopy(self._untrained))

    def warn(self, recipe: Recipe) -> None:
        for warning in self.task.warnings(self.dataset, self.task.preprocess(recipe.model)):
            log.warning("%s", warning)

    def epoch_seconds(self, recipe: Recipe, hardware: Hardware) -> float:
        """An estimate, from a few timed steps."""
        network = new_network(self.task, recipe.changed({"model.pretrained": False}), self.dataset.classes)
        configs = (getattr(module, "pretrained_cfg", {}) for module in network.modules())
        self.takes_one_size = any(config.get("fixed_input_size") for config in configs)
        settings, preprocess = with_defaults(recipe.train, network), self.task.preprocess(recipe.model)
        crop_wh, crops = crops_of(settings, preprocess.size_wh)
        step_s = seconds_per_input(
            network, crop_wh, self.task.dummy_loss_and_targets(settings.batch_size, crop_wh), settings, hardware
        )
        val = sum(len(preprocess.layout(sample.size_wh).windows) for sample in self.dataset.split("val"))
        val_s = _VAL_SHARE * step_s * val * math.prod(preprocess.size_wh) / math.prod(crop_wh)
        return (step_s + _AUGMENT_S) * crops * self.task.inputs_in_epoch(self.dataset, preprocess) + val_s + _EPOCH_S

    def draft(self, recipe: Recipe, folder: Path, network: Network | None = None) -> None:
        prepared, self._exporter = self._prepared_data_for(recipe), None  # its ONNX file is about to be replaced
        network = new_network(self.task, recipe, self.dataset.classes) if network is None else network
        draft(recipe, prepared, network, self.work / "model.onnx", folder)

    def train(
        self,
        recipe: Recipe,
        out: Path,
        hardware: Hardware,
        val_chooses: bool = True,
        callbacks: TrainerCallbacks | None = None,
    ) -> Run:
        start = "pretrained" if recipe.model.pretrained else "from random weights"
        start = f"from {recipe.train.init}" if recipe.train.init else start
        log.info("Training %s (%s) on %s.", recipe.model.name, start, hardware.description)
        network, self._untrained = self._untrained, None
        prepared, self.borrowed = self._prepared_data_for(recipe), False
        if recipe.adapt.target is None or recipe.adapt.method == UNADAPTED:
            return train_run(unadapted(recipe), prepared, out, hardware, network, val_chooses, callbacks)
        network = new_network(self.task, recipe, self.dataset.classes) if network is None else network
        recipe = resolve_adapt_settings(recipe, self.task, self.dataset, network)
        if finished := begin_adapting(recipe, prepared, out):
            return finished
        key, folder = unadapted(recipe).model_dump_json(exclude={"export"}), out / runs.UNADAPTED_RUN
        if key in self._unadapted and self._unadapted[key].exists() and not folder.exists():
            shutil.copytree(self._unadapted[key], folder)
            self.borrowed = True
        source = train_run(unadapted(recipe), prepared, folder, hardware, network, val_chooses, callbacks)
        self._unadapted[key] = folder
        return adapt_run(
            source, recipe, prepared, out, hardware, val_chooses, callbacks and TrainerCallbacks(callbacks.before_batch)
        )

    def exporter(self, run: Run, recipe: Recipe) -> Exporter:
        prepared = self._prepared_data_for(recipe)
        if self._exporter is None or self._exporter[0] != run.folder:
            self._exporter, trained = None, load_run(run, recipe.model)
            post = replace(trained.postprocess, **self.task.postprocess_overrides(recipe, run.classes))
            self._exporter = (
                run.folder,
                Exporter(replace(trained, postprocess=post), prepared, self.work / "model.onnx"),
            )
        return self._exporter[1]

    def bundle(self, run: Run, recipe: Recipe, folder: Path) -> Manifest:
        """Export a run as the recipe says, and score it on val."""
        return self.exporter(run, recipe).bundle(recipe.export, folder)

    def _prepared_data_for(self, recipe: Recipe) -> PreparedData:
        if self._prepared_data is None or self.task.preprocess(recipe.model) not in self._loaded:
            return self.load([recipe])
        return self._prepared_data
