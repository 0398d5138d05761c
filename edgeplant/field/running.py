"""`field run`: the loop with its source, position, log and outlets set up, and taken down again."""

from __future__ import annotations

import contextlib
import errno
import json
import logging
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from edgeplant.field import log as logs
from edgeplant.field.frames import Frame
from edgeplant.field.judging import Judge
from edgeplant.field.loop import Listener, Loop
from edgeplant.field.outlets import Lines, Mqtt
from edgeplant.field.positions import open_locator
from edgeplant.field.server import LivePage
from edgeplant.field.settings import Settings
from edgeplant.field.snapshots import Snapshots
from edgeplant.field.sources import Source, open_source
from edgeplant.field.sources.feed import Feed
from edgeplant.field.state import State
from edgeplant.runtime.agent.lock import holding
from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.engines import Options
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.manifest import MANIFEST
from edgeplant.runtime.outputs import check_out
from edgeplant.runtime.progress import clock

log = logging.getLogger("edgeplant")
_LOCK, _TELL_S = ".lock", 30.0
_QUICK_NS = 1_000_000


def run(
    bundle: str | Path | Bundle,
    source: str | int | Path | Iterable[np.ndarray | Frame],
    out: str | Path | None = None,
    callback: Listener | None = None,
    stop: threading.Event | None = None,
    lines: TextIO | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Diagnose frames until they end, `duration` is over or `stop` is set, and return the counts.

    `source` is what --source takes, or any iterable of BGR arrays or Frames. `callback` gets each Observation and
    Outage, in this thread; `lines` gets them as JSON. Without `out` nothing is stored. The rest is `Settings`.
    """
    chosen, stop = Settings(**settings), stop or threading.Event()
    camera = open_source(source, chosen)
    if not isinstance(bundle, Bundle):
        bundle = _opened(Path(bundle), chosen)
    else:
        chosen.refuse(("threads", "provider"), "a bundle that is already loaded")
    judge, state = judge_for(bundle.classes, bundle.model.postprocess, chosen), State(camera.name)
    if not judge.healthy and bundle.manifest.task != "segment" and len(judge.diseases) > 1:
        named = ", ".join(sorted(judge.diseases))
        log.warning("Every class counts as a disease: %s. Name any that is not with --healthy.", named)
    with ExitStack() as stack:
        loop = Loop(bundle, judge, chosen, time.time_ns() // 10**6, state, listeners=[callback] if callback else [])
        if chosen.gps:
            loop.locate = stack.enter_context(closing(open_locator(chosen, camera, state)))
        if chosen.serve is not None:
            page = stack.enter_context(closing(LivePage(chosen.serve, chosen.token, state)))
            log.info("The live page is at %s", page.url)
        outlets = stack.enter_context(ExitStack())
        if chosen.mqtt:
            loop.listeners.append(outlets.enter_context(closing(Mqtt(chosen.mqtt, state))))
        if lines is not None:
            loop.listeners.append(outlets.enter_context(closing(Lines(lines, state, not camera.live, stop))))
        seen = _store(loop, camera, Path(out), stack) if out is not None else {}
        stack.callback(outlets.close)  # before the log, which then has what they lost
        stack.enter_context(_telling(state, camera))
        loop.run(stack.enter_context(closing(Feed(camera, seen))), stop)
    if state.fault and not state.frames:
        remedy = "Check --source and the camera."
        if sys.platform == "linux" and (camera.name.isdecimal() or camera.name.startswith("/dev/")):
            present = ", ".join(map(str, sorted(Path("/dev").glob("video*")))) or "no /dev/video*"
            remedy = f"This machine has {present}. To open one, you must be in the group video."
        raise EdgeplantError(f"No frame came from {camera.name}: {state.fault}. {remedy}")
    return state.to_dict()


def run_until_signalled(**arguments: Any) -> dict[str, Any]:
    """`run` as a program: lines go to stdout, and SIGTERM or Ctrl-C stops it cleanly."""
    stop = threading.Event()

    def on_signal(*_: object) -> None:
        threading.Thread(target=stop.set).start()  # here it could wait for a lock that the interrupted code holds

    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        summary = run(**arguments, stop=stop, lines=sys.stdout)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    log.info("%s", _describe(summary))
    for what, count in summary["lost"].items():
        log.warning("%s: %s.", what.capitalize(), f"{count:,}")
    return summary


def _opened(folder: Path, settings: Settings) -> Bundle:
    """A model that is quicker than decoding gets one thread. More would only spin, on cores that the decoder needs."""
    model = Bundle(folder, settings.threads, options := Options(provider=settings.provider, remember=True))
    if settings.threads or model.threads == 1 or any(each.details["provider"][:3] != "CPU" for each in model.engines):
        return model
    blank = np.zeros((*model.manifest.photo_size_wh[::-1], 3), np.uint8)

    def engine_ns() -> int:
        model.predict_frame(blank)
        return model.last_engine_ns[1]

    return Bundle(folder, 1, options) if min(engine_ns() for _ in range(3)) < _QUICK_NS else model


def judge_for(classes: tuple[str, ...], post: Postprocess, settings: Settings) -> Judge:
    least = post.unsure_below if settings.min_confidence is None else settings.min_confidence
    # Of two classes the likelier always has half.
    return Judge(classes, settings.healthy, least if least is not None else 0.6 if post.kind == "softmax" else 0.5)


def _store(loop: Loop, camera: Source, out: Path, stack: ExitStack) -> Mapping[str, int]:
    """Give the loop its log and snapshots, and return what this bundle has seen before of each file."""
    model, state = loop.model, loop.state
    folder, digest = check_out(out, [model.folder, *camera.inputs], logs.LOG), sha256_of(model.folder / MANIFEST)
    seen: Mapping[str, int] = {}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / logs.LOG).exists():  # first, since it marks the folder as ours
            (folder / logs.LOG).touch()
        stack.enter_context(holding(folder / _LOCK, lambda _: None, wait_s=0))
        with logs.reading(folder) as connection:
            seen = logs.seen_files(connection, digest)
            loop.session = max(
                loop.session, 1 + (connection.execute("SELECT max(id) FROM sessions").fetchone()[0] or 0)
            )
    except DeviceError as error:
        raise EdgeplantError(f"Another loop is writing to {folder}. Stop it, or choose another --out.") from error
    except OSError as error:
        if error.errno not in (0, errno.ENOSPC, errno.EDQUOT):  # 0 is SQLite's own
            raise
        state.trouble("log", f"The log cannot be opened ({error.strerror}). Inference goes on; free some space.")
    told = {"min_confidence": loop.judge.min_confidence, "healthy": sorted(loop.judge.healthy), "video": camera.stamp}
    told |= {"max_fps": loop.settings.max_fps, "live": camera.live, "follows_boxes": loop.follows_boxes}
    about = camera.name, digest, model.manifest.task, json.dumps(model.classes), json.dumps(told)
    loop.writer = stack.enter_context(closing(logs.LogWriter(folder, loop.session, about, state)))
    snapshots = Snapshots(folder, 1e6 * loop.settings.max_disk_mb, state, waits=not camera.live)
    loop.snapshots = stack.enter_context(closing(snapshots))
    return seen


@contextlib.contextmanager
def _telling(state: State, camera: Source) -> Iterator[None]:
    """A line of progress now and then, from a thread of its own."""
    over = threading.Event()

    def tell() -> None:
        while not over.wait(_TELL_S):
            now = state.to_dict()
            left = f" {clock((camera.total - now['frames']) / now['fps'])} left." if camera.total and now["fps"] else ""
            log.info("%s%s", _describe(now), left)

    threading.Thread(target=tell, name="field progress", daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _describe(summary: dict[str, Any]) -> str:
    counts = summary["observations"] | {"outages": summary["outages"]}
    listed = ", ".join(f"{status} {count:,}" for status, count in counts.items() if count)
    return f"{summary['frames']:,} frames in {clock(summary['seconds'])}; {listed or 'no observation'}."
