"""A Run on disk: trained weights, with all that is needed to export and to repeat them."""

from __future__ import annotations

import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import read_document, write_csv, write_document
from edgeplant.runtime.manifest import MANIFEST
from edgeplant.runtime.migrations import SETTINGS_ADDED_TO_RUNS, is_same_data
from edgeplant.runtime.provenance import AdaptationInfo, RunInfo
from edgeplant.store.recipe import Difference, Recipe, read_recipe
from edgeplant.store.score import Score
from edgeplant.store.study_paths import RUN_SETTINGS

FORMAT_VERSION = 1
RECORD = "run.json"
RECIPE = "recipe.yaml"
SPLITS = "splits.json"
WEIGHTS = "weights.safetensors"
HISTORY = "history.csv"
CURVES = "curves.png"
CHECKPOINT = "checkpoint.pt"
UNADAPTED_RUN = "unadapted"  # inside a run of `train --uda`: the run that it was adapted from
# In splits.json, beside the splits: what else it learned from, such as an earlier run's photos or a target.
EARLIER = "trained_on_before"

SplitLists = dict[str, dict[str, str]]  # split -> photo name -> digest
# What may change when a run resumes. `adapt.target` and `train.pool` are known by their photos, not their paths.
_FREE_KEYS = (
    "description",
    "data.root",
    "train.gpu",
    "train.amp",
    "train.cache_mb",
    "train.pool",
    "adapt.target",
    "external.val",
)
_RUN_KEYS = tuple(f"train.{name}" for name in RUN_SETTINGS)
_FREE_SECTIONS = ("export.", "search.", "confidence.")


@dataclass(frozen=True)
class Epoch:
    """One row of a run's history."""

    epoch: int  # from 1
    train_loss: float
    val_loss: float
    val_metrics: dict[str, float]
    lr: float  # at its end
    seconds: float
    external_metrics: dict[str, float] = field(default_factory=dict)  # on the external test set, if there is one


@dataclass(frozen=True)
class Run:
    """A finished training. `provenance` is the stored object, and `info` its typed view."""

    folder: Path
    recipe: Recipe
    task: str
    classes: tuple[str, ...]
    postprocess: Postprocess
    unexported_val: Score  # of the torch weights; a bundle's own score is what ships
    history: tuple[Epoch, ...]
    best_epoch: int
    provenance: dict[str, Any]  # the dataset's fingerprint and skipped photos, the hardware, library versions

    def __repr__(self) -> str:
        return f"<Run {self.folder}: {self.task}, unexported val {self.unexported_val.describe()}>"

    def __fspath__(self) -> str:
        return str(self.folder)

    def summary(self) -> dict[str, Any]:
        """Return what run.json and `--json` hold."""
        return {key: value for key, value in asdict(self).items() if key not in ("folder", "recipe")}

    @property
    def info(self) -> RunInfo:
        """Its `provenance` as a typed value."""
        return RunInfo.from_dict(self.provenance)

    @property
    def adaptation(self) -> AdaptationInfo | None:
        """How it was adapted to target photos, or None if it was not."""
        return self.info.adaptation

    @property
    def external_test(self) -> Score | None:
        """The unexported score of its weights on the external test set, if it had one."""
        stored = self.info.external_test
        return Score.from_dict(dict(stored)) if stored else None

    def splits(self) -> SplitLists:
        return read_document(self.folder / SPLITS, FORMAT_VERSION)

    def trained_on(self) -> frozenset[str]:
        """Return the digests of its train and target photos, and of those of the runs that it continues."""
        splits = self.splits()
        return frozenset({*splits["train"].values(), *splits.get(EARLIER, {}).values()})

    def from_elsewhere(self) -> frozenset[str]:
        """Return the digests of the photos that it learned from outside its own dataset's train split."""
        return self.trained_on() - set(self.splits()["train"].values())

    def save(self) -> None:
        """Mark the run finished. Call it last, once the weights are in place."""
        self._write_history()
        write_document(self.folder / RECORD, FORMAT_VERSION, {"finished": True, **self.summary()})
        (self.folder / CHECKPOINT).unlink(missing_ok=True)

    def _write_history(self) -> None:
        if not self.history:  # its weights were taken unchanged
            write_csv(self.folder / HISTORY, ["epoch"], [])
            return
        val_columns = [f"val_{name}" for name in self.history[0].val_metrics]
        external_names = list(self.history[-1].external_metrics)  # the epochs before an adaptation may have none
        header = ["epoch", "train_loss", "val_loss", *val_columns, "lr", "seconds"]
        header += [f"external_{name}" for name in external_names]
        rows = []
        for each in self.history:
            row = [each.epoch, each.train_loss, each.val_loss, *each.val_metrics.values(), each.lr, each.seconds]
            rows.append([*row, *(each.external_metrics.get(name) for name in external_names)])
        write_csv(self.folder / HISTORY, header, rows)


