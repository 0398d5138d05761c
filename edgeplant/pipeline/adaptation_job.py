"""A finished run with its photos and a target's, checked and ready for any number of adaptations."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeplant.data.model_classes import in_model_classes
from edgeplant.pipeline.adapt_settings import AdaptResolver, unadapted
from edgeplant.pipeline.adapter import adapt_run, begin_adapting
from edgeplant.pipeline.data import on_data, other_inputs, read_for_run
from edgeplant.pipeline.model_io import load_run
from edgeplant.pipeline.photos import PreparedData, decode_photos, with_field_photos
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.outputs import check_out
from edgeplant.store.recipe import Recipe, refuse_other_keys
from edgeplant.store.run import RECORD, Run, read_run
from edgeplant.store.section import normal_key
from edgeplant.tasks import get_task, network_task
from edgeplant.training.hardware import Hardware, choose_hardware
from edgeplant.training.network import Network

_TRAIN_KEYS = ("batch_size", "gpu", "amp", "cache_mb", "augment", "augment_strength", "hsv_jitter")
_KEYS = ("adapt", "external", "confidence", "data", "seed", *(f"train.{key}" for key in _TRAIN_KEYS))


@dataclass(frozen=True)
class AdaptationJob:
    """What every adaptation of one run to one target shares."""

    source: Run
    network: Network
    recipe: Recipe  # with no default of adaptation filled in
    prepared: PreparedData
    hardware: Hardware
    resolver: AdaptResolver

    def resolve(self, overrides: Mapping[str, Any]) -> Recipe:
        """Return the recipe of one adaptation: the job's, under these overrides, with its defaults."""
        return self.resolver.resolve(self.recipe.changed(overrides), self.network)

    def adapt(self, recipe: Recipe, out: Path) -> Run:
        """Adapt by a resolved recipe into `out`, or resume the unfinished adaptation there."""
        if finished := begin_adapting(recipe, self.prepared, out, self.source):
            return finished
        return adapt_run(self.source, recipe, self.prepared, self.resolver.dino, out, self.hardware)


def adapt_model(run: Path, target: str | Path, out: Path, overrides: Mapping[str, Any], data: str | Path | None) -> Run:
    """Adapt a run to the target into `out`, or resume the unfinished adaptation there."""
    if "external.val" in map(normal_key, overrides):
        raise EdgeplantError("--external-val decides a --sweep, and fits the confidence in export. Give it to those.")
    job = prepare_adaptation(run, target, out, overrides, data, RECORD)
    return job.adapt(job.resolve({}), out.expanduser())


def prepare_adaptation(
    run: Path, target: str | Path, out: Path, overrides: Mapping[str, Any], data: str | Path | None, marker: str
) -> AdaptationJob:
    """Check all that can be refused, and then decode the photos. The file `marker` shows that `out` may be resumed."""
    refuse_other_keys(overrides, "adapt", _KEYS)
    source = read_run(run)
    overrides = {**overrides, "adapt.target": target}
    recipe = unadapted(on_data(source.recipe, data, overrides)).changed(overrides)
    get_task(source.task).check(recipe)  # which refuses a task that cannot be adapted
    task = network_task(source.task)
    hardware = choose_hardware(recipe.train)
    network = load_run(source).network
    dataset = in_model_classes(read_for_run(recipe, task, source), source.classes)
    check_out(out, [source.folder, *dataset.inputs, *other_inputs(recipe)], marker)
    resolver = AdaptResolver(task, dataset)
    resolver.check(recipe, network)
    preprocesses = [task.preprocess(recipe.model)]
    prepared = decode_photos(task, dataset, recipe, preprocesses, recipe.train.limit)
    prepared = with_field_photos(prepared, recipe, preprocesses)
    return AdaptationJob(source, network, recipe, prepared, hardware, resolver)
