"""Aggregation of answers that are about the whole frame: a stretch of frames of one view is one observation."""

from __future__ import annotations

from edgeplant.field.evidence import Evidence, SessionContext
from edgeplant.field.frames import Position
from edgeplant.field.history import Thing
from edgeplant.field.judging import FrameResult
from edgeplant.field.motion import Motion
from edgeplant.field.records import FINDING

MOVED_ON_M = 10.0  # more than a receiver wanders at rest
MOVED_ON_FRAMES = 2.0  # in frame widths or heights: a leaf as large as the frame is in view for this far
# In multiples of the sightings that an observation needs:
_DISSENT_TO_CHANGE = 2
_MOST_PENDING = 8


class Episodes:
    """An episode ends when another answer prevails, the view is cut, or the camera has moved on."""

    def __init__(self, context: SessionContext) -> None:
        self._context = context
        self._needed = 1
        self._restart()

    def _restart(self) -> None:
        self._evidence = Evidence(self._context)
        self._pending: list[FrameResult] = []  # the frames since the first that disagreed
        self._dissent = 0
        self._travel_x = 0.0
        self._travel_y = 0.0
        self._origin: Position | None = None

    def update(self, seen: FrameResult, motion: Motion, needed: int) -> None:
        """Take in the next frame. An observation takes `needed` sightings."""
        self._needed = needed
        if motion.shift_xy is not None:
            self._travel_x += motion.shift_xy[0]
            self._travel_y += motion.shift_xy[1]
        # An episode that is still too short goes on, or a camera that outruns the model would see nothing at all.
        if self._evidence.observation is not None and (motion.cut or self._has_moved_on(seen.position)):
            self.close()
        if self._origin is None:
            self._origin = seen.position
        if self._evidence.observation is None:
            self._evidence.add(seen, seen.verdict)
        else:
            self._weigh(seen)
        self._evidence.review(needed)

    def things(self) -> list[Thing]:
        if self._evidence.observation is None:
            return []
        return [self._evidence.as_thing((self._travel_x, self._travel_y))]

    def resume(self, things: list[Thing], seen: FrameResult) -> None:
        for thing in things:
            self._evidence = Evidence.resumed(self._context, thing, seen)
            self._travel_x, self._travel_y = thing.place
            self._origin = thing.observation.position

    def close(self) -> None:
        """End the episode."""
        self.settle()
        self._restart()

    def settle(self) -> None:
        """Publish all that is known. Pending frames become an episode of their own if enough of them agree."""
        latest = self._pending[-self._needed :]
        answers = {seen.verdict.answer for seen in latest}
        if len(latest) == self._needed and len(answers) == 1 and self._evidence.answer not in answers:
            self._start_from_pending()
        else:
            self._absorb_pending()
        self._evidence.review(self._needed, final=True)

    def _has_moved_on(self, position: Position | None) -> bool:
        if self._origin is not None and position is not None and self._origin.metres_to(position) > MOVED_ON_M:
            return True
        return max(abs(self._travel_x), abs(self._travel_y)) >= MOVED_ON_FRAMES

    def _weigh(self, seen: FrameResult) -> None:
        """Detect a change of answer, by a cumulative sum of the frames that disagree, less those that agree."""
        self._pending.append(seen)
        if seen.verdict.answer == self._evidence.answer:
            self._dissent = max(0, self._dissent - 1)
        else:
            self._dissent += 1
        if self._dissent >= _DISSENT_TO_CHANGE * self._needed or self._sure_disease_has_appeared():
            self._start_from_pending()
        elif self._dissent == 0 or len(self._pending) >= _MOST_PENDING * self._needed:
            self._absorb_pending()

    def _sure_disease_has_appeared(self) -> bool:
        """Whether an episode with no disease ends in enough sure findings. Those prevail sooner than other changes."""
        if self._evidence.answer.status == FINDING:
            return False
        latest = [seen.verdict for seen in self._pending[-self._needed :]]
        statuses = [self._context.judge.status_at(verdict.status, verdict.confidence) for verdict in latest]
        return statuses.count(FINDING) == self._needed

    def _absorb_pending(self) -> None:
        for seen in self._pending:
            self._evidence.add(seen, seen.verdict)
        self._pending = []
        self._dissent = 0

    def _start_from_pending(self) -> None:
        """End the episode without the pending frames, and start the next with them."""
        pending = self._pending
        self._evidence.review(self._needed, final=True)
        self._restart()
        for seen in pending:
            self._evidence.add(seen, seen.verdict)
