"""The one page that works for a link, and the job that it has.

The first browser to call owns the seat for good, and one of its pages holds it at a time. An attempt at a job counts
only if that page stays visible and in touch from its start to its answer. Otherwise the job is given out again.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgeplant.devices.browser.messages import Fields
from edgeplant.devices.browser.visitors import Call, Visitor
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.runtime.progress import clock

HOLD_S = 1.0  # a call is kept waiting this long for news
SILENCE_S = 6.0  # after which a page counts as gone
MOST_CRASHES = 3  # in one job, or a model that is too large for the phone would be tried for ever
HIDDEN = "its page is hidden or closed, or its screen is locked"
SILENT = "its page is closed, asleep or out of reach"
UNOPENED = "no browser has opened its page"
_LOOK_S = 0.2  # between the host's looks at the clock


@dataclass(frozen=True)
class Job:
    """What a page is asked to do."""

    request: Mapping[str, Any]
    files: Mapping[str, Path | bytes]  # that the page may fetch meanwhile, by the names in the request
    patience_s: float  # for a page that is in touch, but does not get on


@dataclass
class _Attempt:
    number: int
    job: Job
    page: str
    began: float = field(default_factory=time.monotonic)
    moved: float = field(default_factory=time.monotonic)  # when it last got on
    steps: int = 0
    done: float = 0.0
    answer: Fields | None = None
    void: str | None = None  # why it does not count


@dataclass(frozen=True)
class _Pauses:
    past_s: float = 0.0
    since: float | None = None  # the start of the one that lasts


class Seat:
    """The server's threads `call` and `answer`; the link's one thread does the rest."""

    def __init__(
        self, name: str, wait_s: float, on_pause: Callable[[str], None], on_return: Callable[[], None]
    ) -> None:
        """`on_pause` is given the reason whenever the host has to wait, which it does for `wait_s` in one job."""
        self.owner: Visitor | None = None
        self._name = name
        self._wait_s = wait_s
        self._on_pause = on_pause
        self._on_return = on_return
        self._changed = threading.Condition()
        self._latest: Call | None = None  # of the page that holds the seat
        self._heard = 0.0
        self._attempt: _Attempt | None = None
        self._attempts = 0
        self._pauses = _Pauses()
        self._given_up = False
        self._ended = False
        self._told_the_end = False

    @property
    def paused_s(self) -> float:
        """The time spent so far in waiting for the page, and on attempts that did not count.

        It takes no lock: a progress bar reads it while holding the terminal, to which `on_pause` prints under ours.
        """
        pauses = self._pauses
        return pauses.past_s + (0.0 if pauses.since is None else time.monotonic() - pauses.since)

    def wait_for_owner(self) -> Visitor:
        with self._changed:
            if self.owner is None:
                self._wait_for_page(self._wait_s)
            assert self.owner is not None
            return self.owner

    def ask(self, job: Job, on_progress: Callable[[float], None] = lambda _: None) -> tuple[Fields, float]:
        """Return the page's answer, and the seconds that it took by the host's clock."""
        most_paused_s = self.paused_s + self._wait_s
        crashes = 0
        with self._changed:
            while crashes < MOST_CRASHES:
                page = self._wait_for_page(most_paused_s - self.paused_s)
                attempt = self._try(job, page, on_progress)
                seconds = time.monotonic() - attempt.began
                if attempt.answer is not None:
                    return attempt.answer, seconds
                self._pauses = _Pauses(self.paused_s + seconds)
                if self.paused_s > most_paused_s:
                    raise self._waited_too_long(str(attempt.void))
                if self._absence() is None:
                    self._on_pause(str(attempt.void))
                    self._on_return()
                # A page that was closed by hand says so, and one that lost the network comes back itself.
                next_page = self._wait_for_page(most_paused_s - self.paused_s)
                if attempt.void == SILENT and attempt.steps and next_page != page:
                    crashes += 1
        raise EdgeplantError(f"The page died {crashes} times while it ran this model, which may be too large for it.")

    def end(self) -> None:
        """Tell the page that the command is over, if it is there to hear."""
        with self._changed:
            self._ended = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._told_the_end or self._absence() is not None, 2 * HOLD_S)

    def call(self, call: Call) -> dict[str, Any]:
        """Note a page's call, and reply once there is news. The reply's `seat` says what the page is to do."""
        with self._changed:
            if self.owner is not None and not self.owner.is_same(call.visitor):
                return {"seat": "refused"}
            if not self._hear(call):
                self._changed.wait_for(lambda: self._ended, HOLD_S)
                return {"seat": "ended" if self._ended else "taken"}
            self._changed.wait_for(lambda: self._ended or self._job_for(call.page) not in (0, call.job), HOLD_S)
            if self._ended:
                return {"seat": "ended"}
            number = self._job_for(call.page)
            if number and self._attempt:
                return {"seat": "yours", "job": {**self._attempt.job.request, "number": number}}
            return {"seat": "yours", "job": None}

    def note_told_the_end(self) -> None:
        with self._changed:
            self._told_the_end = True
            self._changed.notify_all()

    def expects(self, page: str, number: int) -> bool:
        """Whether this page is at work on this attempt."""
        with self._changed:
            return number != 0 and self._job_for(page) == number

    def answer(self, page: str, number: int, answer: Fields) -> None:
        """Take a page's answer, or its word that the attempt was `interrupted`. One that comes too late is dropped."""
        with self._changed:
            self._void_if_absent()
            if self._attempt and self.expects(page, number):
                if answer.has("interrupted"):
                    self._attempt.void = answer.text("interrupted")
                else:
                    self._attempt.answer = answer
                self._changed.notify_all()

    def file(self, name: str) -> Path | bytes | None:
        with self._changed:
            return self._attempt.job.files.get(name) if self._attempt else None

    def _hear(self, call: Call) -> bool:
        """Note a call if its page holds the seat, or can have it. Returns whether it does."""
        self._void_if_absent()
        latest = self._latest
        if latest is None or latest.page != call.page:
            if not call.visible or self._absence() is None:
                return False
        elif call.number < latest.number:
            return True
        self.owner = self.owner or call.visitor
        self._latest = call
        self._heard = time.monotonic()
        self._void_if_absent()
        attempt = self._attempt
        if attempt and call.job == attempt.number and call.steps > attempt.steps:
            attempt.steps = call.steps
            attempt.done = call.done
            attempt.moved = self._heard
        self._changed.notify_all()
        return True

    def _job_for(self, page: str) -> int:
        attempt = self._attempt
        if attempt and attempt.page == page and attempt.void is None and attempt.answer is None:
            return attempt.number
        return 0

    def _absence(self) -> str | None:
        """Why the page cannot work now, or None if it can."""
        if self._latest is None:
            return UNOPENED
        if not self._latest.visible:
            return HIDDEN
        return SILENT if time.monotonic() - self._heard > SILENCE_S else None

    def _void_if_absent(self) -> None:
        if self._attempt and self._job_for(self._attempt.page):
            self._attempt.void = self._absence()

    def _try(self, job: Job, page: str, on_progress: Callable[[float], None]) -> _Attempt:
        self._attempts += 1
        attempt = self._attempt = _Attempt(self._attempts, job, page)
        self._changed.notify_all()
        try:
            while self._job_for(page):
                if self._heard - attempt.moved > job.patience_s:
                    raise EdgeplantError(
                        f"The browser did not get on for {clock(job.patience_s)}. If the model or the network is that "
                        "slow, raise the device's timeout."
                    )
                self._changed.wait(_LOOK_S)
                self._void_if_absent()
                on_progress(attempt.done)
            return attempt
        finally:
            self._attempt = None

    def _wait_for_page(self, most_s: float) -> str:
        """Return the page that holds the seat, once it is able to work."""
        if reason := self._absence():
            if self._given_up:  # or each step of a search's ending would wait again, and need a Ctrl-C of its own
                raise KeyboardInterrupt
            self._pause(reason, most_s)
        assert self._latest is not None
        self._given_up = False
        return self._latest.page

    def _pause(self, reason: str, most_s: float) -> None:
        began = time.monotonic()
        self._pauses = _Pauses(self.paused_s, since=began)
        try:
            self._on_pause(reason)
            while self._absence():
                if time.monotonic() - began > most_s:
                    raise self._waited_too_long(reason)
                self._changed.wait(_LOOK_S)
        except KeyboardInterrupt:
            self._given_up = True
            raise
        finally:
            self._pauses = _Pauses(self.paused_s)
        self._on_return()

    def _waited_too_long(self, reason: str) -> DeviceError:
        return DeviceError(
            f"{self._name} was waited for in vain for {clock(self._wait_s)}: {reason}. "
            "The device's wait_timeout sets how long."
        )
