"""A Trial: one candidate of a search, with its measurements or its failure."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, Literal

from edgeplant.runtime.gate import Gate
from edgeplant.runtime.profile import Profile
from edgeplant.store.score import Score

# The `reason` of a failure that says nothing of the candidate. Logs hold it as a code, so it may never be reworded.
OUT_OF_TIME = "the budget ran out"


@dataclass(frozen=True)
class TrainingPlan:
    """How a candidate is to be trained. `parent` and `teacher` are trial numbers."""

    epochs: int
    parent: int | None = None  # whose weights it starts from
    teacher: int | None = None
    photos: int | None = None  # the most train photos of a probe, or the most of the pool; None: all
    further: bool = False  # it goes on with its parent's own settings, whose place it takes if it is better


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    """How a training went, on val and before export."""

    errors: list[float] = field(default_factory=list)  # after each epoch
    val_error: float
    val_loss: float | None = None
    parameters: int | None = None
    flops: int | None = None
    stopped: bool = False  # as hopeless
    cut_short: bool = False  # by the end of the budget, so it has its best epoch so far
    shallower_errors: list[float] = field(default_factory=list)  # of a probe, were it cut after stage 1, 2 and so on


@dataclass(frozen=True)
class TrainingRecord:
    """A trial's `training`, which stores all these fields side by side."""

    plan: TrainingPlan
    epochs_in_all: int  # with those of the parents that it continues
    result: TrainingResult | None = None  # None: it failed

    def to_dict(self) -> dict[str, Any]:
        result = asdict(self.result) if self.result else {}
        return {**asdict(self.plan), "epochs_in_all": self.epochs_in_all, **result}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> TrainingRecord:
        plan = TrainingPlan(**_own_keys(TrainingPlan, stored))
        result = TrainingResult(**_own_keys(TrainingResult, stored)) if "val_error" in stored else None
        return cls(plan, stored.get("epochs_in_all", plan.epochs), result)


@dataclass(frozen=True)
class Trial:
    """A line of a study's log."""

    number: int  # from 1
    iteration: int
    particle: int
    settings: dict[str, Any]  # the variables' values, and the epochs that the budget gave
    # dropped: over a limit when timed, so never trained. stopped: hopeless midway through its training.
    state: Literal["complete", "dropped", "stopped", "failed"]
    seconds: float = 0.0
    reason: str | None = None  # why it is not complete
    trained_in: int | None = None  # the trial that trained its weights
    value: float | None = None  # the study's metric, of the exported bundle on val
    score: Score | None = None
    gate: dict[str, Any] | None = None  # as it is stored; `gate_result` is the typed form
    profile: Profile | None = None
    final_profile: Profile | None = None  # a finalist's second timing, which the study's record holds
    device: str | None = None  # its name, in a study of several
    timed_in: int | None = None  # the earlier trial whose timing it has, since their graphs are the same
    parameters: int | None = None
    transfer: float | None = None  # the metric on a second dataset's val split
    training: dict[str, Any] | None = None  # if it trained, as it is stored; `training_record` is the typed form

    @cached_property
    def gate_result(self) -> Gate | None:
        return Gate.from_dict(self.gate) if self.gate else None

    @cached_property
    def training_record(self) -> TrainingRecord | None:
        if not self.training:
            return None
        return TrainingRecord.from_dict({"epochs": self.settings.get("train.epochs", 0), **self.training})

    @property
    def ran_out_of_time(self) -> bool:
        """Whether the budget's end, and no fault of the candidate's, made it fail."""
        return self.reason == OUT_OF_TIME

    @property
    def latest_profile(self) -> Profile | None:
        return self.final_profile or self.profile

    def measure(self, name: str, final: bool = False) -> float | None:
        """One of the objectives, in ms, mJ, MB or as a share; from its first timing unless `final`."""
        untimed = {"score": self.value, "transfer": self.transfer, "parameters": self.parameters}
        if name in untimed:
            return untimed[name]
        profile = self.latest_profile if final else self.profile
        if profile is None:
            return None
        if name == "size":
            return profile.size_bytes / 1e6
        if name == "memory":
            return None if profile.peak_rss_bytes is None else profile.peak_rss_bytes / 1e6
        if name == "p99":
            return profile.latency_ms["p99"]
        return profile.cost(name)

    @property
    def latency_ms(self) -> float | None:
        """The median, frame in to result out, of the latest timing."""
        return self.latest_profile.latency_ms["p50"] if self.latest_profile else None

    @property
    def energy_mj(self) -> float | None:
        return self.latest_profile.energy_mj if self.latest_profile else None

    @property
    def size_mb(self) -> float | None:
        return self.measure("size")


def _own_keys(kind: Any, stored: dict[str, Any]) -> dict[str, Any]:
    return {each.name: stored[each.name] for each in fields(kind) if each.name in stored}
