"""The exporter of one network: a run's bundles, and drafts of a model that is not yet trained."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from edgeplant.compress import get_converter
from edgeplant.compress.presets import resolve_calibration
from edgeplant.pipeline.export.builder import BundleBuilder
from edgeplant.pipeline.export.staged import StagedBundle
from edgeplant.pipeline.model_io import TrainedModel, load_run, new_network
from edgeplant.pipeline.photos import DecodedPhotos
from edgeplant.pipeline.protocols import Exporter
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.products import Product
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Run
from edgeplant.training.network import Network

ONNX_FILE = "model.onnx"  # in the scratch folder
_ROUGH_CALIBRATION = {"samples": 4, "bias_correction": "none", "rounding": "nearest"}


class NetworkExporter(Exporter):
    """The `Exporter` of one network. It keeps the latest run's ONNX file, in the folder `work`, for the next call."""

    def __init__(self, photos: DecodedPhotos, work: Path) -> None:
        self._photos = photos
        self._work = work
        self._builders: dict[Path, BundleBuilder] = {}  # by its run's folder; one at most, since they share a file
        photos.on_release(self._builders.clear)

    def draft(self, recipe: Recipe, folder: Path) -> StagedBundle:
        network = new_network(self._photos.task, recipe, self._photos.dataset.classes)
        return self._draft(recipe, network, folder)

    def try_export(self, recipe: Recipe, network: Network) -> None:
        """Refuse a network that cannot be exported as the recipe asks. Its weights are changed."""
        self._draft(recipe, network, self._work / "draft")

    def export(self, run: Run, recipe: Recipe, folder: Path) -> StagedBundle:
        return self.builder_for(run, recipe).build(recipe.export, folder)

    def builder_for(self, run: Run, recipe: Recipe) -> BundleBuilder:
        """Return the builder of a run's bundles. Unless the run is the latest, that exports it to ONNX."""
        prepared = self._photos.prepared_for(recipe)
        if run.folder not in self._builders:
            self._builders.clear()
            trained = load_run(run, recipe.model)
            postprocess = replace(trained.postprocess, **prepared.task.postprocess_overrides(recipe, run.classes))
            trained = replace(trained, postprocess=postprocess)
            self._builders[run.folder] = BundleBuilder(trained, prepared, self._work / ONNX_FILE)
        return self._builders[run.folder]

    def _draft(self, recipe: Recipe, network: Network, folder: Path) -> StagedBundle:
        prepared = self._photos.prepared_for(recipe)
        self._builders.clear()  # the ONNX file is about to be replaced
        settings = recipe.export
        get_converter(settings)
        calibration = resolve_calibration(settings)
        if calibration is not None:
            calibration = calibration.model_copy(update=_ROUGH_CALIBRATION)
        network.suppress_detections()
        postprocess = prepared.task.postprocess(prepared.dataset, network)
        if Product.BOXES in postprocess.produces:  # its boxes say nothing of what a trained one's cost
            postprocess = replace(postprocess, confidence=1.0)
        untrained = TrainedModel(
            network=network,
            task=prepared.task.name,
            classes=prepared.dataset.classes,
            preprocess=prepared.task.preprocess(recipe.model),
            postprocess=postprocess,
        )
        try:
            writer = BundleBuilder(untrained, prepared, self._work / ONNX_FILE).writer
            return writer.write(settings, calibration, postprocess, folder)
        except EdgeplantError as error:
            raise EdgeplantError(
                f"{recipe.model.name} cannot be exported to {settings.engine} in {settings.precision}. {error}"
            ) from error
