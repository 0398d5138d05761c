"""The record that a deployment keeps beside its bundle."""

from __future__ import annotations

from pathlib import Path

from edgeplant.runtime.files import read_document
from edgeplant.runtime.machine import usable_cpus

FORMAT_VERSION = 1
RECORD = "release.json"
BUNDLE = "bundle"
THREAD_TIMINGS = "latency_ms_by_threads"  # a key of the record, if its threads were chosen by timing


def deployed_threads(bundle: Path) -> int | None:
    """Return the threads that a deployed bundle was given, or None for any other bundle."""
    record = bundle.parent / RECORD
    if bundle.name != BUNDLE or not record.is_file() or not (bundle.parent / "edgeplant").is_dir():
        return None
    threads = read_document(record, FORMAT_VERSION)["threads"]
    return min(threads, len(usable_cpus())) if threads else None
