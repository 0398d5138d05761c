"""The agent's loop: each line on stdin is a JSON request that names a method of `Agent`."""

from __future__ import annotations

import base64
import contextlib
import json
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from edgeplant.runtime.agent import releases, survey, timing
from edgeplant.runtime.agent.cache import Cache, Source
from edgeplant.runtime.agent.lock import alone
from edgeplant.runtime.agent.timing import Plan
from edgeplant.runtime.child import Message, error_answer, take_stdout
from edgeplant.runtime.errors import DeviceError, EdgeplantError, require


class Agent:
    def __init__(self, say: Callable[[Message], None]) -> None:
        self._tell: timing.Tell = lambda news: say({"news": news})
        self._cache, self._scoring = Cache(), ExitStack()

    def survey(self) -> Message:
        return survey.survey(self._tell)

    def missing(self, sizes: dict[str, int], cap_bytes: int) -> Message:
        return {"digests": self._cache.make_room(sizes, cap_bytes)}

    def put(self, digest: str, data: str, last: bool) -> Message:
        self._cache.put(digest, base64.b64decode(data), last)
        return {}

    def measure(self, sources: list[Source], plan: Message) -> Message:
        with ExitStack() as stack:
            folders = [stack.enter_context(self._cache.bundle(source)) for source in sources]
            return {"summaries": timing.measure(folders, Plan(**plan), self._tell)}

    def build_ahead(self, source: Source, plan: Message) -> Message:
        """Answer at once, and build meanwhile. A failure shows when the bundle is measured."""
        folder = (stack := ExitStack()).enter_context(self._cache.bundle(source))

        def build() -> None:
            with stack, contextlib.suppress(EdgeplantError), alone(lambda _: None, Plan(**plan).wait_s):
                timing.build(folder, Plan(**plan), lambda _: None)

        threading.Thread(target=build, daemon=True).start()
        return {}

    def open(self, source: Source, plan: Message) -> Message:
        """Load a bundle for `answer`, in place of the one before."""
        self._scoring.close()
        folder, self._plan = self._scoring.enter_context(self._cache.bundle(source)), Plan(**plan)
        with alone(self._tell, self._plan.wait_s):
            self._runner = self._scoring.enter_context(closing(timing.start_runner(folder, self._plan, self._tell)))
        return {}

    def answer(self, photo: str, photo_wh: list[int] | None = None) -> Message:
        with alone(self._tell, self._plan.wait_s):  # or it would spoil another's timing
            request = {"method": "answer", "photo": photo, "photo_wh": photo_wh}
            return self._runner.ask(request, self._plan.patience_s, self._tell)

    def deploy(self, source: Source, home: str, plan: Message, extra: Message | None = None) -> Message:
        """`extra` names a `module` that installs more: it may `check` its `settings` first, and `write` them after."""
        place, more = Path(home).expanduser().absolute(), require(extra["module"]) if extra else None
        with self._cache.bundle(source) as folder, alone(self._tell, Plan(**plan).wait_s):
            settings = more.check(folder, place, extra["settings"]) if more and extra else None
            done = releases.install(folder, place, Plan(**plan), self._tell)
        return done | (more.write(place, settings) if more else {})

    def roll_back(self, home: str, plan: Message) -> Message:
        with alone(self._tell, Plan(**plan).wait_s):
            return releases.roll_back(Path(home).expanduser().absolute(), Plan(**plan), self._tell)

    def close(self) -> None:
        self._scoring.close()
        self._cache.close()


def _answer(agent: Agent, request: dict[str, Any]) -> Message:
    try:
        return getattr(agent, request.pop("method"))(**request)
    except EdgeplantError as error:
        return error_answer(error)
    except BrokenPipeError:
        raise
    except OSError as error:
        problem = f"{error.strerror}{f' ({error.filename})' if error.filename else ''}"
        return error_answer(DeviceError(f"{problem}. Free some space, or set another folder in the device file."))


def main() -> None:
    say = take_stdout()
    with closing(Agent(say)) as agent, contextlib.suppress(BrokenPipeError, KeyboardInterrupt):  # the host has gone
        for line in sys.stdin:
            say(_answer(agent, json.loads(line)))


if __name__ == "__main__":
    main()
