"""`python -m edgeplant.runtime.selftest`: the self-test by hand, on a device that has only the runtime."""

from __future__ import annotations

import argparse
import base64
import logging
import platform
import sys
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from edgeplant.runtime.agent.lock import device_lock
from edgeplant.runtime.agent.survey import survey
from edgeplant.runtime.agent.timing import TimingPlan, measure, start_runner
from edgeplant.runtime.child import Message
from edgeplant.runtime.device_info import PackageReport
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.results import Result
from edgeplant.runtime.selftest.report import Report
from edgeplant.runtime.selftest.running import TIMING_S, check_cases, check_packages, variants
from edgeplant.runtime.wire import unpack

log = logging.getLogger("edgeplant")


def _log_note(news: Message) -> None:
    if "note" in news:
        log.info("%s", news["note"])


@dataclass
class _ThisMachine:
    """The `Target` that runs each bundle in a process of its own, so that a crash fails only that check."""

    plan: TimingPlan
    runs_votes: bool = True

    def answer(self, bundle: Path, photo: Path) -> Result:
        request = {"method": "answer", "photo": base64.b64encode(photo.read_bytes()).decode()}
        with device_lock(_log_note, self.plan.wait_s), closing(start_runner(bundle, self.plan, _log_note)) as runner:
            return unpack(runner.ask(request, self.plan.patience_s)["result"])

    def latency_ms(self, bundle: Path) -> float:
        return measure([bundle], replace(self.plan, seconds=TIMING_S, cool_s=0), _log_note)[0]["latency_ms"]["p50"]

    def is_reachable(self) -> bool:
        return True


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m edgeplant.runtime.selftest", description="Check every task on every engine and precision here."
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="the report; by default edgeplant-selftest.json")
    parser.add_argument("--provider", help="OpenVINO's device: CPU, GPU or NPU")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    try:
        report = Report.at(arguments.out)
    except (EdgeplantError, OSError) as error:
        sys.exit(f"Error: {error}")
    report.private.update(filter(None, [platform.node()]))
    report.facts["device"] = surveyed = survey(_log_note)
    packages = {name: PackageReport(**values) for name, values in surveyed["packages"].items()}
    check_packages(report, packages, wanted=None)
    engines = [
        name
        for name, spec in ENGINES.items()
        if packages[name].problem is None and (spec.takes_provider or not arguments.provider)
    ]
    target = _ThisMachine(TimingPlan(provider=arguments.provider, check=False))
    check_cases(report, target, list(variants(packages, engines, arguments.provider)))
    report.finish()
    print(report.summary())
    sys.exit(0 if report.passed else 1)


main()
