"""A Study on disk: an append-only log of trials, and a record of how it ended."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import read_document, write_csv, write_document
from edgeplant.runtime.migrations import upgrade_study, upgrade_trial
from edgeplant.runtime.profile import Profile
from edgeplant.store.recipe import Recipe, read_recipe
from edgeplant.store.score import Score
from edgeplant.store.study_paths import SEARCH_RECIPE
from edgeplant.store.summaries import ModelSummary, SpeedCost
from edgeplant.store.trial import Trial

FORMAT_VERSION = 2  # of study.json, the lines of the log and work/progress.json
RECORD = "study.json"
LOG = "trials.jsonl"
TABLE = "trials.csv"
REPORT = "report.html"
RECIPE = SEARCH_RECIPE
WINNER_RECIPE = "best.yaml"
MISTAKES = "mistakes.png"
BEST = "best"
REFERENCE = "reference"
FASTEST = "fastest"
RUN = "run"
FRONT = "front"
MOST_ACCURATE = "most-accurate"
NICHES = "niches"
DEVICES = "devices"


@dataclass(frozen=True)
class Outcome:
    """What a study found for one device. The summaries are None in a study of format version 1."""

    winner: int | None  # trial numbers, here and in the next two
    nearest_miss: int | None
    front: tuple[int, ...]
    test: Score | None  # the winner's, on every test photo
    reference: ModelSummary | None = None  # the most accurate trial, whatever the limits
    fastest: ModelSummary | None = None  # the fastest usable one
    winner_summary: ModelSummary | None = None
    speed_cost: SpeedCost | None = None
    advice: tuple[str, ...] = ()  # where accuracy was still rising, and what to try
    why_lost: dict[int, str] = field(default_factory=dict)  # for every trial but the winner

    def to_dict(self) -> dict[str, Any]:
        why_lost = {str(number): why for number, why in self.why_lost.items()}
        return {**asdict(self), "test": self.test.to_dict() if self.test else None, "why_lost": why_lost}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Outcome:
        def summary(key: str) -> ModelSummary | None:
            return ModelSummary.from_dict(stored[key]) if stored[key] else None

        return cls(
            winner=stored["winner"],
            nearest_miss=stored["nearest_miss"],
            front=tuple(stored["front"]),
            test=Score.from_dict(stored["test"]) if stored["test"] else None,
            reference=summary("reference"),
            fastest=summary("fastest"),
            winner_summary=summary("winner_summary"),
            speed_cost=SpeedCost.from_dict(stored["speed_cost"]) if stored["speed_cost"] else None,
            advice=tuple(stored["advice"]),
            why_lost={int(number): why for number, why in stored["why_lost"].items()},
        )


@dataclass(frozen=True)
class Role:
    """The winner, the reference or the fastest usable model, as they are shown side by side."""

    title: str
    folder: str  # of its bundle, in the study
    model: ModelSummary
    same_as: str | None  # the title of an earlier role that is the same trial


@dataclass(frozen=True)
class Study:
    """A finished search. With several devices, its own winner and front are the first's."""

    folder: Path
    recipe: Recipe
    trials: tuple[Trial, ...]
    metric: str
    winner: int | None  # trial numbers, here and below
    nearest_miss: int | None
    front: tuple[int, ...]
    test: Score | None  # the winner's
    seconds: float
    notes: tuple[str, ...]  # what was left out or cut short
    provenance: dict[str, Any]  # the dataset's fingerprint and counts, the training hardware, the version
    devices: dict[str, Outcome] = field(default_factory=dict)  # empty if there is only one
    # The rest are as in `Outcome`.
    reference: ModelSummary | None = None
    fastest: ModelSummary | None = None
    winner_summary: ModelSummary | None = None
    speed_cost: SpeedCost | None = None
    advice: tuple[str, ...] = ()
    why_lost: dict[int, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        result = "no winner" if self.winner is None else f"trial {self.winner} won"
        if self.test is not None:
            result += f", test {self.test.describe(self.metric)}"
        return f"<Study {self.folder}: {len(self.trials)} trials, {result}>"

    def __fspath__(self) -> str:
        """As a path, a study is its winner's bundle."""
        return str(self._winners(BEST))

    @property
    def winner_run(self) -> Path:
        return self._winners(RUN)

    def _winners(self, name: str) -> Path:
        if self.winner is None:
            raise EdgeplantError(f"The study {self.folder} has no winner. Its {REPORT} says why.")
        return self.folder / name

    @property
    def outcome(self) -> Outcome:
        return Outcome(**{each.name: getattr(self, each.name) for each in fields(Outcome)})

    def roles(self) -> list[Role]:
        """Those of the winner, the reference and the fastest usable model that the study has, in that order."""
        roles: list[Role] = []
        for title, folder, model in (
            ("Winner", BEST, self.winner_summary),
            ("Reference", REFERENCE, self.reference),
            ("Fastest usable", FASTEST, self.fastest),
        ):
            if model:
                same_as = next((role.title for role in roles if role.model.trial == model.trial), None)
                roles.append(Role(title, folder, model, same_as))
        return roles

    def copies_notice(self) -> str | None:
        """Say how the headline test scores treat copies of train photos, or None if no test photo is one."""
        copies = self.provenance.get("test_copies")
        if not copies or not copies["images"]:
            return None
        count = copies["images"]
        photos = self.provenance["photos"]["test"]
        if count == photos:
            return "Every test photo is a copy of a train photo, so the test scores say nothing of new photos."
        text = "is a copy of a train photo" if count == 1 else "are copies of train photos"
        text = f"{count} of the {photos} test photos {text}. The headline test scores leave copies out."
        if not copies["near_duplicates"]:
            text += " Only identical files were looked for; `edgeplant data audit` finds edited copies too."
        return text

    def trial(self, number: int) -> Trial:
        return next(trial for trial in self.trials if trial.number == number)

    def on(self, device: str) -> Study:
        """One device's part, whose folder holds its winner and its report."""
        trials = tuple(trial for trial in self.trials if trial.device == device)
        return replace(self, folder=self.folder / DEVICES / device, trials=trials, **vars(self.devices[device]))

    def setting_names(self) -> list[str]:
        """The settings that any trial has, in the space's order."""
        used = dict.fromkeys(name for trial in self.trials for name in trial.settings)
        return list(dict.fromkeys([*(name for name in self.recipe.search.space or () if name in used), *used]))

    def summary(self) -> dict[str, Any]:
        """What study.json holds."""
        return {
            "metric": self.metric,
            **self.outcome.to_dict(),
            "seconds": self.seconds,
            "notes": self.notes,
            "provenance": self.provenance,
            "finalists": {str(t.number): t.final_profile.to_dict() for t in self.trials if t.final_profile},
            "devices": {name: outcome.to_dict() for name, outcome in self.devices.items()},
        }

    def save(self) -> None:
        """Write trials.csv and study.json."""
        names = self.setting_names()
        rows = [self._table_row(trial, names) for trial in self.trials]
        write_csv(self.folder / TABLE, list(rows[0]), [list(row.values()) for row in rows])
        write_document(self.folder / RECORD, FORMAT_VERSION, self.summary())

    def _table_row(self, trial: Trial, names: list[str]) -> dict[str, Any]:
        outcomes: list[Study | Outcome] = [*self.devices.values()] or [self]
        profile = trial.profile
        plan = trial.training_record.plan if trial.training_record else None
        return {
            "trial": trial.number,
            "iteration": trial.iteration,
            "particle": trial.particle,
            "state": trial.state,
            **{name: trial.settings.get(name) for name in names},
            f"val_{self.metric}": trial.value,
            "val_loss": trial.score.loss if trial.score else None,
            "latency_ms": profile.latency_ms["p50"] if profile else None,
            "engine_ms": profile.engine_ms["p50"] if profile else None,
            "size_mb": trial.size_mb,
            "final_latency_ms": trial.latency_ms if trial.final_profile else None,
            "gate_passed": trial.gate_result.passed if trial.gate_result else None,
            "on_front": any(trial.number in outcome.front for outcome in outcomes),
            "winner": any(trial.number == outcome.winner for outcome in outcomes),
            "trained_in": trial.trained_in,
            "seconds": round(trial.seconds, 1),
            "reason": trial.reason,
            "energy_mj": trial.energy_mj,
            "device": trial.device,
            "timed_in": trial.timed_in,
            "parent": plan.parent if plan else None,
            "teacher": plan.teacher if plan else None,
            "p99_ms": trial.measure("p99"),
            "memory_mb": trial.measure("memory"),
            "parameters": trial.parameters,
            "transfer": trial.transfer,
            "reference": any(each.reference and each.reference.trial == trial.number for each in outcomes),
            "fastest": any(each.fastest and each.fastest.trial == trial.number for each in outcomes),
            "why_lost": next((each.why_lost[trial.number] for each in outcomes if trial.number in each.why_lost), None),
        }


def run_for(folder: Path) -> Path:
    """A study's most accurate run, or else the folder itself."""
    if not (folder / RECORD).is_file():
        return folder
    return folder / MOST_ACCURATE if (folder / MOST_ACCURATE).is_dir() else folder / RUN


def front_folder(study: Path, trial: int, kind: str = FRONT) -> Path:
    """Where a study keeps the bundle of a trial on its front, or in its niches."""
    return study / kind / f"trial-{trial:03}"


def append_trial(folder: Path, trial: Trial) -> None:
    """Add a line to the log, and wait until it is on the disk."""
    entry = {"format_version": FORMAT_VERSION, **asdict(trial)}
    del entry["final_profile"]
    with (folder / LOG).open("a", encoding="utf-8") as file:
        file.write(json.dumps(entry, allow_nan=False) + "\n")
        file.flush()
        os.fsync(file.fileno())


def drop_cut_line(folder: Path) -> None:
    """Make the log fit to append to, after a crash cut its last line short."""
    with (folder / LOG).open("rb+") as file:
        file.truncate(file.read().rfind(b"\n") + 1)


def read_trials(folder: Path) -> list[Trial]:
    """The logged trials, less a last line that a crash cut short."""
    trials = []
    for line in (folder / LOG).read_bytes().split(b"\n")[:-1]:
        entry = json.loads(line)
        if entry.pop("format_version") > FORMAT_VERSION:
            raise EdgeplantError(f"{folder / LOG} comes from a newer release. Upgrade edgeplant.")
        entry = upgrade_trial(entry)
        entry["score"] = Score.from_dict(entry["score"]) if entry["score"] else None
        entry["profile"] = Profile(**entry["profile"]) if entry["profile"] else None
        trials.append(Trial(**entry))
    return trials


def read_study(folder: Path) -> Study:
    """Open a finished study."""
    record = upgrade_study(read_document(folder / RECORD, FORMAT_VERSION))
    finals = {int(number): Profile(**profile) for number, profile in record.pop("finalists").items()}
    trials = tuple(replace(trial, final_profile=finals.get(trial.number)) for trial in read_trials(folder))
    devices = {name: Outcome.from_dict(outcome) for name, outcome in record["devices"].items()}
    record |= vars(Outcome.from_dict(record)) | {"notes": tuple(record["notes"]), "devices": devices}
    return Study(folder, read_recipe(folder / RECIPE), trials, **record)
