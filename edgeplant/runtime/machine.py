"""What this machine is: its CPU kind, its cores and the process's peak memory."""

from __future__ import annotations

import functools
import os
import platform
import sys
from pathlib import Path

from edgeplant.runtime.device_info import MachineInfo

MOST_DEFAULT_THREADS = 4  # one small frame at a time gains little from more, and often loses
_THREAD_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16)
_LINUX = sys.platform in ("linux", "android")
_VNNI_FLAGS = {"avx_vnni", "avx512_vnni"}


def _read(path: str | Path) -> str:
    try:
        return Path(path).read_text(errors="replace").strip("\0\n ")
    except OSError:  # not Linux, or Android, which hides much
        return ""


def _cpuinfo() -> dict[str, str]:
    info = {}
    for line in _read("/proc/cpuinfo").splitlines():
        key, _, value = line.partition(":")
        info[key.strip().lower()] = value.strip()
    return info


def cpu_kind() -> str:
    """Return `arm64`, `x86-vnni`, or `x86-avx2`, which is also the safe answer where the flags cannot be read."""
    if platform.machine().lower().startswith(("arm", "aarch")):
        return "arm64"
    if _VNNI_FLAGS.intersection(_cpuinfo().get("flags", "").split()):
        return "x86-vnni"
    return "x86-avx2"


def usable_cpus() -> list[int]:
    """Return the numbers of the logical CPUs on which this process may run."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


@functools.cache
def _physical_cores() -> int:
    if not _LINUX:
        import psutil

        return psutil.cpu_count(logical=False) or 1
    cores = set()
    for number in range(os.cpu_count() or 1):
        siblings = _read(f"/sys/devices/system/cpu/cpu{number}/topology/thread_siblings_list")
        cores.add(siblings if siblings else f"cpu{number}")  # where the topology is hidden, each counts as a core
    return len(cores)


def default_threads() -> int:
    """Return the number of threads that an engine gets unless the user sets one."""
    return min(_physical_cores(), len(usable_cpus()), MOST_DEFAULT_THREADS)


def thread_counts() -> list[int]:
    """Return the numbers of threads that are worth timing here, in ascending order."""
    cores = min(_physical_cores(), len(usable_cpus()))
    return sorted({min(count, cores) for count in _THREAD_COUNTS})


def busy_seconds() -> float:
    """Return the CPU time spent by all processes on the cores that we may use, or 0 if the system does not tell."""
    names = {f"cpu{number}" for number in usable_cpus()}
    ticks = 0
    for line in _read("/proc/stat").splitlines():
        row = line.split()
        if row[0] in names:
            # user, nice and system; then, after idle and iowait, irq, softirq and steal
            ticks += sum(int(count) for count in row[1:4] + row[6:9])
    if not ticks:
        return 0.0
    return ticks / os.sysconf("SC_CLK_TCK")


def peak_rss_bytes() -> int:
    """Return the most memory that this process has held."""
    if _LINUX:
        # Not getrusage: its figure starts at the size of the parent process, which may hold all of torch.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS counts in bytes


def machine_info() -> MachineInfo:
    """Describe this machine."""
    cpuinfo = _cpuinfo()
    board_names = (_read("/proc/device-tree/model"), _read("/sys/devices/virtual/dmi/id/product_name"))
    cpu_name = cpuinfo.get("model name") or cpuinfo.get("model") or platform.processor() or platform.machine()
    return MachineInfo(
        name=platform.node(),
        board=next(filter(None, board_names), None),
        cpu=cpu_name,
        cpu_kind=cpu_kind(),
        cores=len(usable_cpus()),
        system=f"{platform.system()} {platform.machine()}",
        python=platform.python_version(),
    )
