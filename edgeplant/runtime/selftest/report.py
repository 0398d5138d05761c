"""A self-test's checks as they come out, and the one file that holds them."""

from __future__ import annotations

import logging
import re
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from edgeplant import __version__
from edgeplant.runtime.agent.releases import runtime_digest
from edgeplant.runtime.child import ChildDiedError
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import write_document
from edgeplant.runtime.outputs import unused_path

log = logging.getLogger("edgeplant")
FORMAT_VERSION = 1
PASSED, FAILED, UNCHECKED, SKIPPED = "passed", "failed", "unchecked", "skipped"
_HOME = re.compile(r"([/\\](?:home|Users)[/\\])[^/\\\s]+")


class SkipCheckError(Exception):
    """A check raises this, with the reason, where it cannot be made."""


@dataclass
class Check:
    """One thing that was tried. It is `unchecked` if it ran, and its answers could not be read."""

    name: str
    outcome: str = PASSED
    detail: str = ""
    seconds: float = 0.0
    trace: str | None = None  # for a failure that nobody foresaw: the traceback, or what a process that died printed


@dataclass
class Report:
    """A self-test's results. `facts` describe the machines, and `private` names are kept out of the file."""

    path: Path
    checks: list[Check] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    private: set[str] = field(default_factory=set)
    finished: bool = False

    @classmethod
    def at(cls, out: Path | None) -> Report:
        """Start a report in the new file `out`, or under a free name in the working folder."""
        path = unused_path(Path("edgeplant-selftest"), ".json") if out is None else out.expanduser()
        if path.exists() or not path.parent.is_dir():
            raise EdgeplantError(f"--out takes a new file in a folder that exists; got {path}.")
        report = cls(path)
        report.save()
        return report

    @property
    def passed(self) -> bool:
        return self.finished and all(check.outcome != FAILED for check in self.checks)

    def summary(self) -> str:
        counts = Counter(check.outcome for check in self.checks)
        tally = ", ".join(f"{counts[name]} {name}" for name in (PASSED, UNCHECKED, SKIPPED, FAILED) if counts[name])
        if self.passed:
            return f"{tally}. The report is {self.path}."
        return f"{tally}. To report a fault, attach {self.path}."

    @contextmanager
    def checking(self, name: str) -> Iterator[Check]:
        """Record what happens within as a check. The file is saved first, so it shows where a machine went down."""
        check = Check(name, FAILED, "It was cut short.")
        self.checks.append(check)
        self.save()
        check.outcome, check.detail = PASSED, ""
        start = time.monotonic()
        try:
            yield check
        except SkipCheckError as reason:
            check.outcome, check.detail = SKIPPED, str(reason)
        except EdgeplantError as error:
            check.outcome, check.detail = FAILED, str(error)
            check.trace = error.stderr if isinstance(error, ChildDiedError) else None
        except Exception as error:  # whatever a driver or a library raises is what this test is for
            check.outcome, check.detail = FAILED, f"{type(error).__name__}: {error}"
            check.trace = traceback.format_exc()
        check.seconds = round(time.monotonic() - start, 2)
        log.info("%s", f"{check.outcome:<9} {name}  {check.detail}".rstrip())
        self.save()

    def finish(self) -> None:
        self.finished = True
        self.save()

    def to_dict(self) -> dict[str, Any]:
        checks = [
            asdict(replace(check, detail=self._public(check.detail), trace=self._public(check.trace)))
            for check in self.checks
        ]
        return {
            "edgeplant": __version__,
            "runtime": runtime_digest(),
            "passed": self.passed,
            "finished": self.finished,
            **self._public(self.facts),
            "checks": checks,
        }

    def save(self) -> None:
        write_document(self.path, FORMAT_VERSION, self.to_dict())

    def _public(self, value: Any) -> Any:
        """Take the names of machines and users out of a value's texts."""
        if isinstance(value, dict):
            return {key: self._public(item) for key, item in value.items() if key not in ("name", "address")}
        if not isinstance(value, str):
            return value
        for name in sorted(self.private, key=len, reverse=True):
            value = re.sub(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", "***", value)
        return _HOME.sub(r"\1***", value)
