"""A stand-in for TensorRT and the CUDA runtime. A plan is the ONNX file, which ONNX Runtime runs.

As on a GPU, nothing that is put on a stream happens until it is synchronized. A plan lists its tensors in an
order of its own. Misuse is noted in `mistakes`.
"""

import ctypes
import enum
import os
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime

from edgeplant.runtime.engines import cuda

onnxruntime.set_default_logger_severity(3)
__version__ = "10.3.0"
TensorIOMode = enum.Enum("TensorIOMode", "INPUT OUTPUT")
BuilderFlag = enum.Enum("BuilderFlag", "FP16 INT8 TF32")
NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", {"EXPLICIT_BATCH": 0})
MemoryPoolType = enum.Enum("MemoryPoolType", "WORKSPACE")
nptype = {"tensor(uint8)": np.uint8, "tensor(float)": np.float32}.get
memory = {}  # address -> (kind, block)
queued = {}  # stream -> what waits on it
capturing = set()  # streams
graphs = {}  # handle -> what it replays
builds = []
mistakes = []


class ILogger:
    Severity = enum.IntEnum("Severity", "INTERNAL_ERROR ERROR WARNING INFO")


class OnnxParser:
    def __init__(self, network, logger):
        self.network = network

    def parse(self, onnx):
        outputs = onnxruntime.InferenceSession(onnx).get_outputs()
        vars(self.network).update(onnx=onnx, num_outputs=len(outputs), get_output=outputs.__getitem__)
        return True


class Builder:
    def __init__(self, logger):
        self.create_network = lambda flags: SimpleNamespace(flags=flags)

    def create_builder_config(self):
        config = SimpleNamespace(flags={flag for flag in BuilderFlag if flag.name == "TF32"})

        def set_timing_cache(cache, ignore_mismatch):
            config.timings = cache.known
            return True

        config.limits = {}
        config.set_memory_pool_limit = config.limits.__setitem__
        config.set_flag = config.flags.add
        config.clear_flag = config.flags.discard
        config.create_timing_cache = lambda known: SimpleNamespace(known=known, serialize=lambda: known + b"+")
        config.set_timing_cache = set_timing_cache
        return config

    def build_serialized_network(self, network, config):
        time.sleep(float(os.environ.get("BUILD_SECONDS", 0)))
        assert config.limits[MemoryPoolType.WORKSPACE] <= 2**30
        if os.environ.get("BUILD_FAILS"):
            return None
        builds.append((network.flags, {flag.name for flag in config.flags}, config.timings))
        return network.onnx


class Runtime:
    def __init__(self, logger):
        self.deserialize_cuda_engine = Engine


class Engine:
    def __init__(self, plan):
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        self.session = onnxruntime.InferenceSession(plan, options)
        self.addresses = {}
        self.tensors = {each.name: each for each in (*self.session.get_inputs(), *self.session.get_outputs())}
        self.num_io_tensors = len(self.tensors)
        self.get_tensor_name = list(self.tensors)[::-1].__getitem__

    def get_tensor_shape(self, name):
        return self.tensors[name].shape

    def get_tensor_dtype(self, name):
        return self.tensors[name].type

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name == "pixels" else TensorIOMode.OUTPUT

    def create_execution_context(self):
        return self

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return memory[address][0] == "device"

    def execute_async_v3(self, stream):
        def run():
            pixels, *outputs = (
                np.frombuffer(memory[self.addresses[name]][1], nptype(each.type)).reshape(each.shape)
                for name, each in self.tensors.items()
            )
            for output, values in zip(outputs, self.session.run(None, {"pixels": pixels}), strict=True):
                output[...] = values

        queued[stream].append(run)
        return True


def allocator(kind):
    def allocate(pointer, size):
        block = ctypes.create_string_buffer(b"\xff" * size, size)
        pointer[0] = ctypes.addressof(block)
        memory[pointer[0]] = (kind, block)

    return allocate


def freer(kind):
    def free(address):
        assert memory.pop(address)[0] == kind

    return free


def copy(target, source, size, direction, stream):
    assert (memory[source][0], memory[target][0]) == {1: ("pinned", "device"), 2: ("device", "pinned")}[direction]
    assert size == len(memory[source][1]) == len(memory[target][1])
    queued[stream].append(lambda: ctypes.memmove(target, source, size))


def create_stream(pointer, flags):
    pointer[0] = 2**40 + max(queued, default=0) + 1  # more than a C int holds
    queued[pointer[0]] = []


def new_graph(pointer, work):
    pointer[0] = max(graphs, default=2**41) + 1
    graphs[pointer[0]] = work


def begin_capture(stream, mode):
    assert queued[stream] == []
    capturing.add(stream)


def end_capture(stream, pointer):
    capturing.remove(stream)
    new_graph(pointer, queued[stream])
    queued[stream] = []


def synchronize(stream):
    assert stream not in capturing
    while queued[stream]:
        queued[stream].pop(0)()


def as_c(name, function):
    def checked(*arguments):
        try:
            function(*arguments)
        except Exception as error:
            mistakes.append((name, repr(error)))
            return 1
        return 0

    return ctypes.CFUNCTYPE(ctypes.c_int, *cuda._SIGNATURES[name])(checked)


CALLS = {
    "cudaMalloc": allocator("device"),
    "cudaMallocHost": allocator("pinned"),
    "cudaFree": freer("device"),
    "cudaFreeHost": freer("pinned"),
    "cudaMemcpyAsync": copy,
    "cudaStreamCreateWithFlags": create_stream,
    "cudaStreamSynchronize": synchronize,
    "cudaStreamDestroy": queued.pop,
    "cudaStreamBeginCapture": begin_capture,
    "cudaStreamEndCapture": end_capture,
    "cudaGraphInstantiateWithFlags": lambda pointer, graph, flags: new_graph(pointer, graphs[graph]),
    "cudaGraphLaunch": lambda graph, stream: queued[stream].extend(graphs[graph]),
    "cudaGraphDestroy": graphs.pop,
    "cudaGraphExecDestroy": graphs.pop,
    "cudaGetLastError": lambda: None,
    "cudaDeviceGetAttribute": lambda pointer, attribute, device: pointer.__setitem__(0, 8),
    "cudaGetDeviceProperties": lambda address, device: ctypes.memmove(address, b"Stand-in\0", 9),
}
cudart = SimpleNamespace(
    **{name: as_c(name, call) for name, call in CALLS.items()}, cudaGetErrorString=lambda _: b"misuse"
)
if Path(__file__).parent.name == "site-packages":  # installed on the test device
    cuda.library = lambda: cudart
