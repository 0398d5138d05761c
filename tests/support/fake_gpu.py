"""Fake CUDA tensors, which say that they are on a GPU and refuse to mix with the CPU's, as real ones do.

Unlike torch's meta and fake tensors they have values, so a whole training runs on them, with its scores and its export.
They are CPU tensors whose storage carries a mark. Gradients are worked out unchecked.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
# These take tensors from both devices.
_ACROSS_DEVICES = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "reshape_as"}


def is_on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "is_on_fake_gpu", False)


def _placed(tensor, on_gpu):
    tensor.untyped_storage().is_on_fake_gpu = on_gpu
    return tensor


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _moved(tensor, to_gpu):
    return tensor if is_on_gpu(tensor) == to_gpu else _placed(tensor.clone(), to_gpu)


def _to(tensor, *args, copy=False, **kwargs):
    if args and isinstance(args[0], Tensor):
        args = (GPU if is_on_gpu(args[0]) else "cpu", args[0].dtype)
    device, dtype, _, memory_format = torch._C._nn._parse_to(*args, **kwargs)
    converted = tensor.to(dtype or tensor.dtype, copy=copy, memory_format=memory_format or torch.preserve_format)
    _placed(converted, is_on_gpu(tensor))
    return converted if device is None else _moved(converted, device.type == "cuda")


class FakeGpu(TorchFunctionMode):
    """Within this context the device `cuda` exists. `operations` counts those that ran on it."""

    operations = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if name in ("to", "type_as"):
            return _to(*args, **kwargs)
        if name in ("cpu", "cuda"):
            return _moved(args[0], to_gpu=name == "cuda")
        if kwargs.get("device") is not None:
            made = function(*args, **kwargs | {"device": "cpu"})
            return _moved(made, torch.device(kwargs["device"]).type == "cuda") if isinstance(made, Tensor) else made
        inputs = _tensors((args, kwargs))
        if name in _ACROSS_DEVICES or not any(map(is_on_gpu, inputs)):
            return function(*args, **kwargs)
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cuda", "is_cpu"):
            return {"device": GPU, "is_cuda": True, "is_cpu": False}[function.__self__.__name__]
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in ("__getitem__", "__setitem__"):  # whose indices may be on the CPU
            inputs = _tensors([args[0], *args[2:]])
        if any(tensor.ndim > 0 and not is_on_gpu(tensor) for tensor in inputs):
            raise RuntimeError(f"Expected all tensors to be on the same device in {name}, but found cuda:0 and cpu")
        self.operations += 1
        outputs = function(*args, **kwargs)
        for output in _tensors(outputs):
            _placed(output, on_gpu=True)
        return outputs
