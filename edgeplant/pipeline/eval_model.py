"""A run or a bundle, opened for scoring. Only a run needs torch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from edgeplant.data.dataset import Dataset
from edgeplant.devices.link import Link
from edgeplant.pipeline.export.staged import StagedBundle
from edgeplant.pipeline.inference import Answers, from_file, photo_answers, stage_answers
from edgeplant.pipeline.own_data import reading_settings
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.manifest import read_manifest
from edgeplant.runtime.migrations import FIRST_READING
from edgeplant.runtime.trained_on import TrainedOn
from edgeplant.store.run import SplitLists, is_run, read_run
from edgeplant.store.score import Score


@dataclass(frozen=True)
class EvalModel:
    """A run or a bundle, as far as scoring goes."""

    task: str
    classes: tuple[str, ...]
    postprocess: Postprocess
    answers: Answers
    exported: bool
    trained_on: TrainedOn
    split_settings: dict[str, Any]  # how its own dataset was split
    reading_settings: Mapping[str, Any]  # and how it was read
    splits: SplitLists
    own_val: Score | None
    scored_on: str | None = None  # the device, or the stand-in for it

    def owns(self, dataset: Dataset) -> bool:
        """Whether this is the dataset that it was trained on, and not a target or an earlier run's."""
        own_photos = self.trained_on.digests - self.trained_on.from_elsewhere
        return any(sample.digest in own_photos for sample in dataset.samples)


def open_model(folder: Path) -> EvalModel:
    """Open a run or a bundle on this machine."""
    return _open_run(folder) if is_run(folder) else open_bundle(folder)


def open_bundle(folder: Path, link: Link | None = None) -> EvalModel:
    """Open a saved bundle on this machine, or on the device at the end of `link`."""
    bundle = StagedBundle(folder, read_manifest(folder), TrainedOn.read(folder))
    if link is None:
        return open_staged(bundle)
    return _of_bundle(bundle, partial(photo_answers, link.predictor(folder)), scored_on=link.title)


def open_staged(bundle: StagedBundle) -> EvalModel:
    """Open a bundle on this machine, whether or not its manifest is saved."""
    loaded = bundle.open()
    if bundle.manifest.vote:
        answers = partial(photo_answers, from_file(loaded.predict))
    else:
        answers = partial(stage_answers, loaded.stages[0])
    stand_in = bundle.manifest.export_info.stand_in
    return _of_bundle(bundle, answers, f"{stand_in} in float, standing in for the device" if stand_in else None)


def _of_bundle(bundle: StagedBundle, answers: Answers, scored_on: str | None) -> EvalModel:
    manifest = bundle.manifest
    assert bundle.trained_on is not None
    return EvalModel(
        task=manifest.task,
        classes=manifest.classes,
        postprocess=manifest.models[0].postprocess,
        answers=answers,
        exported=True,
        trained_on=bundle.trained_on,
        split_settings=manifest.export_info.split_settings,
        reading_settings=manifest.export_info.reading or FIRST_READING,
        splits={},
        own_val=Score.from_dict(manifest.scores["val"]) if "val" in manifest.scores else None,
        scored_on=scored_on,
    )


def _open_run(folder: Path) -> EvalModel:
    from edgeplant.pipeline.factory import model_of

    run = read_run(folder)
    return EvalModel(
        task=run.task,
        classes=run.classes,
        postprocess=run.postprocess,
        answers=model_of(run).load_answers(),
        exported=False,
        trained_on=TrainedOn(run.trained_on(), run.from_elsewhere()),
        split_settings=run.recipe.data.model_dump(include={"split", "group_by"}),
        reading_settings=reading_settings(run),
        splits=run.splits(),
        own_val=run.unexported_val,
    )
