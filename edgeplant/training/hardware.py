"""Where training runs."""

from __future__ import annotations

import ctypes
import logging
import platform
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


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    amp_dtype: torch.dtype | None  # None: all in FP32
    description: str

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.amp_dtype, enabled=self.amp_dtype is not None)


def choose_hardware(settings: TrainSettings) -> Hardware:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if isinstance(settings.gpu, int) and settings.gpu >= gpus:
        remedy = unused_gpu_advice() or "Leave --gpu out to choose automatically."
        raise EdgeplantError(f"GPU {settings.gpu} was asked for, but torch sees {gpus} (numbered from 0). {remedy}")
    if settings.gpu == "none" or not gpus:
        if settings.gpu == "auto" and (advice := unused_gpu_advice()):
            log.warning(advice)
        threads = torch.get_num_threads()
        return Hardware(torch.device("cpu"), None, f"the CPU, {threads} thread{'s' * (threads > 1)}")
    device = torch.device("cuda", settings.gpu if isinstance(settings.gpu, int) else 0)
    # bfloat16 cannot overflow, but runs natively only from Ampere (RTX 30) on.
    half = torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    precision = f"mixed precision ({str(half).removeprefix('torch.')})" if settings.amp else "FP32"
    name = torch.cuda.get_device_name(device)
    return Hardware(device, half if settings.amp else None, f"GPU {device.index}, {name}, in {precision}")


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Meanwhile, glibc keeps the memory that is freed.

    Left alone, it hands each large activation back to the kernel, which then clears the same pages for every batch.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc, trim_threshold, mmap_threshold, mmap_max = ctypes.CDLL(None), -1, -3, -4  # from malloc.h
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, 2**31 - 1)
    try:
        yield
    finally:  # to where glibc's own tuning ends up once large blocks have been freed
        for parameter, value in ((mmap_max, 2**16), (mmap_threshold, 2**25), (trim_threshold, 2**26)):
            libc.mallopt(parameter, value)
        libc.malloc_trim(0)


def unused_gpu_advice() -> str | None:
    """What to do if the machine has an NVIDIA GPU that torch cannot use."""
    if torch.cuda.is_available() or not _has_nvidia_gpu():
        return None
    if torch.version.cuda is None:
        return "There is an NVIDIA GPU here, but this torch is CPU-only. Install a CUDA build: see pytorch.org."
    return f"There is an NVIDIA GPU here that torch cannot use. Check CUDA_VISIBLE_DEVICES, and that the driver supports CUDA {torch.version.cuda}."  # noqa: E501


def _has_nvidia_gpu() -> bool:
    if program := shutil.which("nvidia-smi"):
        try:
            return (
                "GPU" in subprocess.run([program, "-L"], capture_output=True, text=True, timeout=10, check=True).stdout
            )
        except (OSError, subprocess.SubprocessError):
            return False
    return Path("/etc/nv_tegra_release").exists()  # a Jetson
