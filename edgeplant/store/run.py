"""A Run on disk: trained weights, with all that is needed to export and to repeat them."""

from __future__ import annotations

from collections.abc import Sequence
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

FORMAT_VERSION = 1
RECORD, RECIPE, SPLITS, WEIGHTS = "run.json", "recipe.yaml", "splits.json", "weights.safetensors"
HISTORY, CURVES, CHECKPOINT = "history.csv", "curves.png", "checkpoint.pt"
EARLIER = (
    "trained_on_before"  # beside the splits: what else it learned from, such as an earlier run's photos or a target
)
UNADAPTED_RUN = "unadapted"  # inside a run of `train --uda`: the run that it was adapted from
SplitLists = dict[str, dict[str, str]]  # split -> photo name -> digest
# What may change when a run resumes. `adapt.target` is known by its photos, and not by its path.
_FREE_KEYS = ("description", "data.root", "train.gpu", "train.amp", "train.cache_mb", "adapt.target", "external.val")
_FREE_SECTIONS = ("export.", "search.", "confidence.")


@dataclass(frozen=True)
class Epoch:
    epoch: int  # from 1
    train_loss: float
    val_loss: float
    val_metrics: dict[str, float]
    lr: float  # at its end
    seconds: float
    external_metrics: dict[str, float] = field(default_factory=dict)  # on the external test set, if there is one


@dataclass(frozen=True)
class Run:
    folder: Path
    recipe: Recipe
    task: str
    classes: tuple[str, ...]
    postprocess: Postprocess
    unexported_val: Score  # of the torch weights; a bundle's own score is what ships
    history: tuple[Epoch, ...]
    best_epoch: int
    provenance: dict[str, Any]  # the dataset's fingerprint and skipped photos, the hardware, library versions

    def summary(self) -> dict[str, Any]:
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
        """Of the weights that were kept, unexported."""
        stored = self.provenance.get("external_test")
        return Score.from_dict(stored) if stored else None

    def splits(self) -> SplitLists:
        return read_document(self.folder / SPLITS, FORMAT_VERSION)

    def trained_on(self) -> frozenset[str]:
        """The digests of its train and target photos, and of those of the runs that it continues."""
        splits = self.splits()
        return frozenset({*splits["train"].values(), *splits.get(EARLIER, {}).values()})

    def from_elsewhere(self) -> frozenset[str]:
        """Those that are not in its own dataset's train split."""
        return self.trained_on() - set(self.splits()["train"].values())

    def save(self) -> None:
        """Mark the run finished. Call it last, once the weights are in place."""
        metrics, others = list(self.history[0].val_metrics), list(self.history[-1].external_metrics)
        header = ["epoch", "train_loss", "val_loss", *(f"val_{name}" for name in metrics), "lr", "seconds"]
        header += [f"external_{name}" for name in others]
        rows = (
            [
                e.epoch,
                e.train_loss,
                e.val_loss,
                *e.val_metrics.values(),
                e.lr,
                e.seconds,
                *map(e.external_metrics.get, others),
            ]
            for e in self.history
        )
        write_csv(self.folder / HISTORY, header, rows)
        write_document(self.folder / RECORD, FORMAT_VERSION, {"finished": True, **self.summary()})
        (self.folder / CHECKPOINT).unlink(missing_ok=True)


def is_run(folder: Path) -> bool:
    return (folder / RECORD).is_file()


def changes_from(folder: Path, recipe: Recipe) -> list[Difference]:
    """Return the settings of `recipe` that forbid it to take up the run in `folder`."""
    wanted = recipe.flat()
    # A run cannot disagree about a setting that it does not know.
    stored = read_recipe(folder / RECIPE).with_defaults({key: wanted[key] for key in SETTINGS_ADDED_TO_RUNS})
    return that_matter(stored.differences(recipe))


def begin_run(folder: Path, recipe: Recipe, splits: SplitLists, fingerprint: str) -> bool:
    """Start a run in `folder`, or check that the one there has the same recipe and data. True if that is finished."""
    if is_run(folder):
        record = read_document(folder / RECORD, FORMAT_VERSION)
        if record["finished"] or (folder / CHECKPOINT).exists():  # with neither, there is nothing to lose
            differences = [str(each) for each in changes_from(folder, recipe)]
            if not is_same_data(record["provenance"]["dataset"], fingerprint):
                differences.append("the dataset's photos, labels or split have changed")
            if differences:
                raise EdgeplantError(f"{folder} holds another run: {'; '.join(differences)}. Choose another --out.")
            if record["finished"]:
                return True
    folder.mkdir(parents=True, exist_ok=True)
    write_document(folder / RECORD, FORMAT_VERSION, {"finished": False, "provenance": {"dataset": fingerprint}})
    write_document(folder / SPLITS, FORMAT_VERSION, splits)
    recipe.save(folder / RECIPE, leave_out=("search",))
    return False


def that_matter(differences: Sequence[Difference]) -> list[Difference]:
    """Return the differences that forbid resuming. A run may resume on other hardware, or after its data has moved."""
    return [each for each in differences if each.key not in _FREE_KEYS and not each.key.startswith(_FREE_SECTIONS)]


def _what_instead(folder: Path) -> str:
    if not folder.exists():
        return "it does not exist. Check the path."
    if is_run(folder / "run"):
        return f"it has no {RECORD}. This study's winner is {folder / 'run'}."
    if (folder / MANIFEST).is_file():
        beside = f", such as {folder.parent / 'run'}" * is_run(folder.parent / "run")
        return f"it is a bundle, which has no weights to train or export. Give the run that it was made from{beside}."
    return f"it has no {RECORD}. Give the --out folder of `edgeplant train`."


def read_run(folder: Path) -> Run:
    if not is_run(folder):
        raise EdgeplantError(f"{folder} is not a run: {_what_instead(folder)}")
    record = read_document(folder / RECORD, FORMAT_VERSION)
    if not record.get("finished"):
        raise EdgeplantError(f"The training in {folder} is not finished. Run the same train command to resume it.")
    try:
        return Run(
            folder,
            read_recipe(folder / RECIPE).with_defaults(SETTINGS_ADDED_TO_RUNS),
            record["task"],
            tuple(record["classes"]),
            Postprocess.from_dict(record["postprocess"]),
            Score.from_dict(record["unexported_val"]),
            tuple(Epoch(**epoch) for epoch in record["history"]),
            record["best_epoch"],
            record["provenance"],
        )
    except (KeyError, TypeError, ValueError) as error:
        raise EdgeplantError(f"{folder / RECORD} is damaged ({error!r}). Restore it, or train again.") from error
