"""`field run`: the loop with its source, position, log and outlets set up, and taken down again."""

from __future__ import annotations

import contextlib
import errno
import json
import logging
import signal
import sqlite3
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, TextIO

import cv2
import numpy as np

from edgeplant.field import history
from edgeplant.field import log as logs
from edgeplant.field.frames import Frame
from edgeplant.field.history import Seen
from edgeplant.field.invitation import qr_code
from edgeplant.field.judging import judge_for
from edgeplant.field.loop import Listener, Loop
from edgeplant.field.outbox import Outbox
from edgeplant.field.outlets import JsonLines, MqttPublisher
from edgeplant.field.positions import open_locator
from edgeplant.field.positions.gpx import Track
from edgeplant.field.recording import Recorder, check_video
from edgeplant.field.ros.publishers import RosPublishers
from edgeplant.field.server import LivePage
from edgeplant.field.settings import Settings
from edgeplant.field.snapshots import Snapshots
from edgeplant.field.sources import Source, open_source
from edgeplant.field.sources.feed import Feed
from edgeplant.field.state import FAILED, FINISHED, State
from edgeplant.field.writer import NOT_LOGGED, LogWriter, Session
from edgeplant.runtime.agent.lock import file_lock
from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.engines import Options
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.manifest import MANIFEST
from edgeplant.runtime.outputs import check_out
from edgeplant.runtime.products import Product
from edgeplant.runtime.progress import clock

log = logging.getLogger("edgeplant")
_LOCK = ".lock"
_PROGRESS_INTERVAL_S = 30.0
_QUICK_NS = 1_000_000  # an engine that takes less is quicker than decoding a frame


