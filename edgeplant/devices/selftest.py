"""The self-test of a device through a link. It needs only the base install."""

from __future__ import annotations

import platform
from pathlib import Path

from edgeplant.devices.link import Link, LinkError
from edgeplant.runtime.machine import machine_info
from edgeplant.runtime.results import Result
from edgeplant.runtime.selftest.report import Report
from edgeplant.runtime.selftest.running import TIMING_S, check_cases, check_packages, variants


class _LinkedTarget:
    """The `Target` at the other end of a link."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._drops = 0  # in a row
        self.runs_votes = link.capabilities.runs_votes

    def answer(self, bundle: Path, photo: Path) -> Result | None:
        if not self._link.capabilities.scores_photos:
            return None
        try:
            result = self._link.predictor(bundle, check=False)(photo)
        except LinkError:
            self._drops += 1
            raise
        self._drops = 0
        return result

    def latency_ms(self, bundle: Path) -> float:
        (profile,) = self._link.measure([bundle], self._link.device.plan(seconds=TIMING_S, cool_s=0, check=False))
        return profile.latency_ms["p50"]

    def is_reachable(self) -> bool:
        return self._drops < 2


def check_engines(report: Report, link: Link) -> list[tuple[str, str]]:
    """Survey the device and run the cases on it. Returns its engines, each with each precision, while it answers."""
    device = link.device
    report.private.update(filter(None, (link.address.host, link.address.user, platform.node())))
    report.facts |= {"host": machine_info().to_dict(), "transport": link.address.transport, "provider": device.provider}
    survey = None
    with report.checking("reach the device"):
        survey = link.survey()
    if survey is None:
        return []
    report.private.update(filter(None, [survey.machine.name]))
    report.facts["device"] = survey.to_dict()
    check_packages(report, survey.packages, device.engines)
    engine_variants = list(variants(survey.packages, survey.engines(device), device.provider))
    target = _LinkedTarget(link)
    check_cases(report, target, engine_variants)
    return engine_variants if target.is_reachable() else []
