"""Training a run again with more photos, and measuring on its own val and test what they brought."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from edgeplant.data.added import datasets_in
from edgeplant.data.dataset import Dataset
from edgeplant.metrics.paired import Difference, difference
from edgeplant.pipeline.data import on_data
from edgeplant.pipeline.eval_model import open_model
from edgeplant.pipeline.evaluator import score_split
from edgeplant.pipeline.training_job import read_and_check, train_on
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import write_document
from edgeplant.runtime.outputs import check_out
from edgeplant.store import run as runs
from edgeplant.store.recipe import Recipe, resolve_recipe
from edgeplant.store.run import Run
from edgeplant.store.score import Score
from edgeplant.store.section import normal_key
from edgeplant.store.suggestions import is_unchecked

log = logging.getLogger("edgeplant")
RECORD = "retraining.json"


@dataclass(frozen=True)
class Change:
    """Two runs' unexported scores on the same photos."""

    before: Score
    after: Score
    difference: Difference

    def to_dict(self) -> dict[str, Any]:
        return {"before": self.before.to_dict(), "after": self.after.to_dict(), "difference": asdict(self.difference)}


@dataclass(frozen=True)
class Retraining:
    """The new run, and how it differs from the old one."""

    run: Run
    added: int  # train photos that the old run did not have
    changes: dict[str, Change]  # by split: val, and test if there is one

    def __repr__(self) -> str:
        changes = "".join(f"; {split} {change.difference.describe()}" for split, change in self.changes.items())
        return f"<Retraining {self.folder}: {self.added:,} photos added{changes}>"

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def folder(self) -> Path:
        return self.run.folder

    def to_dict(self) -> dict[str, Any]:
        changes = {split: change.to_dict() for split, change in self.changes.items()}
        return {"added": self.added, "photos": self.run.info.photos, **changes}


def retrain_run(
    folder: Path, additions: Sequence[str | Path], out: Path, overrides: Mapping[str, Any], data: str | Path | None
) -> Retraining:
    """Train the run in `folder` again, with the `additions` in its train split. `data` is its own dataset, moved."""
    old = runs.read_run(folder)
    check_out(out, [folder], runs.RECORD)
    recipe = _recipe_with(old, additions, overrides, data)
    recipe, task, dataset = read_and_check(recipe, out, runs.RECORD, old.splits())
    known = set(old.splits()["train"].values())
    added = sum(sample.digest not in known for sample in dataset.split("train"))
    if lost := known - {sample.digest for sample in dataset.split("train")}:
        log.warning("%d of the run's train photos are no longer in its datasets, so it may get worse.", len(lost))
    held_out = _held_out_of(old, dataset)
    if not held_out.split("val"):
        raise EdgeplantError(f"{recipe.data.root} has none of the val photos of {folder}. Give its own as --data.")
    new = train_on(recipe, task, dataset, out)

    models = open_model(old.folder), open_model(new.folder)
    changes = {}
    for split in held_out.split_sizes():
        before, after = (score_split(model, held_out, split) for model in models)
        if paired := difference(after, before):
            changes[split] = Change(before.score, after.score, paired)
    retraining = Retraining(new, added, changes)
    write_document(out / RECORD, runs.FORMAT_VERSION, retraining.to_dict())
    return retraining


def _recipe_with(
    old: Run, additions: Sequence[str | Path], overrides: Mapping[str, Any], data: str | Path | None
) -> Recipe:
    """The run's recipe with the further datasets. Overrides of `data` say how those are read."""
    of_data = {key: value for key, value in overrides.items() if normal_key(key).startswith("data.")}
    others = {key: value for key, value in overrides.items() if key not in of_data}
    recipe = on_data(old.recipe, data, others)
    added = list(recipe.data.added)
    for addition in chain.from_iterable(map(datasets_in, additions)):
        settings = resolve_recipe(addition, of_data).data
        if settings.root is not None and is_unchecked(settings.root):
            log.warning("The labels in %s are still the model's own guesses, which teach it little.", addition)
        added = [*(earlier for earlier in added if earlier.root != settings.root), settings]
    changes: dict[str, Any] = {"data.added": [each.model_dump(mode="json") for each in added], "train.limit": None}
    train = recipe.train
    if train.init is not None:  # it was a continuation, whose own start may be gone
        changes["train.init"] = old.folder
    if train.mode == "unchanged":  # a search chose a trained model as it was
        changes["train.mode"] = "finetune"
    if train.teacher is not None and not train.teacher.exists():
        log.warning("The run's teacher, %s, is gone, so it now learns from the labels alone.", train.teacher)
        changes |= {"train.teacher": None, "train.distill": None, "train.pool": None, "train.pool_limit": None}
    return recipe.changed(changes).changed(others)


def _held_out_of(old: Run, dataset: Dataset) -> Dataset:
    """The dataset with only the old run's own val and test photos."""
    splits = old.splits()
    digests = {*splits["val"].values(), *splits["test"].values()}
    samples = tuple(sample for sample in dataset.samples if sample.split != "train" and sample.digest in digests)
    if missing := len(digests) - len({sample.digest for sample in samples}):
        log.warning("%d of the run's val and test photos are no longer in its dataset.", missing)
    return replace(dataset, samples=samples, skipped=())
