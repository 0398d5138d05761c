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

from edgeplant.runtime.files import cache_folder, least_recent_out, sha256_of, write_atomic

MOST_BYTES = 500_000_000
LEAST_SECONDS = 0.25  # a model that compiles in less is not worth keeping


def compiled_for_cpu(core: ov.Core, model_file: Path, settings: Mapping[str, object]) -> ov.CompiledModel:
    """The same model either way, so a cache that cannot be read or written only costs time."""
    cpu = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    hashes = [sha256_of(model_file), sha256_of(model_file.with_suffix(".bin"))]
    name = hashlib.sha256(repr((hashes, ov.__version__, cpu, settings)).encode()).hexdigest()
    with suppress(OSError, RuntimeError):
        stored = (path := cache_folder("compiled") / name).read_bytes()
        if hashlib.sha256(blob := stored[32:]).digest() == stored[:32]:
            path.touch()
            return core.import_model(blob, "CPU", dict(settings))
    started = time.monotonic()
    compiled = core.compile_model(model_file, "CPU", dict(settings))
    if time.monotonic() - started >= LEAST_SECONDS:
        with suppress(OSError, RuntimeError):
            blob = compiled.export_model().getvalue()
            write_atomic(cache_folder("compiled") / name, hashlib.sha256(blob).digest() + blob)
            least_recent_out(cache_folder("compiled").iterdir(), MOST_BYTES)
    return compiled
