"""Running out of GPU memory: telling that it happened, and going on with fewer photos at a time."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

import torch

from edgeplant.runtime.errors import EdgeplantError

Item = TypeVar("Item")
Answer = TypeVar("Answer")
# Only torch's allocator raises OutOfMemoryError. The driver, cuBLAS and cuDNN give a RuntimeError with one of these.
_OUT_OF_MEMORY_TEXTS = (
    "out of memory",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_INTERNAL_ERROR",
    "unable to find an engine",
)


def is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or any(text in str(error) for text in _OUT_OF_MEMORY_TEXTS)


def release_gpu_memory() -> None:
    """Give back the blocks that torch keeps for reuse, which until then no other process can have."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


def map_batches(run: Callable[[list[Item]], Answer], items: Iterable[Item], batch_size: int) -> Iterator[Answer]:
    """Yield what `run` makes of each batch of the items, in order. Once a batch overflows the GPU, they are halved."""
    remaining = iter(items)
    waiting = list(islice(remaining, batch_size))
    while waiting:
        batch = waiting[:batch_size]
        try:
            answer = run(batch)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        else:
            yield answer
            del waiting[: len(batch)]
            waiting.extend(islice(remaining, max(0, batch_size - len(waiting))))
            continue
        # Only here has the error gone, and with it the tensors that its traceback held.
        if len(batch) == 1:
            raise EdgeplantError("The GPU has no memory for even one photo. Lower --imgsz or pick a smaller model.")
        batch_size = len(batch) // 2
        release_gpu_memory()
