"""Joins the boxes of each window into those of the photo, where an object seen in several tiles is one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import cv2
import numpy as np

from edgeplant.runtime.masks import Mask
from edgeplant.runtime.preprocess import Layout, Window
from edgeplant.runtime.results import Boxes, Result

if TYPE_CHECKING:
    from edgeplant.runtime.decode import Decode, Outputs, Postprocess

MAX_BOXES = 5000  # for one tiled photo
_SAME = 0.5  # the overlap from which two tiles' boxes are one object
_EDGE = 4  # input pixels: a box that comes this near to a tile's inner edge may go on beyond it
_TRUSTED = 0.5  # of an object's best confidence: a box with less is absorbed, and shapes nothing
_SAME_ACROSS_CLASSES = 0.7  # the IoU above which boxes of different classes are one object


def over_windows(decode: Callable[[Postprocess, Outputs, int, tuple[int, int], Window], Boxes]) -> Decode:
    """Make a decoder of whole photos from one of single windows."""

    def decoder(
        post: Postprocess, runs: Iterable[Outputs], classes: tuple[str, ...], layout: Layout, image: str | None
    ) -> Result:
        def each_window(settings: Postprocess) -> list[Boxes]:
            return [
                _with_area(decode(settings, outputs, len(classes), layout.input_wh, window))
                for outputs, window in zip(runs, layout.windows, strict=True)
            ]

        def result(boxes: Boxes) -> Result:
            if post.nms_across_classes:
                boxes = without_overlaps(boxes, post.nms_iou, across_classes=True)
            return Result.of_boxes(boxes, classes, image, post.severity)

        if len(layout.windows) == 1:
            return result(each_window(post)[0])
        # Boxes below the threshold can shape those above it. Decoding them too gives the answer that was scored.
        assert post.confidence is not None
        merged = merge(each_window(replace(post, confidence=_TRUSTED * post.confidence)), layout)
        confident = np.flatnonzero(merged.confidence >= post.confidence)[:MAX_BOXES]
        return result(merged.take(confident))

    return decoder


def without_overlaps(boxes: Boxes, iou: float, across_classes: bool) -> Boxes:
    """Drop each box that overlaps a surer one by more than `iou`: one of its class, or of any."""
    if len(boxes) < 2:
        return boxes
    xywh = np.concatenate([boxes.xyxy[:, :2], boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]], axis=1)
    groups = np.zeros_like(boxes.class_id) if across_classes else boxes.class_id
    kept = cv2.dnn.NMSBoxesBatched(xywh.tolist(), boxes.confidence.tolist(), groups.tolist(), 0.0, iou)
    return boxes.take(np.sort(np.asarray(kept, np.intp).ravel()))


def _with_area(boxes: Boxes) -> Boxes:
    """The boxes without those that lay wholly in the padding, and those whose masks are empty."""
    real = (boxes.xyxy[:, 2] > boxes.xyxy[:, 0]) & (boxes.xyxy[:, 3] > boxes.xyxy[:, 1])
    if boxes.masks:
        real &= [len(mask.runs) > 1 for mask in boxes.masks]
    return boxes if real.all() else boxes.take(real)


def merge(found: Sequence[Boxes], layout: Layout) -> Boxes:
    """Join each tile's boxes. An object keeps its surest whole box; if every tile cuts it, its pieces are joined."""
    boxes = Boxes.joined(found)
    if not len(boxes):
        return boxes
    tiles = np.array([window.xyxy for window in layout.windows])
    counts = [len(each) for each in found]
    tile_of = np.repeat(np.arange(len(found)), counts)
    inner_edges = tiles != (0, 0, *layout.photo_wh)
    near_edges = np.abs(boxes.xyxy - tiles[tile_of]) * layout.windows[0].scale < _EDGE
    cut = (inner_edges[tile_of] & near_edges).any(axis=1)
    links = _links(boxes, cut, tiles, starts=np.cumsum([0, *counts]))

    xyxy = boxes.xyxy.copy()
    masks = list(boxes.masks or ())
    leaders = []  # the most confident box of each object
    taken: set[int] = set()
    for leader in np.argsort(-boxes.confidence, kind="stable").tolist():
        if leader in taken:
            continue
        leaders.append(leader)
        members = _same_object(leader, boxes.confidence, links, tile_of, taken)
        taken.update(members)
        parts = [index for index in members if boxes.confidence[index] >= _TRUSTED * boxes.confidence[leader]]
        if whole := [index for index in parts if not cut[index]]:
            parts = [max(whole, key=lambda index: boxes.confidence[index])]
        if parts != [leader]:
            xyxy[leader, :2] = boxes.xyxy[parts, :2].min(axis=0)
            xyxy[leader, 2:] = boxes.xyxy[parts, 2:].max(axis=0)
            if boxes.masks:
                masks[leader] = Mask.union([boxes.masks[index] for index in parts])
    merged = Boxes(xyxy, boxes.confidence, boxes.class_id, None if boxes.masks is None else tuple(masks))
    return merged.take(np.array(leaders))


