"""The types that describe an engine: what it is called, what it needs and what it can do."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import numpy as np

Precision = Literal["fp32", "fp16", "bf16", "int8"]
BASE_INSTALL = "base"  # in place of an extra: edgeplant itself depends on the package
INPUT_DTYPES = ("uint8", "float32")
INPUT_LAYOUTS = ("NHWC", "NCHW")


@dataclass(frozen=True)
class Package:
    """A Python package, and how each kind of machine gets it."""

    import_name: str  # at the top level, without dots
    pip_name: str
    extra: str | None = None  # the one in pyproject.toml that installs it, or BASE_INSTALL; None: `pip install` it
    jetpack: str | None = None  # its name in apt, where pip's build would replace one that is tied to JetPack's CUDA
    termux: str | None = None  # what follows `pkg install`, since Termux has no wheels; None: Termux cannot have it
    driver_files: tuple[str, ...] = ()  # a machine with none of these lacks its hardware; empty: any machine will do

    @property
    def requirement(self) -> str:
        """What to give `pip install` on a machine that has edgeplant."""
        if self.extra is None:
            return self.pip_name
        if self.extra == BASE_INSTALL:
            return "edgeplant"
        return f"edgeplant[{self.extra}]"


@dataclass(frozen=True)
class InputFormat:
    """The tensor that a model takes. Its values are always RGB from 0 to 255, since the model normalises them."""

    dtype: str = "uint8"
    layout: str = "NHWC"

    def __post_init__(self) -> None:
        if self.dtype not in INPUT_DTYPES:
            raise ValueError(f"the input dtype is {self.dtype!r}, and must be {' or '.join(INPUT_DTYPES)}")
        if self.layout not in INPUT_LAYOUTS:
            raise ValueError(f"the input layout is {self.layout!r}, and must be {' or '.join(INPUT_LAYOUTS)}")

    @property
    def channels_first(self) -> bool:
        return self.layout == "NCHW"

    def convert(self, pixels: np.ndarray) -> np.ndarray:
        """Turn one (height, width, 3) uint8 input into this dtype and layout, still without a batch axis."""
        if self.channels_first:
            pixels = pixels.transpose(2, 0, 1)
        return pixels.astype(self.dtype, order="C", copy=False)


PIXELS = InputFormat()  # what preprocessing gives and every network takes


@dataclass(frozen=True)
class Int8Support:
    """What an engine's quantizer and its integer kernels can do."""

    asymmetric: bool = True  # activations may have a zero point of their own
    matrix_products: bool = True  # they are quantized, as well as convolutions
    bias_correction: bool = False  # its quantizer has the `full` kind; every engine gets the `fast` one
    depthwise_by_channel: bool = False  # a depthwise layer's input gets a range for each channel
    simulated: bool = False  # its runtime module honours `Options.exact`
    second_graph: str | None = None  # a further file of its quantizer's, which some versions load in place of the first


@dataclass(frozen=True, kw_only=True)
class EngineSpec:
    """One row of the table of engines."""

    name: str  # in recipes, flags, manifests and device files, in lower case
    title: str  # in sentences
    package: Package  # what runs a model
    runtime_module: str  # ours, with `open_engine` and `providers`
    converter_module: str  # ours, a `compress.Converter`
    precisions: Mapping[str, tuple[Package, ...]]  # those that it has, each with what else converting to it needs
    cpu_precisions: tuple[str, ...] = ()  # those of them that only some CPUs run: see `engines.precisions_here`
    input_format: InputFormat  # of its models; export and the runtime convert to it
    int8: Int8Support = field(default_factory=Int8Support)
    preference: int = 0  # of the engines that work on a device, the highest is its default
    searched_by_default: bool = True  # in a search without a device
    batches: bool = False  # on a CPU, it can open a model of one input to take several: see `Options.batched`
    reads_onnx: bool = False  # it can also load a plain ONNX file, as the self-test's own models are
    runs_in_browser: bool = False  # the JavaScript runtime loads its model files
    takes_provider: bool = False  # `Options.provider` chooses among its processors
    dynamic_outputs: bool = True  # an output's size may change from one frame to the next
    accelerator: bool = False  # it runs only on hardware that a host may lack, where FP16 is faster than FP32
    builds_on_device: bool = False  # the device compiles the model file once, which takes long: see `Options.build`
    host_stand_in: str | None = None  # the engine that scores its model file on the host, if it does not itself
