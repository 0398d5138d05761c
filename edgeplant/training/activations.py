"""The outputs of frozen layers, kept so that each photo goes through those layers only once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from edgeplant.data.dataset import Sample
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.progress import track
from edgeplant.training.hardware import Hardware
from edgeplant.training.memory import map_batches

FLIPS: tuple[tuple[int, ...], ...] = ((), (0,), (1,), (0, 1))  # the axes along which each view of a photo is flipped
_BATCH_SIZE = 32

# From (batch, height, width, 3) uint8 to the wanted output, after any others that come on the way at no cost.
FrozenLayers = Callable[[Tensor], Sequence[Tensor]]


@dataclass(eq=False)
class _Table:
    """One output of some frozen layers, for each view of a photo that they have seen."""

    preprocess: Preprocess
    signature: Tensor  # that output for a fixed picture of noise, by which the same layers are known in another network
    rows: dict[tuple[str, int], Tensor] = field(default_factory=dict)  # by digest and view, in FP16 on the CPU

    @property
    def size_bytes(self) -> int:
        return 2 * self.signature.numel() * len(self.rows)

    def matches(self, preprocess: Preprocess, signature: Tensor) -> bool:
        if preprocess != self.preprocess or signature.shape != self.signature.shape:
            return False
        return bool((signature - self.signature).abs().max() <= 1e-4 * signature.abs().max())


class ActivationCache:
    """The tables of all of a trainer's trainings. Past `max_mb`, those that were used longest ago are dropped."""

    def __init__(self, max_mb: float) -> None:
        self._max_bytes = max_mb * 1e6
        self._tables: list[_Table] = []  # the latest last

    def table(self, preprocess: Preprocess, signature: Tensor) -> _Table:
        found = next((table for table in self._tables if table.matches(preprocess, signature)), None)
        table = found or _Table(preprocess, signature)
        self._tables = [*(each for each in self._tables if each is not table), table]
        return table

    def make_room(self, size_bytes: int, keep: Sequence[_Table]) -> bool:
        """Drop other tables than `keep` until so many more bytes fit. Returns whether they do."""
        for table in list(self._tables):
            if self._has_room(size_bytes):
                break
            if table not in keep:
                self._tables.remove(table)
        return self._has_room(size_bytes)

    def _has_room(self, size_bytes: int) -> bool:
        return sum(table.size_bytes for table in self._tables) + size_bytes <= self._max_bytes


class FrozenOutputs:
    """What some frozen layers make of photos. An output that the cache has no room for is worked out on every use."""

    def __init__(
        self,
        layers: FrozenLayers,
        preprocess: Preprocess,
        pixels: Callable[[Sample], np.ndarray],
        cache: ActivationCache,
        hardware: Hardware,
    ) -> None:
        """The layers must be on the hardware's device, and in eval mode whenever they are used."""
        self._layers = layers
        self._pixels = pixels
        self._cache = cache
        self._hardware = hardware
        width, height = preprocess.size_wh
        noise = torch.randint(256, (1, height, width, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
        with torch.no_grad():
            signatures = layers(noise.to(hardware.device))
        self._tables = [cache.table(preprocess, signature[0].float().cpu()) for signature in signatures]

    @property
    def count(self) -> int:
        """How many outputs the layers give."""
        return len(self._tables)

    def of(self, samples: Sequence[Sample], views: Sequence[int] | None = None, output: int = -1) -> Tensor:
        """One output for these photos, (photos, ...) float32 on the CPU. `views` are indices into FLIPS."""
        keys = [(sample.digest, 0 if views is None else int(views[index])) for index, sample in enumerate(samples)]
        table = self._tables[output]
        missing = {key: sample for key, sample in zip(keys, samples, strict=True) if key not in table.rows}
        wanted = list(missing)
        batches = [wanted[start : start + _BATCH_SIZE] for start in range(0, len(wanted), _BATCH_SIZE)]
        computed: dict[tuple[str, int], Tensor] = {}
        for batch in track(batches, "Frozen layers", len(batches)) if len(batches) > 1 else batches:
            outputs = self._compute([np.flip(self._pixels(missing[key])[0], FLIPS[key[1]]) for key in batch])
            computed.update(zip(batch, outputs[output], strict=True))
            if self._cache.make_room(sum(each.nbytes for each in outputs), keep=self._tables):
                for each, rows in zip(self._tables, outputs, strict=True):
                    each.rows.update(zip(batch, rows, strict=True))
        return torch.stack([computed[key] if key in computed else table.rows[key] for key in keys]).float()

    def _compute(self, inputs: Sequence[np.ndarray]) -> list[Tensor]:
        parts = map_batches(self._run_layers, inputs, len(inputs))
        return [torch.cat(outputs) for outputs in zip(*parts, strict=True)]

    @torch.no_grad()
    def _run_layers(self, inputs: Sequence[np.ndarray]) -> list[Tensor]:
        with self._hardware.frozen_autocast():
            outputs = self._layers(torch.from_numpy(np.stack(inputs)).to(self._hardware.device))
        return [output.half().cpu() for output in outputs]
