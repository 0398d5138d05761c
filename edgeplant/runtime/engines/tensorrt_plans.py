"""TensorRT plans: built from a bundle's ONNX on the device, since one fits only its own GPU and version, and cached."""

from __future__ import annotations

import functools
import hashlib
import json
import logging
from pathlib import Path
from typing import Any

from edgeplant.runtime.engines import NotBuiltError, Options
from edgeplant.runtime.engines.checked_files import read_checked, write_checked
from edgeplant.runtime.engines.table import TENSORRT_FP16_GRAPH
from edgeplant.runtime.errors import BuildError, DeviceError
from edgeplant.runtime.files import cache_folder, evict_least_recent, sha256_of

log = logging.getLogger("edgeplant")
MOST_BYTES = 4 * 10**9  # of cached plans, where no device file gives a cap
_MOST_MESSAGES = 100
_WORKSPACE_BYTES = 2**30  # for one layer. By default it is all that the GPU has, which on a Jetson is all of its RAM


@functools.cache
def logger(trt: Any) -> Any:
    """The only logger that TensorRT allows a process. It keeps the latest warnings and errors in `messages`."""

    class RecordingLogger(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.messages: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.WARNING):
                self.messages.append(message)
                del self.messages[:-_MOST_MESSAGES]

    return RecordingLogger()


def new_builder(trt: Any) -> Any:
    """Start TensorRT, or raise DeviceError. It can fail where the CUDA runtime works, if that is an older one."""
    try:
        return trt.Builder(logger(trt))
    except TypeError as error:  # which is how its bindings report that they were given no object
        raise DeviceError(
            f"TensorRT {trt.__version__} does not start. {' '.join(logger(trt).messages[-1:])} The package tensorrt "
            "needs NVIDIA's driver 580 or later. With drivers from 535 on, install tensorrt-cu12 in its place."
        ) from error


def graph_for(trt: Any, model_file: Path, precision: str) -> Path:
    """The ONNX file to build. Where no flag allows FP16, that is an INT8 model's graph in FP16, if it has one."""
    in_fp16 = model_file.with_name(TENSORRT_FP16_GRAPH)
    if precision == "int8" and "FP16" not in flags_for(trt, precision) and in_fp16.is_file():
        return in_fp16
    return model_file


def plan_for(trt: Any, model_file: Path, gpu: str, options: Options) -> tuple[list[str], bytes]:
    """Return the outputs' names in the ONNX file's order, which a plan does not keep, and the plan.

    The plan comes from beside the model, or else from the cache, or else is built.
    """
    platform = hashlib.sha256(f"{gpu} {trt.__version__}".encode()).hexdigest()[:16]
    beside_model = model_file.with_name(f"{sha256_of(model_file)[:32]}-{options.precision}-{platform}.plan")
    try:
        stored = read_checked(beside_model)
        if not stored:
            cached = cache_folder("plans") / beside_model.name
            stored = read_checked(cached)
            if not stored:
                stored = _build_into(cached, trt, model_file, cached.with_name(f"{platform}.timings"), options)
            if options.build == "keep":
                write_checked(beside_model, stored)
    except OSError as error:
        raise DeviceError(f"The TensorRT plan cannot be stored: {error}. Free some space.") from error
    names, _, plan = stored.partition(b"\n")
    return json.loads(names), plan


def _build_into(path: Path, trt: Any, model_file: Path, timings_file: Path, options: Options) -> bytes:
    """Build a plan, and store it after a line of JSON with its outputs' names. Returns what is stored."""
    if options.build == "never":
        raise NotBuiltError(f"{model_file} has no TensorRT plan for this GPU yet.")
    log.info("Building the TensorRT plan for this GPU, once. On a Jetson that takes minutes.")
    names, plan, timings = build(trt, model_file.read_bytes(), options.precision, read_checked(timings_file))
    evict_least_recent(path.parent.iterdir(), MOST_BYTES - len(plan))
    stored = json.dumps(names).encode() + b"\n" + plan
    write_checked(path, stored)
    write_checked(timings_file, timings)
    return stored


def flags_for(trt: Any, precision: str) -> list[str]:
    """The names of the builder flags for a precision.

    From version 11 on the graph alone decides. Before, flags must allow it too, and what INT8 leaves may run in FP16.
    """
    wanted = {"fp32": [], "fp16": ["FP16"], "int8": ["INT8", "FP16"]}[precision]
    return [name for name in wanted if hasattr(trt.BuilderFlag, name)]


def build(trt: Any, onnx: bytes, precision: str, timings: bytes = b"") -> tuple[list[str], bytes, bytes]:
    """Build a plan. Returns the outputs' names, the plan, and the timing cache, which speeds up similar builds."""
    recorder = logger(trt)
    recorder.messages.clear()
    builder = new_builder(trt)
    # Version 8 needs this flag, and 11 no longer has it.
    explicit_batch = getattr(trt.NetworkDefinitionCreationFlag, "EXPLICIT_BATCH", None)
    network = builder.create_network(0 if explicit_batch is None else 1 << int(explicit_batch))
    parser = trt.OnnxParser(network, recorder)
    if not parser.parse(onnx):
        raise BuildError(f"TensorRT {trt.__version__} cannot read this model: {parser.get_error(0).desc()}")
    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
    for name in flags_for(trt, precision):
        config.set_flag(getattr(trt.BuilderFlag, name))
    if precision == "fp32" and hasattr(trt.BuilderFlag, "TF32"):
        config.clear_flag(trt.BuilderFlag.TF32)  # on by default, with the mantissa of FP16
    cache = config.create_timing_cache(timings)
    if cache is None or not config.set_timing_cache(cache, ignore_mismatch=False):  # such as after a driver update
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, ignore_mismatch=False)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise BuildError(f"TensorRT {trt.__version__} cannot build this model: {' '.join(recorder.messages[-2:])}")
    output_names = [network.get_output(index).name for index in range(network.num_outputs)]
    return output_names, bytes(plan), bytes(cache.serialize())
