"""sweep.json compares the candidates of `adapt --sweep`. It lies in the run that the sweep chose."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import read_document, write_document
from edgeplant.store import run as runs
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Run
from edgeplant.store.score import Score, metric_name

FORMAT_VERSION = 1
RECORD = "sweep.json"
PLOT = "sweep.png"
CANDIDATES = "candidates"
AXES = ("method", "threshold", "epochs", "lr")
# The settings in which the chosen run may differ from the recipe that was swept.
_SWEPT_KEYS = {f"adapt.{name}" for name in (*AXES, "augment_preset")}
_SCORES = ("source_val", "external_val", "external_test")


@dataclass(frozen=True)
class Candidate:
    """One adaptation of a sweep: its settings and its scores."""

    number: int
    method: str
    threshold: float | None  # None, here and below: it does not apply
    epochs: int | None
    lr: float | None
    stopped: str | None  # why it kept earlier weights
    source_val: Score  # all three are unexported
    external_val: Score | None
    external_test: Score | None  # which chooses nothing
    agreement: float = 0.0  # with the other candidates, on the target

    @classmethod
    def of(cls, number: int, run: Run, external_val: Score | None) -> Candidate:
        """Describe an adapted run. Its `agreement` is known only once all the candidates are."""
        settings = run.recipe.adapt
        adaptation = run.adaptation
        return cls(
            number=number,
            method=str(settings.method),
            threshold=settings.threshold,
            epochs=settings.epochs,
            lr=settings.lr,
            stopped=adaptation.stopped if adaptation else None,
            source_val=run.unexported_val,
            external_val=external_val,
            external_test=run.external_test,
        )

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Candidate:
        scores = {key: Score.from_dict(stored[key]) for key in _SCORES if stored[key]}
        return cls(**{**stored, **scores})

    @property
    def merit(self) -> float:
        """The score on labelled target photos if there are any, and else the agreement."""
        if self.external_val is None:
            return self.agreement
        return self.external_val.metrics[self.external_val.main_metric]

    def describe(self) -> str:
        """Return its settings in words, such as `pseudo, threshold 0.8, epochs 3`."""
        numbers = {"threshold": self.threshold, "epochs": self.epochs, "lr": self.lr}
        return ", ".join([self.method, *(f"{name} {value:g}" for name, value in numbers.items() if value is not None)])


@dataclass(frozen=True)
class Sweep:
    """A finished sweep."""

    folder: Path
    candidates: tuple[Candidate, ...]
    target_photos: int  # on which agreement is measured
    asked: dict[str, Any]  # by which the same command knows it again

    def __repr__(self) -> str:
        return f"<Sweep {self.folder}: {len(self.candidates)} candidates>"

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def chosen(self) -> Candidate:
        """The candidate of the highest merit. Among equals it is the one that agrees most, and then the first."""
        return max(self.candidates, key=lambda each: (each.merit, each.agreement))

    @property
    def criterion(self) -> str:
        """What the merit measures, in words."""
        if val := self.candidates[0].external_val:
            return f"{metric_name(val.main_metric)} on {val.images} labelled target val photos"
        return f"agreement with the other candidates on {self.target_photos} target photos, with no target labels"

    def to_dict(self) -> dict[str, Any]:
        return {
            "chosen": self.chosen.number,
            "chosen_by": "external_val" if self.chosen.external_val else "agreement",
            "criterion": self.criterion,
            "target_photos": self.target_photos,
            "candidates": [asdict(each) for each in self.candidates],
        }

    def save(self) -> None:
        write_document(self.folder / RECORD, FORMAT_VERSION, {"finished": True, **self.to_dict(), "asked": self.asked})


def begin_sweep(folder: Path, asked: dict[str, Any], recipe: Recipe) -> Sweep | None:
    """Start a sweep in `folder`, or return the finished one there. An unfinished one's candidates check themselves."""
    record = read_document(folder / RECORD, FORMAT_VERSION) if (folder / RECORD).is_file() else {}
    if not record.get("finished"):
        folder.mkdir(parents=True, exist_ok=True)
        write_document(folder / RECORD, FORMAT_VERSION, {"finished": False})
        return None
    reasons = [f"its {key} have changed" for key in asked if asked[key] != record["asked"][key]]
    reasons += [str(each) for each in runs.changes_from(folder, recipe) if each.key not in _SWEPT_KEYS]
    if reasons:
        raise EdgeplantError(f"{folder} holds another sweep: {'; '.join(reasons)}. Choose another --out.")
    candidates = tuple(Candidate.from_dict(stored) for stored in record["candidates"])
    return Sweep(folder, candidates, record["target_photos"], asked)
