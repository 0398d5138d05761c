"""The best class of each of a photo's pixels, where a coarser grid of logits is enlarged bilinearly."""

from __future__ import annotations

from collections.abc import Iterable

import cv2
import numpy as np

from edgeplant.runtime.segments import ClassMap


def best_classes(logits: np.ndarray, size_wh: tuple[int, int]) -> ClassMap:
    """`logits` are (classes, rows, columns), and span the photo."""
    (width, height), columns, leads = size_wh, logits.shape[2], logits - logits[0]
    # A class that nowhere leads the first cannot lead it in between.
    rivals = np.flatnonzero(leads.max(axis=(1, 2)) > 0)
    if not len(rivals):
        return ClassMap(size_wh, np.array([width * height], np.int32), np.zeros(1, np.uint8))
    if len(rivals) * columns > 2 * width or columns == width:  # pixel by pixel, one class at a time bounds the memory
        return ClassMap.of(_best(rivals.tolist(), (cv2.resize(leads[index], size_wh) for index in rivals)))
    # Enlarged downwards alone. Along a row, each class's logit is then a straight line from one column to the next.
    tall = np.empty((len(rivals), height, columns), leads.dtype)
    for index, plane in zip(rivals, tall, strict=True):
        cv2.resize(leads[index], (columns, height), plane)
    best = _best(range(1, len(rivals) + 1), tall).ravel()
    starts, winners = _changes(tall.reshape(len(rivals), -1), best, columns, width)
    return _runs(starts, np.append(0, rivals).astype(np.uint8)[winners], size_wh)


def _best(class_ids: Iterable[int], leads: Iterable[np.ndarray]) -> np.ndarray:
    """Of ascending classes, each with its lead over class 0, the one that leads most at each place."""
    pairs = zip(class_ids, leads, strict=True)
    class_id, lead = next(pairs)
    best, highest = (lead > 0).view(np.uint8) * np.uint8(class_id), None
    for class_id, following in pairs:
        highest = np.maximum(lead, 0 if highest is None else highest, out=highest)
        np.maximum(best, ((lead := following) > highest).view(np.uint8) * np.uint8(class_id), out=best)
    return best


def _changes(leads: np.ndarray, best: np.ndarray, columns: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The pixels at which a class takes over, counted over the whole photo and in order, and those classes.

    Both arrays hold the rows one after the other. Only between columns whose best classes differ can that happen.
    """
    differ = best[1:] != best[:-1]
    differ[columns - 1 :: columns] = False
    cells, firsts = np.flatnonzero(differ), np.arange(0, len(best), columns)
    left, right = np.zeros((2, len(leads) + 1, len(cells)), leads.dtype)
    left[1:], right[1:] = leads.take(cells, axis=1), leads.take(cells + 1, axis=1)
    found, current = [(firsts, np.full(len(firsts), -1.0), best[firsts])], best[cells].astype(np.intp)
    while len(cells):  # a third class can have a turn between the two
        each = np.arange(len(cells))
        behind, ahead = np.maximum(left[current, each] - left, 0), right - right[current, each]
        crossings = np.divide(behind, behind + ahead, out=np.full_like(ahead, 2), where=ahead > 0)
        following, share = crossings.argmin(axis=0), crossings.min(axis=0)
        tied = share > 1  # with the next column's best, which has the lower index
        current = np.where(tied, last := best[cells + 1], following)
        found.append((cells, np.minimum(share, 1), current))
        more = np.flatnonzero(current != last)
        cells, current, left, right = cells[more], current[more], left[:, more], right[:, more]
    cells, shares, winners = map(np.concatenate, zip(*found, strict=True))
    rows, places = np.divmod(cells, columns)
    starts = rows * width + np.clip(np.ceil((places + shares + 0.5) * (width / columns) - 0.5), 0, width).astype(int)
    order = np.argsort(cells, kind="stable")
    return np.maximum.accumulate(starts[order]), winners[order]


def _runs(starts: np.ndarray, class_id: np.ndarray, size_wh: tuple[int, int]) -> ClassMap:
    """Without the runs that hold no pixel, and with neighbours of one class joined."""
    ends = np.append(starts[1:], size_wh[0] * size_wh[1])
    ends, class_id = ends[real := ends > starts], class_id[real]
    lasts = np.append(class_id[1:] != class_id[:-1], True)
    return ClassMap(size_wh, ends[lasts].astype(np.int32), class_id[lasts])
