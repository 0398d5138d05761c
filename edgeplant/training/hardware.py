"""Choosing the CPU or GPU that training runs on."""

from __future__ import annotations

import ctypes
import logging
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.model_settings import TrainSettings

log = logging.getLogger("edgeplant")
_AMPERE = 8  # the compute capability of the RTX 30 series
# Cards on which training in float16 is known to give NaN.
_UNSAFE_IN_FLOAT16 = re.compile(r"\b(GTX 16[356]0|T(400|550|600|1000|1200|2000)|K40m)\b", re.IGNORECASE)
# The parameters of mallopt, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4


@dataclass(frozen=True)
class Hardware:
    """The device that training runs on, and its precision."""

    device: torch.device
    amp_dtype: torch.dtype | None  # None: all in FP32
    description: str
    cpu_bfloat16: bool = False  # the device is a CPU with bfloat16 instructions, which `train.amp` lets it use

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.amp_dtype, enabled=self.amp_dtype is not None)

    def frozen_autocast(self) -> torch.autocast:
        """The context for layers that only run forwards, which on some CPUs too is quicker in bfloat16."""
        if self.cpu_bfloat16:
            return torch.autocast("cpu", torch.bfloat16)
        return self.autocast()


def choose_hardware(settings: TrainSettings) -> Hardware:
    """Return the GPU that `train.gpu` names, or else the first, or else the CPU."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if settings.gpu == "none":
        return _cpu(settings.amp)
    if settings.gpu == "auto":
        advice = _too_old_advice(0) if gpus > 0 else unused_gpu_advice()
        if gpus > 0 and advice is None:
            return _gpu(0, settings.amp)
        if advice:
            log.warning(advice)
        return _cpu(settings.amp)
    if settings.gpu >= gpus:
        remedy = unused_gpu_advice()
        if remedy is None:
            remedy = "Leave --gpu out to choose automatically."
        raise EdgeplantError(f"GPU {settings.gpu} was asked for, but torch sees {gpus} (numbered from 0). {remedy}")
    if advice := _too_old_advice(settings.gpu):
        raise EdgeplantError(advice)
    return _gpu(settings.gpu, settings.amp)


def _too_old_advice(index: int) -> str | None:
    """Say what to do if this torch has no kernels for a GPU that it sees. torch itself only warns."""
    built_for = [int(found[1]) for name in torch.cuda.get_arch_list() if (found := re.match(r"sm_(\d+)", name))]
    major, minor = torch.cuda.get_device_capability(index)
    if not built_for or 10 * major + minor >= min(built_for):
        return None
    return (
        f"GPU {index}, {torch.cuda.get_device_name(index)}, is too old for this torch. "
        f"Install a build for compute capability {major}.{minor}: see pytorch.org."
    )


def _cpu(amp: bool) -> Hardware:
    threads = torch.get_num_threads()
    noun = "thread" if threads == 1 else "threads"
    bfloat16 = amp and torch.cpu._is_avx512_bf16_supported()
    return Hardware(torch.device("cpu"), None, description=f"the CPU, {threads} {noun}", cpu_bfloat16=bfloat16)


def _gpu(index: int, amp: bool) -> Hardware:
    device = torch.device("cuda", index)
    name = f"GPU {index}, {torch.cuda.get_device_name(device)}"
    if not amp or _UNSAFE_IN_FLOAT16.search(name):
        return Hardware(device, amp_dtype=None, description=f"{name}, in FP32")
    # bfloat16 cannot overflow, but runs natively only from Ampere on.
    capability, _ = torch.cuda.get_device_capability(device)
    dtype = torch.bfloat16 if capability >= _AMPERE else torch.float16
    dtype_name = str(dtype).removeprefix("torch.")
    return Hardware(device, amp_dtype=dtype, description=f"{name}, in mixed precision ({dtype_name})")


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Have glibc keep the memory that is freed within this context.

    Left alone, it hands each large activation back to the kernel, which then clears the same pages for every batch.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:  # to where glibc's own tuning ends up once large blocks have been freed
        libc.mallopt(_M_MMAP_MAX, 2**16)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)


def unused_gpu_advice() -> str | None:
    """Say what to do if the machine has an NVIDIA GPU that torch cannot use."""
    if torch.cuda.is_available() or not _has_nvidia_gpu():
        return None
    if torch.version.cuda is None:
        return "There is an NVIDIA GPU here, but this torch is CPU-only. Install a CUDA build: see pytorch.org."
    return (
        "There is an NVIDIA GPU here that torch cannot use. Check CUDA_VISIBLE_DEVICES, and that the driver supports "
        f"CUDA {torch.version.cuda}."
    )


def _has_nvidia_gpu() -> bool:
    program = shutil.which("nvidia-smi")
    if program is None:
        return Path("/etc/nv_tegra_release").exists()  # a Jetson
    try:
        listing = subprocess.run([program, "-L"], capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return False
    return "GPU" in listing.stdout
