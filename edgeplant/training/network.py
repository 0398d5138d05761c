"""The base class of every task's networks."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from edgeplant.runtime.decode import Outputs
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.training.memory import map_batches


def blank_batch(size_wh: tuple[int, int]) -> Tensor:
    """Return a batch of one black input, (1, height, width, 3) uint8."""
    width, height = size_wh
    return torch.zeros(1, height, width, 3, dtype=torch.uint8)


class Network(nn.Module):
    """A network from (batch, height, width, 3) uint8 RGB to raw outputs. Normalisation is inside, so it is exported."""

    output_names: tuple[str, ...]
    outputs_are_rows = False  # it takes one photo at a time, and gives a row for each thing that it finds
    lr_factor = 1.0  # times the optimizer's default rate
    crop_wh: tuple[int, int] | None = None  # of the crops that it trains on by default; None if it can take none
    splits_at_fixed_places = False  # and not into equal parts, so the channels that it splits cannot be pruned
    refits_after_pruning = False  # its layers are then fitted to what they gave before, which shortens its training
    trains_in_cpu_bfloat16 = False  # where the CPU has that, it learns as well in it, and faster

    def stages(self, pixels: Tensor) -> list[Tensor]:
        """Return the feature maps of the backbone's stages, from 1/4 resolution down."""
        raise NotImplementedError

    def class_rows(self) -> dict[str, tuple[int, int]]:
        """Return the weights that have rows for each class: name -> (the first class's first row, rows per class)."""
        raise NotImplementedError

    def fixed_layers(self) -> list[nn.Module]:
        """Return the layers whose channels pruning must leave, such as those that give the network's outputs."""
        return [self.get_submodule(name.rpartition(".")[0]) for name in self.class_rows()]

    def prunable_outputs(self, pixels: Tensor) -> Sequence[Tensor]:
        """Run the part of the network that can be pruned."""
        outputs = self(pixels)
        return [outputs] if isinstance(outputs, Tensor) else outputs

    def weighted_outputs(self, pixels: Tensor) -> Sequence[Tensor]:
        """Return those outputs, scaled so that a small change does about the same harm in any of their values."""
        return self.prunable_outputs(pixels)

    def untie_channels(self) -> None:
        """Change blocks whose channels cannot be pruned one by one into equal ones whose channels can."""

    def suppress_detections(self) -> None:
        """Make an untrained network find as little as a trained one, where its time depends on that."""

    def for_export(self) -> Network:
        """Return a copy on the CPU that gives the same outputs, and may have lost what only training needs."""
        return copy.deepcopy(self).cpu().eval()

    def freeze(self, stages: int | None, size_wh: tuple[int, int]) -> None:
        """Keep the backbone's first stages, or all, from learning: every weight that their outputs depend on."""
        device = next(self.parameters()).device
        outputs = self.eval().stages(blank_batch(size_wh).to(device))
        if stages is not None and stages > len(outputs):
            raise EdgeplantError(f"The backbone has {len(outputs)} stages, so train.freeze cannot be {stages}.")
        weights = [weight for weight in self.parameters() if weight.requires_grad]
        total = torch.stack([output.sum() for output in outputs[:stages]]).sum()
        for weight, gradient in zip(weights, torch.autograd.grad(total, weights, allow_unused=True), strict=True):
            weight.requires_grad_(gradient is None)

    def train(self, mode: bool = True) -> Network:
        super().train(mode)
        for module in self.modules():
            if isinstance(module, _BatchNorm) and module.weight is not None and not module.weight.requires_grad:
                module.eval()  # frozen includes its statistics
        return self

    def infer(self, inputs: Iterable[np.ndarray], at_once: int = 16) -> Iterator[Outputs]:
        """Yield each input's FP32 outputs, as an engine would give them, from whichever device holds the network."""
        device = next(self.eval().parameters()).device
        batch_size = 1 if self.outputs_are_rows else at_once

        @torch.no_grad()
        def run(batch: list[np.ndarray]) -> list[Outputs]:
            outputs = self(torch.from_numpy(np.stack(batch)).to(device))
            if isinstance(outputs, Tensor):
                outputs = [outputs]
            arrays = [tensor.cpu().numpy() for tensor in outputs]
            if self.outputs_are_rows:
                return [arrays]
            return [[array[row : row + 1] for array in arrays] for row in range(len(batch))]

        for answers in map_batches(run, inputs, batch_size):
            yield from answers

    def load_partial_weights(self, weights: Mapping[str, Tensor], rows_of: Sequence[int | None]) -> float:
        """Start from a relative's weights, and return the share of our own that it gave, the classes' rows aside.

        `rows_of` gives each of our classes its index among the relative's, or None. Where the relative is wider, its
        first channels are taken. Where we are, our further inputs start at 0, so that they disturb nothing.
        """
        class_rows = self.class_rows()
        counted = {name for name, _ in self.named_parameters() if name not in class_rows}
        own_weights = self.state_dict()
        taken = 0
        for name, ours in own_weights.items():
            theirs = weights.get(name)
            if theirs is None or theirs.ndim != ours.ndim:
                continue
            if name in class_rows:
                first_row, rows_per_class = class_rows[name]
                _copy_class_rows(ours, theirs, first_row, rows_per_class, rows_of)
                continue
            copied = _copy_overlap(ours, theirs)
            if name in counted:
                taken += copied
        return taken / sum(tensor.numel() for name, tensor in own_weights.items() if name in counted)


def _copy_class_rows(
    ours: Tensor, theirs: Tensor, first_row: int, rows_per_class: int, rows_of: Sequence[int | None]
) -> None:
    def rows(class_index: int) -> slice:
        start = first_row + class_index * rows_per_class
        return slice(start, start + rows_per_class)

    _copy_overlap(ours[:first_row], theirs[:first_row])
    for our_class, their_class in enumerate(rows_of):
        if their_class is not None:
            _copy_overlap(ours[rows(our_class)], theirs[rows(their_class)])


def _copy_overlap(ours: Tensor, theirs: Tensor) -> int:
    """Copy the part that both tensors have, zero the rest of those rows, and return how many values were copied."""
    shared = tuple(slice(min(sides)) for sides in zip(ours.shape, theirs.shape, strict=True))
    ours[shared[:1]] = 0
    ours[shared] = theirs[shared]
    return ours[shared].numel()


class Normalise(nn.Module):
    """Turns (batch, height, width, 3) uint8 into (batch, 3, height, width) float. `mean` and `std` are from 0 to 1."""

    mean: Tensor
    scale: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean))
        self.register_buffer("scale", 1 / (255 * torch.tensor(std)))
        self._uniform_scale: float | None = None  # where one factor does it all
        if not any(mean) and len(set(std)) == 1:
            self._uniform_scale = float(self.scale[0])

    def forward(self, pixels: Tensor) -> Tensor:
        if self._uniform_scale is not None:
            return (pixels.float() * self._uniform_scale).permute(0, 3, 1, 2)
        # Whole rows at a time: engines vectorise that, but crawl when they broadcast over three channels.
        height, width = int(pixels.shape[1]), int(pixels.shape[2])
        rows = (pixels.float().reshape(-1, height, 3 * width) - self.mean.repeat(width)) * self.scale.repeat(width)
        return rows.reshape(-1, height, width, 3).permute(0, 3, 1, 2)