def _same_object(
    leader: int, confidence: np.ndarray, links: dict[int, list[int]], tile_of: np.ndarray, taken: set[int]
) -> list[int]:
    """The leader, and the boxes that show its object in other tiles, at most one from each."""
    members = [leader]
    seen_in = {tile_of[leader]}
    for member in members:  # it grows meanwhile, as an object is followed across several tiles
        if confidence[member] < _TRUSTED * confidence[leader]:
            continue
        for other in sorted(links[member], key=lambda index: -confidence[index]):
            if other not in taken and tile_of[other] not in seen_in:
                members.append(other)
                seen_in.add(tile_of[other])
    return members


def _links(boxes: Boxes, cut: np.ndarray, tiles: np.ndarray, starts: np.ndarray) -> dict[int, list[int]]:
    """For each box, those of other tiles that may be the same object. Tile `i` has the boxes from `starts[i]` on."""
    links: dict[int, list[int]] = defaultdict(list)
    busy = np.flatnonzero(np.diff(starts))
    for first in busy:
        later = busy[busy > first]
        for second in later[box_areas(shared_box(tiles[first], tiles[later])) > 0]:
            strip = shared_box(tiles[first], tiles[second])
            ours = np.arange(starts[first], starts[first + 1])
            theirs = np.arange(starts[second], starts[second + 1])
            for one, other in _partners(boxes, cut, ours, theirs, strip):
                links[one].append(other)
                links[other].append(one)
    return links


def _partners(
    boxes: Boxes, cut: np.ndarray, ours: np.ndarray, theirs: np.ndarray, strip: np.ndarray
) -> Iterator[tuple[int, int]]:
    """Pair the boxes of two tiles, given as indices, judging only by the strip that both tiles show."""
    ours = ours[box_areas(shared_box(boxes.xyxy[ours], strip)) > 0]
    theirs = theirs[box_areas(shared_box(boxes.xyxy[theirs], strip)) > 0]
    our_parts = shared_box(boxes.xyxy[ours], strip)[:, None]
    their_parts = shared_box(boxes.xyxy[theirs], strip)[None]
    our_areas, their_areas = box_areas(our_parts), box_areas(their_parts)
    both = box_areas(shared_box(our_parts, their_parts))
    union = our_areas + their_areas - both
    # The tip of a round lesion has a smaller box than the whole has within the strip.
    whole = np.where(cut[ours][:, None] | cut[theirs], np.minimum(our_areas, their_areas), union)
    same_class = boxes.class_id[ours][:, None] == boxes.class_id[theirs]
    rows, columns = np.nonzero((both > _SAME * whole) & same_class)
    ours, theirs = ours[rows], theirs[columns]

    # One partner each, the likeliest first: a large box can also cover the tips of its neighbours.
    fit = (both / union)[rows, columns] * np.minimum(boxes.confidence[ours], boxes.confidence[theirs])
    paired: set[int] = set()
    for one, other in np.stack([ours, theirs], axis=1)[np.argsort(-fit, kind="stable")].tolist():
        if paired.isdisjoint((one, other)):
            paired.update((one, other))
            yield one, other


def once_each(boxes: Boxes) -> np.ndarray:
    """Which boxes to keep, where a detector of several classes has given one object a box of each."""
    kept = np.ones(len(boxes), bool)
    if len(set(boxes.class_id.tolist())) <= 1:
        return kept
    areas = box_areas(boxes.xyxy)
    for index in range(len(boxes)):
        if kept[index]:
            both = box_areas(shared_box(boxes.xyxy[index], boxes.xyxy[index + 1 :]))
            kept[index + 1 :] &= both <= _SAME_ACROSS_CLASSES * (areas[index] + areas[index + 1 :] - both)
    return kept


def shared_box(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection of boxes, (..., 4). Where they are apart, it has no area."""
    corners = np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])
    return np.concatenate(corners, axis=-1)


def box_areas(xyxy: np.ndarray) -> np.ndarray:
    return np.maximum(xyxy[..., 2:] - xyxy[..., :2], 0).prod(axis=-1)
