"""sweep.json, which lies in the run that a sweep chose."""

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
RECORD, PLOT, CANDIDATES = "sweep.json", "sweep.png", "candidates"
AXES = ("method", "threshold", "epochs", "lr")
_SCORES = ("source_val", "external_val", "external_test")


@dataclass(frozen=True)
class Candidate:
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
        settings, stopped = run.recipe.adapt, run.provenance["adaptation"]["stopped"]
        values = str(settings.method), settings.threshold, settings.epochs, settings.lr
        return cls(number, *values, stopped, run.unexported_val, external_val, run.external_test)

    @property
    def merit(self) -> float:
        return self.external_val.metrics[self.external_val.main_metric] if self.external_val else self.agreement

    def describe(self) -> str:
        values = ((name, getattr(self, name)) for name in AXES[1:])
        return ", ".join([self.method, *(f"{name} {value:g}" for name, value in values if value is not None)])


@dataclass(frozen=True)
class Sweep:
    folder: Path
    candidates: tuple[Candidate, ...]
    target_photos: int  # on which agreement is measured
    asked: dict[str, Any]  # by which the same command knows it again

    @property
    def chosen(self) -> Candidate:
        """Of equals, the one that agrees most, and then the first."""
        return max(self.candidates, key=lambda each: (each.merit, each.agreement))

    @property
    def criterion(self) -> str:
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
    """Start one in `folder`, or return the finished one there. An unfinished one's candidates check themselves."""
    record = read_document(folder / RECORD, FORMAT_VERSION) if (folder / RECORD).is_file() else {}
    if not record.get("finished"):
        folder.mkdir(parents=True, exist_ok=True)
        write_document(folder / RECORD, FORMAT_VERSION, {"finished": False})
        return None
    differences = [f"its {key} have changed" for key in asked if asked[key] != record["asked"][key]]
    swept = {f"adapt.{name}" for name in (*AXES, "augment_preset")}
    differences += [str(each) for each in runs.changes_from(folder, recipe) if each.key not in swept]
    if differences:
        raise EdgeplantError(f"{folder} holds another sweep: {'; '.join(differences)}. Choose another --out.")
    rows = (row | {key: row[key] and Score.from_dict(row[key]) for key in _SCORES} for row in record["candidates"])
    return Sweep(folder, tuple(Candidate(**row) for row in rows), record["target_photos"], asked)
