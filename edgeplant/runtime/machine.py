"""What this machine is: its CPU kind, its cores and the process's peak memory."""

from __future__ import annotations

import os
import platform
import sys
from pathlib import Path
from typing import Any

MOST_DEFAULT_THREADS = 4  # one small frame at a time gains little from more, and often loses


def _cpuinfo() -> dict[str, str]:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    return {key.strip().lower(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


def cpu_kind() -> str:
    """`arm64`, `x86-vnni`, or `x86-avx2`, which is also the safe answer where the flags cannot be read."""
    if platform.machine().lower().startswith(("arm", "aarch")):
        return "arm64"
    return "x86-vnni" if {"avx_vnni", "avx512_vnni"} & set(_cpuinfo().get("flags", "").split()) else "x86-avx2"


def usable_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def default_threads() -> int:
    import psutil

    return min(psutil.cpu_count(logical=False) or 1, len(usable_cpus()), MOST_DEFAULT_THREADS)


def peak_rss_bytes() -> int:
    if sys.platform == "linux":
        # Not getrusage: its figure starts at the size of the parent process, which may hold all of torch.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS counts in bytes


def describe() -> dict[str, Any]:
    info = _cpuinfo()
    return {
        "cpu": info.get("model name") or info.get("model") or platform.processor() or platform.machine(),
        "cpu_kind": cpu_kind(),
        "cores": len(usable_cpus()),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }
