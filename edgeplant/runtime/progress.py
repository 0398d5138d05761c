"""Progress with time left, on stderr or in a notebook. It shows only while the `edgeplant` logger is at INFO."""

from __future__ import annotations

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from edgeplant.runtime.notebook import CellBar, in_notebook

T = TypeVar("T")
Clock = Callable[[], float]  # in seconds; a search's stands still during a pause
log = logging.getLogger("edgeplant")
_SECONDS_BETWEEN_LINES = 30.0
_SECONDS_BETWEEN_UPDATES = 0.5  # of a notebook's bar
_showing = threading.Lock()  # held while one job shows its progress; the jobs within it show none


def clock(seconds: float) -> str:
    """Write a duration as 1:02:03 or 2:03."""
    minutes, rest = divmod(max(0, round(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}:{minutes:02}:{rest:02}"
    return f"{minutes}:{rest:02}"


@contextmanager
def progress(title: str, total: float | None, read_clock: Clock = time.monotonic) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the amount just done: a bar on a screen, a line now and then in a log."""
    if not _showing.acquire(blocking=False):
        yield lambda _: None
        return
    try:
        display = _log_lines
        if log.isEnabledFor(logging.INFO):
            if in_notebook():
                display = _cell_bar
            elif sys.stderr.isatty():
                display = _bar
        with display(title, total, read_clock) as advance:
            yield advance
    finally:
        _showing.release()


@contextmanager
def countdown(title: str, seconds: float, read_clock: Clock = time.monotonic) -> Iterator[None]:
    """Show progress by a clock, for work that takes a set time."""
    finished = threading.Event()
    with progress(title, seconds, read_clock) as advance:

        def tick() -> None:
            shown = read_clock()
            while not finished.wait(1):
                now = read_clock()
                advance(now - shown)
                shown = now

        threading.Thread(target=tick, daemon=True).start()
        try:
            yield
        finally:
            finished.set()


@contextmanager
def _bar(title: str, total: float | None, read_clock: Clock) -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, redirect_stdout=False, refresh_per_second=2, get_time=read_clock
    ) as bar:
        task = bar.add_task(escape(title), total=total)
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def _cell_bar(title: str, total: float | None, read_clock: Clock) -> Iterator[Callable[[float], None]]:
    bar = CellBar(title)
    try:
        yield _reporting(bar.show, total, _SECONDS_BETWEEN_UPDATES, read_clock)
    finally:
        bar.clear()


@contextmanager
def _log_lines(title: str, total: float | None, read_clock: Clock) -> Iterator[Callable[[float], None]]:
    yield _reporting(lambda state, _: log.info("%s: %s", title, state), total, _SECONDS_BETWEEN_LINES, read_clock)


def _reporting(
    report: Callable[[str, float | None], None], total: float | None, interval_s: float, read_clock: Clock
) -> Callable[[float], None]:
    """Return a function that takes the amount just done, and now and then reports it in words and as a share."""
    start = last_report = read_clock()
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done, last_report
        done += amount
        now = read_clock()
        if not done or now - last_report <= interval_s:
            return
        last_report = now
        if total and done > 1.01 * total:  # as a search that runs over its budget
            report("taking longer than planned", 1.0)
        elif total:
            left_s = (now - start) * (total / done - 1)
            report(f"{done / total:.0%}, {clock(left_s)} left", done / total)
        else:
            report(f"{done:,.0f}", None)

    return advance


def track(items: Iterable[T], title: str, total: int) -> Iterator[T]:
    """Yield the items, and show how many of `total` are done."""
    with progress(title, total) as advance:
        for item in items:
            yield item
            advance(1)
