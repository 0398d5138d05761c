"""Finds the best class of each of a photo's pixels, where a coarser grid of logits is enlarged bilinearly."""

from __future__ import annotations

from collections.abc import Iterable

import cv2
import numpy as np

from edgeplant.runtime.segments import ClassMap

_NEVER = 2  # as a share of a cell: the crossing of a class that does not take over within it


def best_classes(logits: np.ndarray, size_wh: tuple[int, int]) -> ClassMap:
    """The class map of a photo of this size, from `logits`, (classes, rows, columns), that span it."""
    width, height = size_wh
    columns = logits.shape[2]
    leads = logits - logits[0]
    # A class that nowhere leads the first cannot lead it in between.
    rivals = np.flatnonzero(leads.max(axis=(1, 2)) > 0)
    if not len(rivals):
        return ClassMap(size_wh, np.array([width * height], np.int32), np.zeros(1, np.uint8))
    if len(rivals) * columns > 2 * width or columns == width:
        # Pixel by pixel. Taking one class at a time bounds the memory.
        return ClassMap.of(_best(rivals.tolist(), (cv2.resize(leads[index], size_wh) for index in rivals)))
    # Enlarged downwards alone. Along a row, each class's logit is then a straight line from one column to the next.
    tall = np.empty((len(rivals), height, columns), leads.dtype)
    for index, plane in zip(rivals, tall, strict=True):
        cv2.resize(leads[index], (columns, height), plane)
    best = _best(range(1, len(rivals) + 1), tall).ravel()
    starts, winners = _changes(tall.reshape(len(rivals), -1), best, columns, width)
    return _runs(starts, np.append(0, rivals).astype(np.uint8)[winners], size_wh)


def _best(class_ids: Iterable[int], leads: Iterable[np.ndarray]) -> np.ndarray:
    """The class that leads most at each place, of ascending classes that each come with their lead over class 0."""
    pairs = zip(class_ids, leads, strict=True)
    class_id, previous = next(pairs)
    best = _class_where(previous > 0, class_id)
    highest = None  # the best lead among the classes before the current one
    for class_id, lead in pairs:
        if highest is None:
            highest = np.maximum(previous, 0)
        else:
            np.maximum(previous, highest, out=highest)
        np.maximum(best, _class_where(lead > highest, class_id), out=best)
        previous = lead
    return best


def _class_where(wins: np.ndarray, class_id: int) -> np.ndarray:
    """The class where it wins, and 0 elsewhere. Multiplying bytes is several times faster than `np.where`."""
    return wins.view(np.uint8) * np.uint8(class_id)


def _changes(leads: np.ndarray, best: np.ndarray, columns: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The pixels at which a class takes over, counted over the whole photo and in order, and those classes.

    Both arrays hold the rows one after the other. Only between columns whose best classes differ can that happen.
    """
    differ = best[1:] != best[:-1]
    differ[columns - 1 :: columns] = False  # a row's last column and the next row's first are no neighbours
    cells = np.flatnonzero(differ)
    # Each class's lead at the cell's two ends. That of class 0 stays 0.
    left, right = np.zeros((2, len(leads) + 1, len(cells)), leads.dtype)
    left[1:] = leads.take(cells, axis=1)
    right[1:] = leads.take(cells + 1, axis=1)

    # Each entry has some cells, how far into each a class takes over, and that class. A row's first starts at its edge.
    row_starts = np.arange(0, len(best), columns)
    found = [(row_starts, np.full(len(row_starts), -1.0), best[row_starts])]
    current = best[cells].astype(np.intp)
    while len(cells):  # a third class can have a turn between the two
        each = np.arange(len(cells))
        behind = np.maximum(left[current, each] - left, 0)
        ahead = right - right[current, each]
        crossings = np.divide(behind, behind + ahead, out=np.full_like(ahead, _NEVER), where=ahead > 0)
        share = crossings.min(axis=0)
        last = best[cells + 1]
        tied = share > 1  # with the next column's best, which has the lower index
        current = np.where(tied, last, crossings.argmin(axis=0))
        found.append((cells, np.minimum(share, 1), current))
        unfinished = np.flatnonzero(current != last)
        cells = cells[unfinished]
        current = current[unfinished]
        left, right = left[:, unfinished], right[:, unfinished]

    cells, shares, winners = map(np.concatenate, zip(*found, strict=True))
    rows, places = np.divmod(cells, columns)
    xs = np.ceil((places + shares + 0.5) * (width / columns) - 0.5)
    starts = rows * width + np.clip(xs, 0, width).astype(int)
    order = np.argsort(cells, kind="stable")
    return np.maximum.accumulate(starts[order]), winners[order]


def _runs(starts: np.ndarray, class_id: np.ndarray, size_wh: tuple[int, int]) -> ClassMap:
    """The class map of these runs, without those that hold no pixel, and with neighbours of one class joined."""
    ends = np.append(starts[1:], size_wh[0] * size_wh[1])
    filled = ends > starts
    ends, class_id = ends[filled], class_id[filled]
    lasts = np.append(class_id[1:] != class_id[:-1], True)
    return ClassMap(size_wh, ends[lasts].astype(np.int32), class_id[lasts])
