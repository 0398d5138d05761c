"""`adapt`: a run and unlabelled field photos in, a run out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeplant.data.load import load_dataset
from edgeplant.pipeline.adapter import adapt_run, begin_adapting, resolve_adapt_settings, unadapted
from edgeplant.pipeline.data import PreparedData, load_pixels, on_data, other_inputs, with_splits
from edgeplant.pipeline.external import with_field_photos
from edgeplant.pipeline.inference import in_model_classes
from edgeplant.pipeline.model_io import load_run
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.outputs import check_out
from edgeplant.store import run as runs
from edgeplant.store.recipe import Recipe, refuse_other_keys
from edgeplant.store.run import Run
from edgeplant.store.section import normal_key
from edgeplant.tasks import get_task, network_task
from edgeplant.training.hardware import Hardware, choose_hardware
from edgeplant.training.network import Network

_TRAIN_KEYS = ("batch_size", "gpu", "amp", "cache_mb", "augment", "augment_strength", "hsv_jitter")
_KEYS = ("adapt", "external", "confidence", "data", "seed", *(f"train.{key}" for key in _TRAIN_KEYS))


@dataclass(frozen=True)
class Start:
    """A run with its photos and the target's, ready for any number of adaptations."""

    source: Run
    network: Network
    recipe: Recipe  # with no default of adaptation filled in
    prepared: PreparedData
    hardware: Hardware

    def resolve_adapt_settings(self, settings: Mapping[str, Any]) -> Recipe:
        return resolve_adapt_settings(
            self.recipe.changed(settings), self.prepared.task, self.prepared.dataset, self.network
        )

    def adapt(self, recipe: Recipe, out: Path) -> Run:
        finished = begin_adapting(recipe, self.prepared, out, self.source)
        return finished or adapt_run(self.source, recipe, self.prepared, out, self.hardware)


def adapt(
    run: str | Path,
    target: str | Path,
    out: str | Path,
    overrides: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
) -> Run:
    """Adapt a run to a folder of unlabelled photos or a field log, or resume the unfinished adaptation in `out`.

    It goes on learning from its own dataset too, which `data` names if it has moved. If the answers collapse, the
    earlier weights are kept, and `provenance["adaptation"]["stopped"]` says why.
    """
    if "external.val" in map(normal_key, overrides or {}):
        raise EdgeplantError("--external-val decides a --sweep, and fits the confidence in export. Give it to those.")
    start = prepare(run, target, Path(out), overrides, data, runs.RECORD)
    return start.adapt(start.resolve_adapt_settings({}), Path(out).expanduser())


def prepare(
    run: str | Path,
    target: str | Path,
    out: Path,
    overrides: Mapping[str, Any] | None,
    data: str | Path | None,
    marker: str,
) -> Start:
    """Everything that can be refused is checked before the photos are decoded."""
    refuse_other_keys(overrides, "adapt", _KEYS)
    source, overrides = runs.read_run(Path(run).expanduser()), {**(overrides or {}), "adapt.target": target}
    recipe = unadapted(on_data(source.recipe, data, overrides)).changed(overrides)
    get_task(source.task).check(recipe)
    task, hardware, network = network_task(source.task), choose_hardware(recipe.train), load_run(source).network
    dataset = in_model_classes(with_splits(task.view(load_dataset(recipe.data)), source.splits()), source.classes)
    check_out(out, [source.folder, *dataset.inputs, *other_inputs(recipe)], marker)
    resolve_adapt_settings(recipe, task, dataset, network, strictly=True)
    preprocesses = [task.preprocess(recipe.model)]
    prepared = load_pixels(task, dataset, preprocesses, recipe.train.cache_mb, recipe.train.limit)
    return Start(source, network, recipe, with_field_photos(prepared, recipe, preprocesses), hardware)
