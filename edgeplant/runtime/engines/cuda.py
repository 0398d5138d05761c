"""The few calls of the CUDA runtime that TensorRT leaves to its user, through ctypes."""

from __future__ import annotations

import ctypes
import ctypes.util
import functools
import math
import sys
from collections.abc import Callable, Sequence
from ctypes import byref, c_int, c_size_t, c_uint, c_ulonglong, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgeplant.runtime.errors import DeviceError, EdgeplantError

_TO_DEVICE = 1  # cudaMemcpyKind
_TO_HOST = 2
_OUT_OF_MEMORY = 2  # cudaError_t
_NON_BLOCKING = 1  # a stream that does not wait for the default one
_THREAD_LOCAL = 1  # a capture that leaves other threads free to use the GPU
_MAJOR = 75  # cudaDeviceAttr
_MINOR = 76
_MULTIPROCESSORS = 16
_FIRST_GPU = 0
_PROPERTIES_BYTES = 8192  # more than any version's cudaDeviceProp
_SYSTEM_LIBRARY = "/usr/local/cuda/lib64/libcudart.so"
_WHEEL_LIBRARIES = ("nvidia/*/lib/libcudart.so.*", "nvidia/*/bin/**/cudart64_*.dll")
_SIGNATURES: dict[str, list[Any]] = {
    "cudaMalloc": [ctypes.POINTER(c_void_p), c_size_t],
    "cudaMallocHost": [ctypes.POINTER(c_void_p), c_size_t],
    "cudaFree": [c_void_p],
    "cudaFreeHost": [c_void_p],
    "cudaMemcpyAsync": [c_void_p, c_void_p, c_size_t, c_int, c_void_p],
    "cudaStreamCreateWithFlags": [ctypes.POINTER(c_void_p), c_uint],
    "cudaStreamSynchronize": [c_void_p],
    "cudaStreamDestroy": [c_void_p],
    "cudaStreamBeginCapture": [c_void_p, c_int],
    "cudaStreamEndCapture": [c_void_p, ctypes.POINTER(c_void_p)],
    "cudaGraphInstantiateWithFlags": [ctypes.POINTER(c_void_p), c_void_p, c_ulonglong],
    "cudaGraphLaunch": [c_void_p, c_void_p],
    "cudaGraphDestroy": [c_void_p],
    "cudaGraphExecDestroy": [c_void_p],
    "cudaGetLastError": [],
    "cudaDeviceGetAttribute": [ctypes.POINTER(c_int), c_int, c_int],
    "cudaGetDeviceProperties": [c_void_p, c_int],
}


@functools.cache
def library() -> Any:
    """Load the CUDA runtime: the first copy that works with the driver, or else the last that loads at all."""
    loaded = None
    for name in _library_names():
        try:
            loaded = ctypes.CDLL(name)
        except OSError:
            continue
        if loaded.cudaGetDeviceCount(byref(c_int())) == 0:  # one that is newer than the driver fails
            break
    if loaded is None:
        raise DeviceError(
            "TensorRT needs the CUDA runtime, libcudart. Install JetPack, or: pip install nvidia-cuda-runtime"
        )
    return loaded


def _library_names() -> list[str]:
    """The system's copy, as JetPack has it, then those that pip installed beside TensorRT, then the linker's."""
    names = [_SYSTEM_LIBRARY]
    for folder in filter(None, sys.path):
        for pattern in _WHEEL_LIBRARIES:
            names.extend(str(path) for path in Path(folder).glob(pattern))
    if linked := ctypes.util.find_library("cudart"):
        names.append(linked)
    return names


@functools.cache
def _function(name: str) -> Any:
    function = getattr(library(), name)
    function.argtypes = _SIGNATURES[name]
    function.restype = c_int
    return function


def call(name: str, *arguments: Any) -> None:
    """Call a function of the CUDA runtime, and raise the error that it returns."""
    if code := _function(name)(*arguments):
        library().cudaGetErrorString.restype = ctypes.c_char_p
        kind = EdgeplantError if code == _OUT_OF_MEMORY else DeviceError  # a smaller model may fit
        raise kind(f"CUDA failed in {name}: {library().cudaGetErrorString(code).decode()}.")


def gpu_name() -> str:
    """Name the first visible GPU, in enough detail to tell whether a plan was built for it."""
    properties = ctypes.create_string_buffer(_PROPERTIES_BYTES)  # a cudaDeviceProp, which starts with the name
    call("cudaGetDeviceProperties", properties, _FIRST_GPU)
    capability = f"{_attribute(_MAJOR)}.{_attribute(_MINOR)}"
    return f"{properties.value.decode()} (sm {capability}, {_attribute(_MULTIPROCESSORS)} multiprocessors)"


def _attribute(attribute: int) -> int:
    value = c_int()
    call("cudaDeviceGetAttribute", byref(value), attribute, _FIRST_GPU)
    return value.value


@dataclass(frozen=True)
class Buffer:
    """One tensor's memory on the host and on the GPU."""

    host: np.ndarray  # in pinned memory, without which a copy cannot be asynchronous
    host_address: int
    device_address: int


class Stream:
    """One CUDA stream, and the buffers that it copies. They are freed with it, and an array over one keeps it alive."""

    def __init__(self) -> None:
        self._owned: list[tuple[Any, int]] = []
        self.handle = self._create("cudaStreamCreateWithFlags", _NON_BLOCKING, free_with="cudaStreamDestroy")

    def buffer(self, shape: Sequence[int], dtype: np.dtype) -> Buffer:
        size = math.prod(shape) * dtype.itemsize
        host = self._create("cudaMallocHost", size, free_with="cudaFreeHost")
        device = self._create("cudaMalloc", size, free_with="cudaFree")
        memory = (ctypes.c_byte * size).from_address(host)
        memory.owner = self  # type: ignore[attr-defined]
        return Buffer(np.ctypeslib.as_array(memory).view(dtype).reshape(shape), host, device)

    def upload(self, buffer: Buffer) -> None:
        call("cudaMemcpyAsync", buffer.device_address, buffer.host_address, buffer.host.nbytes, _TO_DEVICE, self.handle)

    def download(self, buffer: Buffer) -> None:
        call("cudaMemcpyAsync", buffer.host_address, buffer.device_address, buffer.host.nbytes, _TO_HOST, self.handle)

    def capture(self, enqueue: Callable[[], None]) -> int | None:
        """Record what `enqueue` puts on this stream as a graph for `launch`, or return None if that cannot be done."""
        recorded = c_void_p()
        try:
            call("cudaStreamBeginCapture", self.handle, _THREAD_LOCAL)
            try:
                enqueue()
            finally:
                call("cudaStreamEndCapture", self.handle, byref(recorded))
            return self._create("cudaGraphInstantiateWithFlags", recorded, 0, free_with="cudaGraphExecDestroy")
        except EdgeplantError:
            _function("cudaGetLastError")()  # clears it, or TensorRT would find it in its next run
            return None
        finally:
            if recorded.value:
                call("cudaGraphDestroy", recorded)

    def launch(self, graph: int) -> None:
        call("cudaGraphLaunch", graph, self.handle)

    def wait(self) -> None:
        call("cudaStreamSynchronize", self.handle)

    def _create(self, function: str, *arguments: Any, free_with: str) -> int:
        pointer = c_void_p()
        call(function, byref(pointer), *arguments)
        assert pointer.value
        self._owned.append((_function(free_with), pointer.value))
        return pointer.value

    def __del__(self) -> None:
        for free, address in reversed(self._owned):
            free(address)
