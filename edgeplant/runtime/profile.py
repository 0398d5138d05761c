"""A bundle's measured speed and size."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from edgeplant.runtime.device_info import DeviceInfo

_LEAST_ENERGY_MJ = 1e-9


@dataclass(frozen=True)
class Profile:
    """One bundle's timing on one device. Each `_ms` mapping holds p50, p90 and p99, or is empty if not measured."""

    bundle: str
    engine: str
    precision: str
    latency_ms: dict[str, float]  # frame in, result out
    preprocess_ms: dict[str, float]
    engine_ms: dict[str, float]
    postprocess_ms: dict[str, float]
    calls: int
    frame_wh: list[int]
    load_ms: float | None  # importing the engine, checking the files, compiling, and the first call
    peak_rss_bytes: int | None  # None where the transport cannot tell
    cpu_percent: float | None  # 100 is one core; None where the transport cannot tell
    size_bytes: int
    device: dict[str, Any]  # the JSON form of `device_info`
    warnings: list[str]
    lesions: int | None = None  # that a vote classified in the timed frame
    fps: float | None = None  # the calls that it made in a second
    energy_mj: float | None = None  # for a frame, idle power included; None without a sensor
    answer_difference: float | None = None  # from the bundle's reference outputs; None if they were not checked
    engine_only: bool = False  # nothing but the engine was timed, on made-up input
    timeline: list[dict[str, Any]] | None = None  # when paced: seconds, latency_ms, temperature_c, throttling

    def __repr__(self) -> str:
        return f"<Profile {self.bundle}: {self.latency_ms['p50']:.3g} ms, {self.size_bytes / 1e6:.3g} MB>"

    @property
    def device_info(self) -> DeviceInfo:
        """Where, and under which conditions, this was measured."""
        return DeviceInfo.from_dict(self.device)

    def cost(self, objective: str) -> float:
        """Return a frame's energy or else its median latency. It is never 0, since it is compared on a log scale."""
        if objective != "energy":
            return self.latency_ms["p50"]
        if self.energy_mj is None:
            return _LEAST_ENERGY_MJ
        return max(self.energy_mj, _LEAST_ENERGY_MJ)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
