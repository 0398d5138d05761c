"""A survey's fields, and the square cells into which each is cut."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

from edgeplant.field.frames import Position

CELL_RANGE_M = (0.5, 10_000)
_CELL_SIZES_M = (2, 5, 10, 20, 50, 100)
_USUAL_CELL_M = 10  # where no size gives enough observations to a cell
_ENOUGH_IN_A_CELL = 5
_BLOCKS_PER_DEGREE = 400  # of latitude, so that a block is 280 m. Blocks that touch are one field.


@dataclass
class Cell:
    """The judged observations and frames in one square."""

    observations: int = 0
    findings: int = 0
    diseases: Counter[str] = field(default_factory=Counter)
    frames: int = 0
    frames_with_findings: int = 0
    disease_frames: Counter[str] = field(default_factory=Counter)

    def share(self, of_frames: bool, disease: str | None = None) -> float | None:
        """Return the incidence or the share of frames, of one disease or of any."""
        if of_frames:
            found = self.frames_with_findings if disease is None else self.disease_frames[disease]
            return found / self.frames if self.frames else None
        found = self.findings if disease is None else self.diseases[disease]
        return found / self.observations if self.observations else None


@dataclass(eq=False)
class Field:
    """Ground that was surveyed with no great distance between one place and the next."""

    number: int  # from 1, in the order in which they were reached
    start: Position  # where its survey began, and the origin of its map and its cells
    cells: dict[tuple[int, int], Cell] = field(default_factory=lambda: defaultdict(Cell))  # by column and row

    def cell_at(self, place: Position, cell_m: float) -> tuple[int, int]:
        """The start is in the middle of a cell, so that a row driven from there does not run along an edge."""
        east, north = place.east_north_m(self.start)
        return math.floor(east / cell_m + 0.5), math.floor(north / cell_m + 0.5)

    def place_of(self, column: float, row: float, cell_m: float) -> Position:
        """Return the middle of a cell, or with halves, a corner."""
        return self.start.moved(column * cell_m, row * cell_m)


class Fields:
    """Sorts places into fields."""

    def __init__(self, places: Iterable[Position]) -> None:
        """`places` are in the order in which they were reached."""
        firsts: dict[tuple[int, int], Position] = {}
        self._columns_per_degree = float(_BLOCKS_PER_DEGREE)
        for place in places:
            if not firsts:
                self._columns_per_degree *= max(0.05, math.cos(math.radians(place.latitude)))
            firsts.setdefault(self._block_of(place), place)
        self.all: list[Field] = []
        self._by_block: dict[tuple[int, int], Field] = {}
        for block, place in firsts.items():
            if block not in self._by_block:
                self._spread(self._new_field(place), block, firsts)

    def __call__(self, place: Position) -> Field:
        block = self._block_of(place)
        if block not in self._by_block:  # it is of a frame that the thinned track has left out
            near = (self._by_block[each] for each in _around(block) if each in self._by_block)
            self._by_block[block] = next(near, None) or self._new_field(place)
        return self._by_block[block]

    def cell_size_m(self, places: Sequence[Position]) -> float:
        """Return the smallest size at which the usual cell has enough of these places for a share to mean something."""
        for cell_m in _CELL_SIZES_M:
            counts = Counter((self(place).number, self(place).cell_at(place, cell_m)) for place in places)
            if counts and statistics.median(counts.values()) >= _ENOUGH_IN_A_CELL:
                return cell_m
        return _USUAL_CELL_M

    def _new_field(self, start: Position) -> Field:
        self.all.append(Field(len(self.all) + 1, start))
        return self.all[-1]

    def _spread(self, found: Field, block: tuple[int, int], visited: Container[tuple[int, int]]) -> None:
        waiting = [block]
        while waiting:
            block = waiting.pop()
            if block in visited and block not in self._by_block:
                self._by_block[block] = found
                waiting += _around(block)

    def _block_of(self, place: Position) -> tuple[int, int]:
        return math.floor(place.longitude * self._columns_per_degree), math.floor(place.latitude * _BLOCKS_PER_DEGREE)


def _around(block: tuple[int, int]) -> list[tuple[int, int]]:
    return [(block[0] + east, block[1] + north) for east in (-1, 0, 1) for north in (-1, 0, 1)]
