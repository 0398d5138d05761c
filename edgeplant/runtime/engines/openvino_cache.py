"""Models that OpenVINO has compiled for this CPU, kept so that the next start is quicker.

Its own cache knows a model by its path and date. This one goes by content, and has a cap.
"""

from __future__ import annotations

import hashlib
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import openvino as ov

from edgeplant.runtime.engines.checked_files import read_checked, write_checked
from edgeplant.runtime.files import cache_folder, evict_least_recent, sha256_of

MOST_BYTES = 500_000_000
LEAST_SECONDS = 0.25  # a model that compiles in less is not worth keeping
MOST_WEIGHT_BYTES = 20_000_000  # storing a model copies it in memory, which for a larger one would set the peak


def compiled_for_cpu(core: ov.Core, model_file: Path, settings: Mapping[str, object]) -> ov.CompiledModel:
    """Compile a model, or load it from the cache. A cache that cannot be read or written only costs time."""
    if model_file.with_suffix(".bin").stat().st_size > MOST_WEIGHT_BYTES:
        return core.compile_model(model_file, "CPU", dict(settings))
    cpu = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    hashes = [sha256_of(model_file), sha256_of(model_file.with_suffix(".bin"))]
    name = hashlib.sha256(repr((hashes, ov.__version__, cpu, settings)).encode()).hexdigest()
    with suppress(OSError, RuntimeError):
        if blob := read_checked(cache_folder("compiled") / name):
            return core.import_model(blob, "CPU", dict(settings))
    started = time.monotonic()
    compiled = core.compile_model(model_file, "CPU", dict(settings))
    if time.monotonic() - started >= LEAST_SECONDS:
        with suppress(OSError, RuntimeError):
            folder = cache_folder("compiled")
            write_checked(folder / name, compiled.export_model().getvalue())
            evict_least_recent(folder.iterdir(), MOST_BYTES)
    return compiled