def is_run(folder: Path) -> bool:
    return (folder / RECORD).is_file()


def copy_run(source: Path, out: Path) -> None:
    """Copy a run, with its recipes still naming the runs that it started from and was taught by."""
    shutil.copytree(source, out)
    for file in source.rglob(RECIPE):
        recipe = read_recipe(file).with_defaults(SETTINGS_ADDED_TO_RUNS)
        recipe.save(out / file.relative_to(source), leave_out=("search",))


def changes_from(folder: Path, recipe: Recipe) -> list[Difference]:
    """Return the settings of `recipe` that forbid it to take up the run in `folder`.

    A run may resume on other hardware, after its dataset has moved, or with other settings for what follows training.
    """
    wanted = recipe.flat()
    # A run cannot disagree about a setting that it does not know.
    stored = read_recipe(folder / RECIPE).with_defaults({key: wanted[key] for key in SETTINGS_ADDED_TO_RUNS})
    return [each for each in stored.differences(recipe) if not _is_free(each.key) and not _is_same_run(each)]


def _is_same_run(difference: Difference) -> bool:
    """Whether a difference is only between two spellings of one run's path."""
    if difference.key not in _RUN_KEYS or not difference.old or not difference.new:
        return False
    return Path(difference.old).resolve() == Path(difference.new).resolve()


def _is_free(key: str) -> bool:
    return key in _FREE_KEYS or key.startswith(_FREE_SECTIONS)


def begin_run(folder: Path, recipe: Recipe, splits: SplitLists, fingerprint: str) -> bool:
    """Start a run in `folder`, or check that the one there has the same recipe and data. True if that is finished."""
    if is_run(folder):
        record = read_document(folder / RECORD, FORMAT_VERSION)
        if record["finished"] or (folder / CHECKPOINT).exists():  # with neither, there is nothing to lose
            _refuse_another_run(folder, RunInfo.from_dict(record["provenance"]), recipe, fingerprint)
        if record["finished"]:
            return True
    folder.mkdir(parents=True, exist_ok=True)
    provenance = RunInfo(dataset=fingerprint).to_dict()
    write_document(folder / RECORD, FORMAT_VERSION, {"finished": False, "provenance": provenance})
    write_document(folder / SPLITS, FORMAT_VERSION, splits)
    recipe.save(folder / RECIPE, leave_out=("search",))
    return False


def _refuse_another_run(folder: Path, stored: RunInfo, recipe: Recipe, fingerprint: str) -> None:
    reasons = [str(each) for each in changes_from(folder, recipe)]
    if not is_same_data(stored.dataset, fingerprint):
        reasons.append("the dataset's photos, labels or split have changed")
    if reasons:
        raise EdgeplantError(f"{folder} holds another run: {'; '.join(reasons)}. Choose another --out.")


def read_run(folder: Path) -> Run:
    """Read a finished run. Its weights stay on disk."""
    if not is_run(folder):
        raise EdgeplantError(f"{folder} is not a run: {_why_no_run(folder)}")
    record = read_document(folder / RECORD, FORMAT_VERSION)
    if not record.get("finished"):
        raise EdgeplantError(f"The training in {folder} is not finished. Run the same train command to resume it.")
    try:
        return Run(
            folder=folder,
            recipe=read_recipe(folder / RECIPE).with_defaults(SETTINGS_ADDED_TO_RUNS),
            task=record["task"],
            classes=tuple(record["classes"]),
            postprocess=Postprocess.from_dict(record["postprocess"]),
            unexported_val=Score.from_dict(record["unexported_val"]),
            history=tuple(Epoch(**epoch) for epoch in record["history"]),
            best_epoch=record["best_epoch"],
            provenance=record["provenance"],
        )
    except (KeyError, TypeError, ValueError) as error:
        raise EdgeplantError(f"{folder / RECORD} is damaged ({error!r}). Restore it, or train again.") from error


def _why_no_run(folder: Path) -> str:
    if not folder.exists():
        return "it does not exist. Check the path."
    if is_run(folder / "run"):
        return f"it has no {RECORD}. This study's winner is {folder / 'run'}."
    if (folder / MANIFEST).is_file():
        sibling = folder.parent / "run"
        hint = f", such as {sibling}" if is_run(sibling) else ""
        return f"it is a bundle, which has no weights to train or export. Give the run that it was made from{hint}."
    return f"it has no {RECORD}. Give the --out folder of `edgeplant train`."
