"""Connected regions, found from runs of pixels without painting them. Pixels that touch at a corner are connected."""

from __future__ import annotations

import numpy as np

from edgeplant.runtime.masks import Mask


def connected_regions(starts: np.ndarray, stops: np.ndarray, width: int, most: int | None = None) -> list[Mask]:
    """The largest regions, the largest first, of runs that are in order and do not adjoin.

    `starts` and `stops` count pixels row by row, over a photo of this width.
    """
    if not len(starts):
        return []
    rows, lefts, rights = _within_rows(starts, stops, width)
    owners = _owners(rows, lefts, rights, width)
    order = np.argsort(owners, kind="stable")
    rows, lefts, rights = rows[order], lefts[order], rights[order]
    firsts = np.flatnonzero(owners[order] == order)  # a region's owner is its first run
    areas = np.add.reduceat(rights - lefts, firsts)
    bounds = [*firsts.tolist(), len(order)]
    spans = (slice(bounds[index], bounds[index + 1]) for index in np.argsort(-areas, kind="stable")[:most].tolist())
    return [_mask(rows[span], lefts[span], rights[span]) for span in spans]


def _within_rows(starts: np.ndarray, stops: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut the runs where rows end, and return each piece's row, its first column, and the column after its last."""
    rows = starts // width
    pieces = (stops - 1) // width - rows + 1
    if pieces.max() > 1:
        rows = np.repeat(rows - np.cumsum(pieces) + pieces, pieces) + np.arange(pieces.sum())
        starts, stops = np.repeat(starts, pieces), np.repeat(stops, pieces)
    row_starts = rows * width
    return rows, np.maximum(starts - row_starts, 0), np.minimum(stops - row_starts, width)


def _owners(rows: np.ndarray, lefts: np.ndarray, rights: np.ndarray, width: int) -> np.ndarray:
    """For each run, the index of the first run of its region."""
    pitch = width + 1  # the spare column keeps a row's end from touching the next row's start
    starts, stops = rows * pitch + lefts, rows * pitch + rights
    # The runs that each touches in the row above are those from `first` up to `after`.
    first = np.searchsorted(stops, starts - pitch)
    after = np.searchsorted(starts, stops - pitch, side="right")
    owners = _roots(np.where(after > first, first, np.arange(len(rows))))

    # Where a run touches several, each of those is joined to the next.
    forks = np.flatnonzero(after > first + 1)
    joined = [run for low, high in zip(first[forks], after[forks], strict=True) for run in range(low, high - 1)]
    joins = np.array(joined, np.intp)
    while (owners[joins] != owners[joins + 1]).any():
        ours, theirs = owners[joins], owners[joins + 1]
        np.minimum.at(owners, np.maximum(ours, theirs), np.minimum(ours, theirs))
        owners = _roots(owners)
    return owners


def _roots(parents: np.ndarray) -> np.ndarray:
    """Follow each element's parents to their end. Each pass doubles the distance that is covered."""
    for _ in range(len(parents).bit_length()):
        parents = parents.take(parents)
    return parents


def _mask(rows: np.ndarray, lefts: np.ndarray, rights: np.ndarray) -> Mask:
    left, top = int(lefts.min()), int(rows[0])
    width, height = int(rights.max()) - left, int(rows[-1]) - top + 1
    row_starts = rows * width - (top * width + left)
    # Where, in the flattened rectangle, it changes between outside and inside.
    edges = np.zeros(2 * len(rows) + 2, np.int32)
    edges[1:-1:2] = row_starts + lefts
    edges[2:-1:2] = row_starts + rights
    edges[-1] = width * height
    return Mask((left, top), (width, height), edges[1:] - edges[:-1])
