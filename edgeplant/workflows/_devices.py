"""`devices list`, `devices check` and `devices selftest`."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import Any

from edgeplant.devices.device import Device, resolve_device
from edgeplant.devices.link import link_to
from edgeplant.devices.selftest import check_engines
from edgeplant.runtime.errors import missing_package
from edgeplant.runtime.selftest.report import PASSED, Report, SkipCheckError
from edgeplant.store.shipped import shipped


def list_devices() -> list[Device]:
    """Return the devices of the shipped device files."""
    return [resolve_device(path) for path in shipped("devices").values()]


def check_device(device: str | Path | Device) -> dict[str, Any]:
    """Survey a device: its `machine`, `packages` and `sensors`, the `engines` that work, and the others' `problems`."""
    resolved = resolve_device(device)
    with closing(link_to(resolved)) as link:
        survey = link.survey()
    return {
        "device": resolved.name,
        "address": str(resolved.address),
        **survey.to_dict(),
        "engines": survey.engines(resolved),
        "problems": survey.problems(resolved),
    }


def selftest(device: str | Path | Device | None = None, out: str | Path | None = None) -> Report:
    """Check every task on every engine and precision of a device, and training too if this machine has torch.

    The report is also written to the new file `out`, by default `edgeplant-selftest.json`. A failure is in it, and is
    not raised.
    """
    with closing(link_to(resolve_device(device))) as link:
        report = Report.at(None if out is None else Path(out))
        engine_variants = check_engines(report, link)
        with report.checking("import the training libraries") as imported:
            try:
                from edgeplant.pipeline.selftest import check_training
            except ModuleNotFoundError as error:
                raise SkipCheckError(missing_package(str(error.name))) from error
        if imported.outcome == PASSED:
            check_training(report, link, engine_variants)
    report.finish()
    return report