def run(
    bundle: str | Path | Bundle,
    source: str | int | Path | Iterable[np.ndarray | Frame],
    out: str | Path | None = None,
    callback: Listener | None = None,
    stop: threading.Event | None = None,
    lines: TextIO | None = None,
    video: str | Path | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Diagnose frames until they end, `duration` is over or `stop` is set, and return the counts.

    `source` is what --source takes, or any iterable of BGR arrays or Frames. `callback` gets each Observation and
    Outage, in this thread; `lines` gets them as JSON. Without `out` no log is stored. `video` is a new .mp4 or .webm
    for the annotated frames. The rest is `Settings`.
    """
    chosen = Settings(**settings)
    if stop is None:
        stop = threading.Event()
    camera = open_source(source, chosen)
    if isinstance(bundle, Bundle):
        chosen.refuse(("threads", "provider"), "a bundle that is already loaded")
    else:
        bundle = _load_bundle(Path(bundle), chosen)
    if video is not None:
        video = check_video(Path(video), [bundle.folder, *camera.inputs])
    judge = judge_for(bundle.classes, bundle.manifest.produces, bundle.model.postprocess, chosen)
    is_segmenter = bundle.manifest.produces == {Product.CLASS_MAP}  # whose healthy leaves are those with no lesion
    if not judge.healthy and not is_segmenter and len(judge.diseases) > 1:
        named = ", ".join(sorted(judge.diseases))
        log.warning("Every class counts as a disease: %s. Name any that is not with --healthy.", named)
    state = State(camera.name)
    loop = Loop(
        bundle, judge, chosen, session=time.time_ns() // 10**6, state=state, live=camera.live, recorded=camera.recorded
    )
    if callback:
        loop.listeners.append(callback)
    with ExitStack() as stack:
        if locator := open_locator(chosen, camera, state):
            loop.locate = stack.enter_context(closing(locator))
        if chosen.serve is not None:
            _invite_to(stack.enter_context(closing(LivePage(chosen.serve, chosen.token, state))))
        stack.callback(
            lambda: setattr(state, "ended", time.monotonic())
        )  # once all is written, and for the page to say
        outlets = stack.enter_context(ExitStack())
        publisher = outlets.enter_context(closing(MqttPublisher(chosen.mqtt, state))) if chosen.mqtt else None
        if lines is not None:
            printer = JsonLines(lines, state, waits=not camera.live, stop=stop)
            loop.outlets.append(outlets.enter_context(closing(printer)))
        if chosen.ros:
            topics = outlets.enter_context(closing(RosPublishers(state)))
            loop.outlets.append(topics)
            loop.frame_listeners.append(topics.show)
        seen = Seen()
        if out is not None:
            seen = _attach_log(loop, camera, Path(out), None if publisher is None else Outbox(publisher), stack)
        elif publisher is not None:
            loop.outlets.append(publisher)
        # In the end the log gives the outlets what is left, they close, and it records what they lost.
        stack.callback(outlets.close)
        if loop.writer:
            stack.callback(loop.writer.drain, stop)
        if video is not None:
            loop.frame_listeners.append(stack.enter_context(closing(Recorder(video, camera, state))))
        stack.enter_context(_logging_progress(state, camera))
        loop.run(stack.enter_context(closing(Feed(camera, seen))), stop)
        is_camera = camera.live and not chosen.live
        if state.frames == 0 and (state.fault or (is_camera and state.outcome == FINISHED)):
            state.outcome = FAILED
            why = state.fault or "it gave none in time"
            raise EdgeplantError(f"No frame came from {camera.name}: {why}. {_camera_advice(camera)}")
    return state.to_dict()


def run_until_signalled(**arguments: Any) -> dict[str, Any]:
    """Call `run` as a program does: lines go to stdout, and SIGTERM or Ctrl-C stops it cleanly.

    Raises EdgeplantError in the end if the log lacks anything.
    """
    stop = threading.Event()

    def on_signal(*_: object) -> None:
        threading.Thread(target=stop.set).start()  # here it could wait for a lock that the interrupted code holds

    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGINT):
            previous_handlers[number] = signal.signal(number, on_signal)
    try:
        summary = run(**arguments, stop=stop, lines=sys.stdout)
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
    log.info("%s", _describe(summary))
    for what, count in summary["lost"].items():
        log.warning("%s: %s.", what.capitalize(), f"{count:,}")
    if summary["unsent"]:
        log.warning("%s messages wait in the log for the broker. The next run sends them.", f"{summary['unsent']:,}")
    if any(what.endswith(NOT_LOGGED) for what in summary["lost"]):
        raise EdgeplantError(
            f"The log in {arguments['out']} is incomplete, since it could not be written. Free some space. "
            "Photos and videos then go on from where the log ends, if you run the same command again."
        )
    return summary


def _invite_to(page: LivePage) -> None:
    """The token goes only to a terminal, and never into a service's journal."""
    if page.url_with_token is None:
        log.info("The live page is at %s", page.url)
        return
    log.info("The live page is at %s?token=TOKEN", page.url)
    if sys.stderr.isatty():
        with contextlib.suppress(UnicodeEncodeError, cv2.error):  # the terminal has no blocks, or the token is too long
            print(qr_code(page.url_with_token), file=sys.stderr, flush=True)


def _load_bundle(folder: Path, settings: Settings) -> Bundle:
    """A model that is quicker than decoding gets one thread. More would only spin, on cores that the decoder needs."""
    options = Options(provider=settings.provider, remember=True)
    model = Bundle(folder, settings.threads, options)
    on_cpu = all(engine.details["provider"].startswith("CPU") for engine in model.engines)
    if settings.threads or model.threads == 1 or not on_cpu:
        return model
    width, height = model.manifest.photo_size_wh
    blank = np.zeros((height, width, 3), np.uint8)

    def engine_ns() -> int:
        model.predict_frame(blank)
        return model.last_engine_ns[1]

    if min(engine_ns() for _ in range(3)) < _QUICK_NS:
        return Bundle(folder, 1, options)
    return model


def _camera_advice(camera: Source) -> str:
    is_local_device = camera.name.isdecimal() or camera.name.startswith("/dev/")
    if sys.platform != "linux" or not is_local_device:
        return "Check --source and the camera."
    devices = sorted(Path("/dev").glob("video*"))
    present = ", ".join(map(str, devices)) if devices else "no /dev/video*"
    return f"This machine has {present}. To open one, you must be in the group video."


def _attach_log(loop: Loop, camera: Source, out: Path, outbox: Outbox | None, stack: ExitStack) -> Seen:
    """Give the loop its log and snapshots, and return what this bundle has seen of the files before."""
    model = loop.model
    state = loop.state
    folder = check_out(out, [model.folder, *camera.inputs], logs.LOG)
    digest = sha256_of(model.folder / MANIFEST)
    seen = Seen(start=time.time() if camera.undated else loop.settings.start)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / logs.LOG).exists():  # first, since it marks the folder as ours
            (folder / logs.LOG).touch()
        stack.enter_context(file_lock(folder / _LOCK, lambda _: None, wait_s=0))
        with logs.reading(folder) as connection:
            seen = _go_on_from(connection, loop, camera, digest, seen.start)
    except DeviceError as error:
        raise EdgeplantError(f"Another loop is writing to {folder}. Stop it, or choose another --out.") from error
    except OSError as error:
        if error.errno not in (0, errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # 0 is SQLite's own
            raise
        state.set_trouble("log", f"The log cannot be opened ({error.strerror}). Inference goes on; free some space.")
    session = Session(
        id=loop.session,
        source=camera.name,
        bundle=digest,
        task=model.manifest.task,
        classes=model.classes,
        settings=_session_settings(loop, camera, seen.start),
        view_key=_view_key(camera, digest, seen.start),
    )
    loop.writer = stack.enter_context(closing(LogWriter(folder, session, state, loop.outlets, outbox)))
    snapshots = Snapshots(folder, 1e6 * loop.settings.max_disk_mb, state, waits=not camera.live)
    loop.snapshots = stack.enter_context(closing(snapshots))
    return seen


def _go_on_from(connection: sqlite3.Connection, loop: Loop, camera: Source, bundle: str, start: float | None) -> Seen:
    """Give the loop what earlier runs left for it: their counts, their date and their last view."""
    last_session = connection.execute("SELECT coalesce(max(id), 0) FROM sessions").fetchone()[0]
    loop.session = max(loop.session, last_session + 1)
    loop.state.start_from(*history.earlier_counts(connection, bundle))
    history.inherit_date(connection, loop.state.clock)
    if camera.undated and (earlier := history.earlier_start(connection, camera.stamp)) is not None:
        start = earlier
    if view := history.last_view(connection, _view_key(camera, bundle, start), camera.live, loop.state.clock):
        loop.resume(view)
    return Seen(history.frames_seen(connection, bundle), start)


def _view_key(camera: Source, bundle: str, start: float | None) -> str | None:
    """Name what a later run must share with this one, to go on with its view. Photos have none."""
    if not camera.live and camera.stamp is None:
        return None
    return json.dumps([camera.name if camera.live else camera.stamp, bundle, start])


def _session_settings(loop: Loop, camera: Source, start: float | None) -> dict[str, Any]:
    return {
        "min_confidence": loop.judge.min_confidence,
        "healthy": sorted(loop.judge.healthy),
        "video": camera.stamp,
        "video_by_path": camera.path_stamp,
        "path": str(camera.inputs[0].absolute()) if camera.inputs else None,
        "start": start,
        "undated": camera.undated,
        "finished": False if camera.recorded else None,
        "max_fps": loop.settings.max_fps,
        "live": camera.live,
        "follows_boxes": loop.follows_boxes,
        "severity_over": loop.severity_over,
        "track": loop.locate.span if isinstance(loop.locate, Track) and loop.locate.is_gpx else None,
    }


@contextlib.contextmanager
def _logging_progress(state: State, camera: Source) -> Iterator[None]:
    """Log a line of progress now and then, from a thread of its own."""
    done = threading.Event()

    def report() -> None:
        while not done.wait(_PROGRESS_INTERVAL_S):
            summary = state.to_dict()
            line = _describe(summary)
            if camera.total and summary["fps"]:
                left_s = (camera.total - summary["frames"]) / summary["fps"]
                line += f" {clock(left_s)} left."
            log.info("%s", line)

    threading.Thread(target=report, name="field progress", daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _describe(summary: dict[str, Any]) -> str:
    counts = summary["observations"] | {"outages": summary["outages"]}
    parts = [f"{status} {count:,}" for status, count in counts.items() if count]
    listed = ", ".join(parts) if parts else "no observation"
    return f"{summary['frames']:,} frames in {clock(summary['seconds'])}; {listed}."
