"""Running every case on every engine and precision that a device has."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import cv2

from edgeplant.runtime.device_info import PackageReport
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.results import Result
from edgeplant.runtime.selftest.cases import CASES, Case, photo
from edgeplant.runtime.selftest.report import UNCHECKED, Report, SkipCheckError

TIMING_S = 0.3


class Target(Protocol):
    """The device under test."""

    runs_votes: bool

    def answer(self, bundle: Path, photo: Path) -> Result | None:
        """Return the bundle's result for a photo, or None if the device can run a model but not return its answers."""

    def latency_ms(self, bundle: Path) -> float:
        """Time the bundle for TIMING_S, without replaying its references."""

    def is_reachable(self) -> bool:
        """Whether it is worth going on, after a check has failed."""


def check_packages(report: Report, packages: Mapping[str, PackageReport], wanted: Sequence[str] | None) -> None:
    """Fail each package that is broken. An engine may be absent, unless it is `wanted`."""
    for name, package in packages.items():
        if name in ENGINES and wanted and name not in wanted:
            continue
        with report.checking(f"start {name}") as check:
            if package.problem is None:
                check.detail = " ".join([str(package.version), *(package.providers or ())])
                continue
            remedy = f" There, run: {package.install}" if package.install else ""
            may_be_absent = name in ENGINES and not wanted and package.problem.startswith("not installed")
            kind = SkipCheckError if may_be_absent else EdgeplantError
            raise kind(f"{package.problem.rstrip('.')}.{remedy}")


def variants(
    packages: Mapping[str, PackageReport], engines: Sequence[str], provider: str | None
) -> Iterator[tuple[str, str]]:
    """Yield each of these engines with each precision that it has on the device's provider."""
    on_cpu = provider is None or provider.upper().startswith("CPU")
    for name in engines:
        spec = ENGINES[name]
        for precision in packages[name].precisions or spec.precisions:
            if on_cpu or precision not in spec.cpu_precisions:
                yield name, precision


def check_cases(report: Report, target: Target, engine_variants: Sequence[tuple[str, str]]) -> None:
    """Check every task's answers in each engine and precision, and time the first task's."""
    if not engine_variants:
        with report.checking("find an engine"):
            raise EdgeplantError("No engine can be used.")
    with tempfile.TemporaryDirectory() as scratch:
        photo_file = Path(scratch, "leaf.png")
        photo_file.write_bytes(cv2.imencode(".png", photo())[1].tobytes())
        for engine, precision in engine_variants:
            for case in CASES:
                bundle = Path(scratch, f"{case.task}-{engine}-{precision}")
                with report.checking(f"{case.task} on {engine} in {precision}") as check:
                    _write(case, bundle, engine, precision, target)
                    if result := target.answer(bundle, photo_file):
                        case.check(result)
                    else:
                        check.outcome = UNCHECKED
                    if case is CASES[0] or result is None:
                        check.detail = f"{target.latency_ms(bundle):.3g} ms"
                if not target.is_reachable():
                    return


def _write(case: Case, bundle: Path, engine: str, precision: str, target: Target) -> None:
    spec = ENGINES[engine]
    if not spec.reads_onnx:
        raise SkipCheckError(f"{spec.title} runs only what its converter writes.")
    if case.is_vote and not target.runs_votes:
        raise SkipCheckError("This transport runs no bundle of two models.")
    case.write_bundle(bundle, spec, precision)
