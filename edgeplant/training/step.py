"""One optimizer step: the learning rate, mixed precision, and a batch that shrinks to fit the GPU."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.model_settings import TrainSettings
from edgeplant.training.cpu_bfloat16 import training_in_bfloat16
from edgeplant.training.hardware import Hardware
from edgeplant.training.memory import is_out_of_memory, release_gpu_memory

log = logging.getLogger("edgeplant")
Targets = tuple[Tensor, ...]  # each with a row for every input
Loss = Callable[..., Tensor]  # (network, inputs, *targets) -> the mean over the batch
WARM_UP_SHARE = 0.05
EPOCH_COVER = 0.25  # of the inputs' area, that an epoch's crops add up to
_SMALLEST_BATCH = 2  # which batch norm needs
_DEFAULT_LR = {"adamw": 1e-3, "sgd": 1e-2}
_DEFAULT_WEIGHT_DECAY = {"adamw": 0.05, "sgd": 1e-4}


def with_defaults(settings: TrainSettings, network: nn.Module) -> TrainSettings:
    """Fill in the learning rate, weight decay and crop, where the recipe leaves them to the optimizer and network."""
    defaults: dict[str, Any] = {}
    if settings.lr is None:
        defaults["lr"] = _DEFAULT_LR[settings.optimizer] * getattr(network, "lr_factor", 1.0)
    if settings.weight_decay is None:
        defaults["weight_decay"] = _DEFAULT_WEIGHT_DECAY[settings.optimizer]
    crop_wh = getattr(network, "crop_wh", None)
    if isinstance(settings.crop, tuple) and crop_wh is None:
        raise EdgeplantError("This encoder takes inputs of one size, so train.crop does not apply. Use --tile.")
    if settings.crop == "auto" and crop_wh is not None:
        defaults["crop"] = crop_wh
    return settings.model_copy(update=defaults)


def count_batches(inputs: int, batch_size: int) -> int:
    """Return into how many even batches to split the inputs, such that each has the two that batch norm needs."""
    return min(math.ceil(inputs / batch_size), inputs // _SMALLEST_BATCH)


def crops_of(settings: TrainSettings, size_wh: tuple[int, int]) -> tuple[tuple[int, int], float]:
    """Return the size of the crops that training sees, and how many an epoch takes of each input: one at least."""
    width, height = settings.crop if isinstance(settings.crop, tuple) else size_wh
    crop_wh = min(width, size_wh[0]), min(height, size_wh[1])
    return crop_wh, max(1.0, EPOCH_COVER * math.prod(size_wh) / math.prod(crop_wh))


def cosine_schedule(done: float) -> float:
    """Return the share of the peak learning rate at this share of training: a linear warm-up, then a cosine."""
    if done < WARM_UP_SHARE:
        return done / WARM_UP_SHARE
    return (1 + math.cos(math.pi * (done - WARM_UP_SHARE) / (1 - WARM_UP_SHARE))) / 2


class Stepper:
    """Holds a network's optimizer. If a batch overflows the GPU, it accumulates the gradient over smaller parts."""

    def __init__(self, network: nn.Module, loss: Loss, settings: TrainSettings, hardware: Hardware) -> None:
        settings = with_defaults(settings, network)
        assert settings.lr is not None
        # Inputs come with their channels last. Weights laid out otherwise would be copied for every batch.
        self.network = network.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # cuDNN can time its kernels for each shape, which pays unless the shapes change with what a network finds.
        torch.backends.cudnn.benchmark = not getattr(network, "outputs_are_rows", False)
        self.loss = loss
        self.hardware = hardware
        in_cpu_bfloat16 = hardware.cpu_bfloat16 and getattr(network, "trains_in_cpu_bfloat16", False)
        self._autocast = training_in_bfloat16 if in_cpu_bfloat16 else hardware.autocast
        self.peak_lr = settings.lr
        self.at_once = settings.batch_size  # photos per pass through the network
        trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in trained if p.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},  # biases and norm scales
        ]
        self.optimizer: torch.optim.Optimizer
        if settings.optimizer == "adamw":
            self.optimizer = torch.optim.AdamW(groups, self.peak_lr, fused=True)
        else:
            self.optimizer = torch.optim.SGD(groups, self.peak_lr, momentum=0.9, nesterov=True)
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.amp_dtype == torch.float16)

    def step(self, inputs: Tensor, targets: Targets, done: float) -> Tensor:
        """Learn from one batch, with the share `done` of training behind us, and return its loss.

        The loss stays on the device, since to read it is to wait for the GPU.
        """
        for group in self.optimizer.param_groups:
            group["lr"] = self.peak_lr * cosine_schedule(done)
        while (loss := self._accumulate_gradients(inputs, targets)) is None:
            self._halve_parts(len(inputs))
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss

    def _accumulate_gradients(self, inputs: Tensor, targets: Targets) -> Tensor | None:
        """Add up the batch's gradients, part by part, and return its loss, or None if memory ran out."""
        self.optimizer.zero_grad()
        parts = max(1, count_batches(len(inputs), self.at_once))
        split_tensors = [tensor.tensor_split(parts) for tensor in (inputs, *targets)]
        total = torch.zeros((), device=self.hardware.device)
        try:
            for part in zip(*split_tensors, strict=True):
                on_device = [tensor.to(self.hardware.device, non_blocking=True) for tensor in part]
                with self._autocast():
                    loss = self.loss(self.network, *on_device)
                loss = loss * len(part[0]) / len(inputs)
                self.scaler.scale(loss).backward()
                total += loss.detach()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            return None  # the caller retries once this frame, and the tensors that it holds, are gone
        return total

    def _halve_parts(self, batch: int) -> None:
        if self.at_once <= _SMALLEST_BATCH:
            raise EdgeplantError("The GPU has no memory for even two photos. Lower --imgsz or pick a smaller model.")
        self.at_once = max(_SMALLEST_BATCH, min(self.at_once, batch) // 2)
        release_gpu_memory()
        log.warning("GPU memory ran out: the batch now goes through %d photos at a time.", self.at_once)
