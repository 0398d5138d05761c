"""What a search keeps beside its log, so that the same command can take it up again or extend it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from edgeplant.devices.device import Device
from edgeplant.devices.link import Survey
from edgeplant.runtime.agent.lock import holding
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.runtime.files import read_document, write_document
from edgeplant.runtime.machine import describe
from edgeplant.store import study as studies
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import is_same_data
from edgeplant.store.search_settings import SearchSettings
from edgeplant.workflows.searching.spaces import named_space

WORK = "work"
RECORD, LOCK = f"{WORK}/progress.json", f"{WORK}/lock"
_FREE: tuple[str, ...] = (
    "description",
    "data.root",
    "search.budget",
    "search.trials",
    "search.device",
    "train.gpu",
    "train.cache_mb",
)
_FREE += ("search.ray", "search.max_disk_mb", "search.transfer", "adapt.target")  # the last two by their photos


@dataclass
class Progress:
    """`positions` has one more entry than the log where a trial was under way, and `plan` is then its training's."""

    settings: dict[str, Any]
    dataset: str
    device: list[Any]  # what it is and how it is set, since its address can change
    seconds: float = 0.0
    positions: list[list[Any]] = field(default_factory=list)  # of each trial: particle, iteration, place, device
    plan: dict[str, Any] | None = None
    epochs: int | None = None  # all that the first release kept of a plan
    stops: int = 0  # how often the search has ended in that trial
    finished: list[Any] | None = None  # the budget and the number of trials at which it came to its end
    costs: dict[str, Any] | None = None
    hardware: dict[str, Any] = field(default_factory=dict)  # that they were measured on
    names: list[str | None] = field(default_factory=list)  # of its devices, whose addresses may since have changed
    notes: list[str] = field(default_factory=list)  # of what was left out then

    @classmethod
    def open(cls, folder: Path, recipe: Recipe, dataset: str, device: list[Any]) -> Progress:
        """A new one, or the folder's own if that is of the same search."""
        fresh = cls({key: value for key, value in recipe.flat().items() if key not in _FREE}, dataset, device)
        fresh.settings |= named_space(recipe)
        if not (folder / RECORD).is_file():
            return fresh
        known = cls(**read_document(folder / RECORD, studies.FORMAT_VERSION))
        differences = [
            f"{key} was {before!r} and is now {fresh.settings.get(key)!r}"
            for key, before in known.settings.items()
            if before != fresh.settings.get(key)
        ]
        if not is_same_data(known.dataset, dataset):
            differences.append("the dataset's photos, labels or split have changed")
        differences += [f"the device was {known.device} and is now {device}"] * (known.device != device)
        if differences and known.positions:
            raise EdgeplantError(f"{folder} holds another search: {'; '.join(differences)}. Choose another --out.")
        return known if known.positions else fresh

    def has_spent(self, settings: SearchSettings) -> bool:
        """Whether it is finished, and has been given neither more time nor more trials."""
        if self.finished is not None:
            budget, trials = self.finished
            if settings.budget <= budget and (settings.trials or math.inf) <= (trials or math.inf):
                return True
        self.finished = None
        return False

    def save(self, folder: Path, seconds: float) -> None:
        self.seconds = seconds
        write_document(folder / RECORD, studies.FORMAT_VERSION, asdict(self))


def set_up_of(device: Device, survey: Survey | None) -> list[Any]:
    """What decides a timing."""
    machine, mode = (survey.machine, survey.sensors["power_mode"]) if survey else (describe(), None)
    settings = device.provider, device.threads, str(device.camera)
    return [machine["name"], machine["board"], machine["cpu"], mode, *settings]


@contextmanager
def sole_use(folder: Path) -> Iterator[None]:
    """Make the work folder, and keep a second search out of it."""
    (folder / WORK).mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(holding(folder / LOCK, lambda _: None, wait_s=0))
        except DeviceError as error:
            raise EdgeplantError(
                f"Another search is running in {folder}. Wait for it, or choose another --out."
            ) from error
        yield
