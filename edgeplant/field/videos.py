"""A video file through the field loop, a result for each frame, as `predict` gives them."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeplant.field.frames import Fault
from edgeplant.field.history import Seen
from edgeplant.field.judging import judge_for
from edgeplant.field.loop import Loop
from edgeplant.field.recording import Recorder, Step, describe_counts
from edgeplant.field.settings import Settings
from edgeplant.field.sources import open_source
from edgeplant.field.state import State
from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.runtime.inputs import Original, VideoFrame
from edgeplant.runtime.products import Product
from edgeplant.runtime.progress import progress
from edgeplant.runtime.results import Boxes, Result

log = logging.getLogger("edgeplant")


def predict_video(
    bundle: Bundle, path: Path, annotated: Path | None, check_quality: bool = True
) -> Iterator[Result | PhotoError]:
    """Yield each frame's result, draw it into the video `annotated`, and at the end log what was counted.

    A file that cannot be opened gives one error, as a photo does.
    """
    settings = Settings(start=0.0, check_quality=check_quality)
    try:
        source = open_source(path.absolute(), settings)
    except EdgeplantError:
        yield PhotoError(path, "it is damaged, or no video" if path.exists() else "No such file or directory")
        return
    state = State(source.name)
    judge = judge_for(bundle.classes, bundle.manifest.produces, bundle.model.postprocess, settings)
    loop = Loop(bundle, judge, settings, session=0, state=state)
    with ExitStack() as stack:
        if annotated is not None:
            loop.frame_listeners.append(stack.enter_context(closing(Recorder(annotated, source, state))))
        advance = stack.enter_context(progress(f"Predicting {path.name}", source.total))
        for frame in source.frames(threading.Event(), Seen()):
            if isinstance(frame, Fault):
                loop.note_fault(frame)
                continue
            yield _result_of(loop.process(frame), bundle, str(path))
            advance(1)
        loop.finish()
    log.info("Counted in %s, each once: %s.", path, describe_counts(state.counts()))


def _result_of(step: Step, bundle: Bundle, name: str) -> Result:
    seen = step.seen
    frame = VideoFrame(seen.number, round(seen.frame.time, 3), step.tracks)
    if seen.result is None:
        original = Original.of_frame(frame, flaw=seen.verdict.reason)
        boxes = None
        if Product.BOXES in bundle.manifest.produces:
            boxes = Boxes(np.empty((0, 4)), np.empty(0), np.empty(0, int))
        return Result(bundle.classes, np.zeros(len(bundle.classes)), (), name, boxes, original=original)
    return replace(seen.result, image=name, original=Original.of_frame(frame, flaw=None))
