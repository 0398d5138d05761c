"""A run or a bundle, opened for scoring."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from edgeplant.data.dataset import Dataset
from edgeplant.devices.link import Link
from edgeplant.pipeline.inference import Answers, Predictor, photo_answers, stage_answers
from edgeplant.runtime.bundle import as_scored
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.files import read_document
from edgeplant.runtime.manifest import FORMAT_VERSION, TRAINED_ON, read_manifest
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.results import Result
from edgeplant.runtime.vote import CLASSIFIER, FINDER
from edgeplant.store.run import SplitLists, is_run, read_run
from edgeplant.store.score import Score
from edgeplant.tasks import TwoStageTask, get_task


@dataclass(frozen=True)
class EvalModel:
    """A run or a bundle, as far as scoring goes."""

    task: str
    classes: tuple[str, ...]
    postprocess: Postprocess
    answers: Answers
    exported: bool
    trained_on: frozenset[str]
    split_settings: dict[str, Any]  # how its own dataset was split
    splits: SplitLists
    scored_on: str | None = None
    own_val: Score | None = None
    from_elsewhere: frozenset[str] = frozenset()  # those of `trained_on` that are a target's or an earlier run's
    field_val: frozenset[str] = frozenset()  # on which its confidence is fitted

    def owns(self, dataset: Dataset) -> bool:
        return any(
            each.digest in self.trained_on and each.digest not in self.from_elsewhere for each in dataset.samples
        )


def open_model(folder: Path) -> EvalModel:
    return _open_run(folder) if is_run(folder) else open_bundle(folder)


def open_bundle(folder: Path, link: Link | None = None) -> EvalModel:
    scored_on: str | None
    if link is not None:
        manifest = read_manifest(folder)
        answers, scored_on = partial(photo_answers, link.predictor(folder)), link.device.name
    else:
        manifest = (bundle := as_scored(folder)).manifest
        stand_in = manifest.provenance.get("stand_in")
        whole, scored_on = _of_files(bundle.predict), stand_in and f"{stand_in} in float, standing in for the device"
        answers = partial(photo_answers, whole) if manifest.vote else partial(stage_answers, bundle.stages[0])
    known = read_document(folder / TRAINED_ON, FORMAT_VERSION)
    return EvalModel(
        *(manifest.task, manifest.classes, manifest.models[0].postprocess, answers),
        exported=True,
        trained_on=frozenset(known["digests"]),
        split_settings=manifest.provenance["recipe"]["data"],
        splits={},
        scored_on=scored_on,
        own_val=Score.from_dict(manifest.scores["val"]) if "val" in manifest.scores else None,
        from_elsewhere=frozenset(known.get("from_elsewhere", ())),
        field_val=frozenset(known.get("field_val", ())),
    )


def _of_files(predict: Predictor) -> Callable[[Path], Result]:
    return lambda path: predict(read_photo(path))


def _open_run(folder: Path) -> EvalModel:
    from edgeplant.pipeline.model_io import load_run

    if isinstance(get_task((run := read_run(folder)).task), TwoStageTask):
        stages = [load_run(read_run(folder / name)).stage() for name in (FINDER, CLASSIFIER)]
        answers = partial(photo_answers, _of_files(run.recipe.vote.rule().between(stages)))
    else:
        answers = partial(stage_answers, load_run(run).stage())
    return EvalModel(
        *(run.task, run.classes, run.postprocess, answers),
        exported=False,
        trained_on=run.trained_on(),
        split_settings=run.recipe.data.model_dump(include={"split", "group_by"}),
        splits=run.splits(),
        own_val=run.unexported_val,
        from_elsewhere=run.from_elsewhere(),
    )
