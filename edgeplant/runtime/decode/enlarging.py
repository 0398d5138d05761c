"""Finds the best class of each of a photo's pixels, where a coarser grid of logits is enlarged bilinearly."""

from __future__ import annotations

from collections.abc import Iterable

import cv2
import numpy as np

from edgeplant.runtime.segments import ClassMap


def best_classes(logits: np.ndarray, size_wh: tuple[int, int]) -> ClassMap:
    """The class map of a photo of this size, from `logits`, (classes, rows, columns), that span it."""
    width, height = size_wh
    columns = logits.shape[2]
    leads = logits[1:] - logits[0]
    # A class that nowhere leads the first cannot lead it in between.
    rivals = np.flatnonzero(leads.max(axis=(1, 2), initial=0) > 0) + 1
    if not len(rivals):
        return ClassMap(size_wh, np.array([width * height], np.int32), np.zeros(1, np.uint8))
    if len(rivals) * columns > 2 * width or columns == width:
        # Pixel by pixel. Taking one class at a time bounds the memory.
        return ClassMap.of(_best(rivals.tolist(), (cv2.resize(leads[index - 1], size_wh) for index in rivals)))
    # Enlarged downwards alone. Along a row, each class's logit is then a straight line from one column to the next.
    tall = np.empty((len(rivals), height, columns), leads.dtype)
    for index, plane in zip(rivals, tall, strict=True):
        cv2.resize(leads[index - 1], (columns, height), plane)
    best = _best(range(1, len(rivals) + 1), tall).ravel()
    starts, winners = _changes(tall.reshape(len(rivals), -1), best, columns, width)
    return _runs(starts, np.array([0, *rivals], np.uint8).take(winners), size_wh)


def _best(class_ids: Iterable[int], leads: Iterable[np.ndarray]) -> np.ndarray:
    """The class that leads most at each place, of ascending classes that each come with their lead over class 0."""
    pairs = zip(class_ids, leads, strict=True)
    class_id, previous = next(pairs)
    best = _class_where(previous > 0, class_id)
    highest = None  # the best lead among the classes before the current one, class 0 aside
    for class_id, lead in pairs:
        highest = previous if highest is None else np.maximum(previous, highest)
        np.maximum(best, _class_where((lead > highest) & (lead > 0), class_id), out=best)
        previous = lead
    return best


def _class_where(wins: np.ndarray, class_id: int) -> np.ndarray:
    """The class where it wins, and 0 elsewhere. Multiplying bytes is several times faster than `np.where`."""
    return wins.view(np.uint8) * np.uint8(class_id)


def _changes(leads: np.ndarray, best: np.ndarray, columns: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The pixels at which a class takes over, counted over the whole photo and in order, and those classes.

    Both arrays hold the rows one after the other. Only between columns whose best classes differ can that happen.
    """
    cells = np.flatnonzero(best[1:] != best[:-1])
    # Each class's lead at the cell's two ends. That of class 0 stays 0.
    left, right = np.zeros((2, len(leads) + 1, len(cells)), leads.dtype)
    left[1:] = leads.take(cells, axis=1)
    right[1:] = leads.take(cells + 1, axis=1)
    rows = cells // columns
    places = cells - rows * columns
    last = best.take(cells + 1)
    shares, winners = _takeovers(left, right, best.take(cells), last)
    # From a row's last column to the next row's first is no cell. There the class changes at the photo's edge.
    at_edge = places == columns - 1
    shares[at_edge] = 1
    winners[at_edge] = last[at_edge]

    def pixels(which: np.ndarray | slice, shares: np.ndarray) -> np.ndarray:
        xs = np.ceil((places[which] + shares + 0.5) * (width / columns) - 0.5)
        return rows[which] * width + np.minimum(xs, width).astype(np.intp)

    # Each entry has some cells, the pixel in each at which a class takes over, and that class.
    found = [(np.array([-1]), np.array([0]), best[:1]), (cells, pixels(slice(None), shares), winners)]
    unfinished = np.flatnonzero(winners != last)
    current = winners[unfinished]
    while len(unfinished):  # a third class has had a turn between the two
        shares, current = _takeovers(left[:, unfinished], right[:, unfinished], current, last[unfinished])
        found.append((cells[unfinished], pixels(unfinished, shares), current))
        goes_on = current != last[unfinished]
        unfinished, current = unfinished[goes_on], current[goes_on]

    cells, starts, winners = map(np.concatenate, zip(*found, strict=True))
    if len(found) == 2:
        return starts, winners
    order = np.argsort(cells, kind="stable")
    return np.maximum.accumulate(starts[order]), winners[order]


def _takeovers(
    left: np.ndarray, right: np.ndarray, current: np.ndarray, last: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How far into each cell the `current` class is overtaken, as a share, and by which class.

    `left` and `right`, (classes, cells), are the leads at the cells' ends, and `last` is the best class on the right.
    """
    own = current.astype(np.intp) * len(current) + np.arange(len(current))
    behind = np.maximum(left.take(own) - left, 0)
    ahead = right - right.take(own)
    # A class that is not ahead on the right gets infinity or NaN, neither of which is less than a share.
    with np.errstate(divide="ignore", invalid="ignore"):
        crossings = np.abs(behind / ((behind + ahead) * (ahead > 0)))
    shares = np.ones(len(current), left.dtype)
    winners = last.copy()  # which stays where it only ties with the current class, and has the lower index
    for class_id, crossing in enumerate(crossings):
        np.putmask(winners, crossing < shares, class_id)
        np.fmin(shares, crossing, out=shares)
    return shares, winners


def _runs(starts: np.ndarray, class_id: np.ndarray, size_wh: tuple[int, int]) -> ClassMap:
    """The class map of these runs, without those that hold no pixel, and with neighbours of one class joined."""
    ends = np.concatenate((starts[1:], [size_wh[0] * size_wh[1]]), dtype=np.int32)
    filled = ends > starts
    if filled.all():  # and then neighbours differ already
        return ClassMap(size_wh, ends, class_id)
    ends, class_id = ends[filled], class_id[filled]
    lasts = np.append(class_id[1:] != class_id[:-1], True)
    return ClassMap(size_wh, ends[lasts], class_id[lasts])
