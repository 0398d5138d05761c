"""What a search keeps beside its log, in work/progress.json, so that the same command can resume or extend it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from edgeplant.devices.device import Device
from edgeplant.devices.survey import Survey
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import read_document, write_document
from edgeplant.runtime.machine import machine_info
from edgeplant.runtime.migrations import is_same_data, upgrade_resume_state
from edgeplant.store import study as studies
from edgeplant.store.recipe import Difference, Recipe
from edgeplant.store.search_settings import SearchSettings
from edgeplant.store.shipped import shipped
from edgeplant.store.trial import TrainingPlan
from edgeplant.tuning.epoch_costs import EpochCosts
from edgeplant.tuning.executors.messages import WorkerHardware
from edgeplant.tuning.variables import named_space
from edgeplant.tuning.work_folder import WORK

RECORD = f"{WORK}/progress.json"
# The settings that may change from one call to the next.
_FREE = (
    "description",
    "data.root",
    "search.budget",
    "search.trials",
    "search.device",
    "search.ray",
    "search.max_disk_mb",
    "search.transfer",  # this and the next two are known by their photos
    "adapt.target",
    "train.pool",
    "train.gpu",
    "train.cache_mb",
)
_NOT_PLANNED = ("data.", "confidence.")  # the sections that planning for a device leaves as they are


class TrialPosition(NamedTuple):
    """Where a trial lies in its device's swarm."""

    particle: int
    iteration: int
    coordinates: list[float]
    device: int


class Allowance(NamedTuple):
    """The budget and the number of trials that a search was given."""

    budget_s: float
    trials: int | None

    def covers(self, settings: SearchSettings) -> bool:
        """Whether these settings give neither more time nor more trials."""
        return settings.budget <= self.budget_s and (settings.trials or math.inf) <= (self.trials or math.inf)


class DeviceIdentity(NamedTuple):
    """What decides a timing: the machine and how it is set, but not its address, which can change."""

    name: str | None
    board: str | None
    cpu: str | None
    power_mode: str | None
    provider: str | None
    threads: int | None
    camera: str

    @classmethod
    def of(cls, device: Device, survey: Survey | None) -> DeviceIdentity:
        machine = survey.machine if survey else machine_info()
        return cls(
            name=machine.name,
            board=machine.board,
            cpu=machine.cpu,
            power_mode=survey.sensors.power_mode if survey else None,
            provider=device.provider,
            threads=device.threads,
            camera=str(device.camera),
        )


@dataclass
class ResumeState:
    """`positions` has one more entry than the log where a trial was under way, and `plan` is then its training's."""

    settings: dict[str, Any]  # by dotted key
    dataset: str  # the fingerprint of every photo that the search reads
    devices: list[DeviceIdentity]
    seconds: float = 0.0
    positions: list[TrialPosition] = field(default_factory=list)
    plan: TrainingPlan | None = None
    stops: int = 0  # how often the search has died in the trial under way
    finished: Allowance | None = None  # with which it came to its end
    costs: EpochCosts | None = None
    hardware: WorkerHardware | None = None  # that the costs were measured on
    names: list[str | None] = field(default_factory=list)  # of its devices, whose addresses may since have changed
    notes: list[str] = field(default_factory=list)  # of what was left out when the costs were measured

    @property
    def has_begun(self) -> bool:
        """Whether a trial has been started."""
        return bool(self.positions)

    def save(self, folder: Path, seconds: float) -> None:
        self.seconds = seconds
        document = {
            "settings": self.settings,
            "dataset": self.dataset,
            "device": _flattened(self.devices),
            "seconds": seconds,
            "positions": self.positions,
            "plan": asdict(self.plan) if self.plan else None,
            "stops": self.stops,
            "finished": self.finished,
            "costs": self.costs.to_dict() if self.costs else None,
            "hardware": asdict(self.hardware) if self.hardware else {},
            "names": self.names,
            "notes": self.notes,
        }
        write_document(folder / RECORD, studies.FORMAT_VERSION, document)


def refuse_other_data(folder: Path, recipe: Recipe, dataset: str) -> None:
    """Refuse what `open_state` would, as far as that needs no device, before anyone connects a phone in vain."""
    if known := _begun_state(folder):
        keys = {key for key in known.settings if key.startswith(_NOT_PLANNED)}
        _refuse(folder, _differences(known, _fixed_settings(recipe), keys, dataset))


def open_state(folder: Path, recipe: Recipe, dataset: str, devices: list[DeviceIdentity]) -> ResumeState:
    """The folder's own state if it has begun this very search, or else a new one. Another search is refused."""
    settings = _fixed_settings(recipe) | {"the space": named_space(recipe)}
    known = _begun_state(folder)
    if known is None:
        return ResumeState(settings, dataset, devices)
    # A shipped space and its exclusions may change from one release to the next, and the study keeps to its own.
    may_differ = set()
    if recipe.search.space is None:
        may_differ.add("search.exclude")
    if str(recipe.search.space_file).lower() in shipped("recipes/spaces"):
        may_differ.add("the space")
    differences = _differences(known, settings, known.settings.keys() - may_differ, dataset)
    if known.devices != devices:
        differences.append(f"the device was {_flattened(known.devices)} and is now {_flattened(devices)}")
    _refuse(folder, differences)
    return known


def _fixed_settings(recipe: Recipe) -> dict[str, Any]:
    return {key: value for key, value in recipe.flat().items() if key not in _FREE}


def _begun_state(folder: Path) -> ResumeState | None:
    if not (folder / RECORD).is_file():
        return None
    known = _read_state(folder)
    return known if known.has_begun else None


def _differences(known: ResumeState, settings: dict[str, Any], keys: set[str], dataset: str) -> list[str]:
    differences = [
        str(Difference(key, before, settings.get(key)))
        for key, before in known.settings.items()
        if key in keys and before != settings.get(key)
    ]
    if not is_same_data(known.dataset, dataset):
        differences.append("the dataset's photos, labels or split have changed")
    return differences


def _refuse(folder: Path, differences: list[str]) -> None:
    if differences:
        raise EdgeplantError(f"{folder} holds another search: {'; '.join(differences)}. Choose another --out.")


def is_finished(folder: Path) -> bool:
    """Whether a folder holds a study that came to its end."""
    return (folder / RECORD).is_file() and _read_state(folder).finished is not None


def _read_state(folder: Path) -> ResumeState:
    stored = upgrade_resume_state(read_document(folder / RECORD, studies.FORMAT_VERSION))
    flat = stored["device"]
    each = len(DeviceIdentity._fields)
    return ResumeState(
        settings=stored["settings"],
        dataset=stored["dataset"],
        devices=[DeviceIdentity(*flat[start : start + each]) for start in range(0, len(flat), each)],
        seconds=stored["seconds"],
        positions=[TrialPosition(*position) for position in stored["positions"]],
        plan=TrainingPlan(**stored["plan"]) if stored["plan"] else None,
        stops=stored.get("stops", 0),
        finished=Allowance(*stored["finished"]) if stored.get("finished") else None,
        costs=EpochCosts.from_dict(stored["costs"]) if stored.get("costs") else None,
        hardware=WorkerHardware(**stored["hardware"]) if stored.get("hardware") else None,
        names=stored["names"],
        notes=stored.get("notes", []),
    )


def _flattened(devices: Sequence[DeviceIdentity]) -> list[Any]:
    return [value for device in devices for value in device]
