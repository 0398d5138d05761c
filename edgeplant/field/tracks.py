"""Aggregation of a detector's boxes: each object is followed from frame to frame, and is one observation."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from edgeplant.field.evidence import Evidence, SessionContext, Sighting
from edgeplant.field.history import Thing
from edgeplant.field.judging import FrameResult, Verdict
from edgeplant.field.motion import Motion
from edgeplant.field.records import NOTHING
from edgeplant.runtime.decode.tiles import box_areas, once_each, shared_box

MOST_TRACKS = 1000
# An object is gone when it has been unseen for both of these, or for very many frames, whatever their times.
LOST_S = 1.0
_LOST_FRAMES_PER_SIGHTING = 3  # times the sightings that an observation needs
_SURELY_LOST_FRAMES = 150
_SIGHTINGS_TO_CHANGE = 2  # between diseased and healthy, in the same unit
# The shares of a box's offset from where it was expected that go into its drift.
_DRIFT_GAIN = 0.8
_LATER_DRIFT_GAIN = 0.4 * _DRIFT_GAIN  # once there is a first estimate
# Boxes are matched as they are, and those that are left over once more, grown by a share of their size, as in C-BIoU
# (Yang and others, 2023): a small lesion can move by more than its own width.
_ROUNDS = ((0.0, 0.3), (0.6, 0.15))  # (growth, least IoU)


@dataclass(eq=False)
class _Track:
    evidence: Evidence
    xyxy: np.ndarray  # where it should be now
    drift_xy: np.ndarray = field(default_factory=lambda: np.zeros(2))  # in a frame, beyond the scene's own shift
    missed: int = 0
    dissenting: list[Sighting] = field(default_factory=list)  # the latest sightings, if of another status

    def move_to(self, xyxy: np.ndarray) -> None:
        """Put the track where its object was found, and correct its drift by the error."""
        offset_xy = (xyxy - self.xyxy).reshape(2, 2).mean(axis=0) / self.missed
        gain = _DRIFT_GAIN if self.evidence.frames == 1 else _LATER_DRIFT_GAIN
        self.drift_xy += gain * offset_xy
        self.xyxy = xyxy
        self.missed = 0


class Tracks:
    """A tracker of boxes. Classes play no part in matching, so a box whose label flickers stays one object."""

    def __init__(self, context: SessionContext) -> None:
        self._context = context
        self._needed = 1
        self._pan_xy = np.zeros(2)  # the scene's shift in one frame, in pixels
        self._tracks: list[_Track] = []

    def update(self, seen: FrameResult, motion: Motion, needed: int) -> dict[int, str]:
        """Take in the next frame, and return the observation's id for each row of its boxes that has one.

        An observation takes `needed` sightings.
        """
        self._follow_scene(seen, motion)
        self._needed = needed
        rows, xyxy = self._boxes_to_track(seen)
        expected = np.array([track.xyxy for track in self._tracks]).reshape(-1, 4)
        owners = match(expected, xyxy)
        ids = {}
        for index, row in enumerate(rows):
            if index in owners:
                track = self._tracks[owners[index]]
                track.move_to(xyxy[index])
            elif len(self._tracks) < MOST_TRACKS:
                track = _Track(Evidence(self._context), xyxy[index])
                self._tracks.append(track)
            else:
                continue
            box = seen.verdict.boxes[row]
            labels = (box["label"],)
            verdict = Verdict(self._context.judge.status_of(labels), labels, box["confidence"], boxes=(box,))
            self._add(track, seen, verdict)
            if track.evidence.observation is not None:
                ids[row] = track.evidence.observation.id
        self._retire([track for track in self._tracks if track.missed > 0 and self._is_gone(track, seen)])
        return ids

    def things(self) -> list[Thing]:
        counted = (track for track in self._tracks if track.evidence.observation is not None)
        return [track.evidence.as_thing(tuple(track.xyxy.tolist())) for track in counted]

    def resume(self, things: list[Thing], seen: FrameResult) -> None:
        self._tracks = [_Track(Evidence.resumed(self._context, thing, seen), np.array(thing.place)) for thing in things]

    def settle(self) -> None:
        """Publish all that is known."""
        for track in self._tracks:
            track.evidence.review(self._needed, final=True)

    def close(self) -> None:
        """End every track."""
        self._retire(self._tracks)

    def _follow_scene(self, seen: FrameResult, motion: Motion) -> None:
        """Move every track to where its object should be in this frame."""
        assert seen.frame.pixels is not None
        if motion.cut:  # whatever is in the same place is another leaf
            self._retire([track for track in self._tracks if track.evidence.observation is not None])
            self._pan_xy = np.zeros(2)
        if motion.shift_xy is not None:  # or else the scene is taken to move on as it did
            height, width = seen.frame.pixels.shape[:2]
            self._pan_xy = np.multiply(motion.shift_xy, (width, height))
        for track in self._tracks:
            track.xyxy = track.xyxy + np.tile(self._pan_xy + track.drift_xy, 2)
            track.missed += 1

    def _boxes_to_track(self, seen: FrameResult) -> tuple[list[int], np.ndarray]:
        """Return the rows of the diseased and healthy boxes, one for each object, and their corners, (boxes, 4)."""
        assert seen.result is not None and seen.result.boxes is not None
        judge = self._context.judge
        rows = [row for row, box in enumerate(seen.verdict.boxes) if judge.status_of([box["label"]]) != NOTHING]
        found = seen.result.boxes.take(np.array(rows, int))
        kept = np.flatnonzero(once_each(found))
        return [rows[index] for index in kept], found.xyxy[kept].astype(float)

    def _add(self, track: _Track, seen: FrameResult, verdict: Verdict) -> None:
        """A lasting change between diseased and healthy is a new observation, so that neither outvotes the other."""
        track.dissenting.append((seen, verdict))
        if track.evidence.observation is not None and verdict.status != track.evidence.answer.status:
            if len(track.dissenting) < _SIGHTINGS_TO_CHANGE * self._needed:
                return
            track.evidence.review(self._needed, final=True)
            track.evidence = Evidence(self._context)
        for sighting in track.dissenting:
            track.evidence.add(*sighting)
        track.dissenting = []
        track.evidence.review(self._needed)

    def _is_gone(self, track: _Track, seen: FrameResult) -> bool:
        if track.evidence.observation is None:  # a flicker, unless it comes back at once
            return track.missed > self._needed
        if track.missed > _SURELY_LOST_FRAMES:
            return True
        unseen_s = abs(seen.frame.time - track.evidence.last_seen)
        return unseen_s > LOST_S and track.missed >= _LOST_FRAMES_PER_SIGHTING * self._needed

    def _retire(self, gone: list[_Track]) -> None:
        for track in gone:
            track.evidence.review(self._needed, final=True)
        self._tracks = [track for track in self._tracks if track not in gone]


def match(expected: np.ndarray, found: np.ndarray) -> dict[int, int]:
    """Map rows of `found`, (n, 4), to rows of `expected`, (m, 4): the greatest overlaps first, and each row once."""
    owners: dict[int, int] = {}
    taken: set[int] = set()
    for growth, least_iou in _ROUNDS:
        if len(owners) == min(len(expected), len(found)):
            break
        iou = _pairwise_iou(_grown(found, growth), _grown(expected, growth))
        rows, columns = np.nonzero(iou >= least_iou)
        order = np.argsort(-iou[rows, columns], kind="stable")
        for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
            if row not in owners and column not in taken:
                owners[row] = column
                taken.add(column)
    return owners


def _pairwise_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return (n, m) from boxes (n, 4) and (m, 4)."""
    rows = first[:, None]
    columns = second[None]
    intersection = box_areas(shared_box(rows, columns))
    return intersection / np.maximum(box_areas(rows) + box_areas(columns) - intersection, 1e-9)


def _grown(xyxy: np.ndarray, growth: float) -> np.ndarray:
    margin = growth * (xyxy[:, 2:] - xyxy[:, :2])
    return xyxy + np.hstack([-margin, margin])
