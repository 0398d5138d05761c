"""The agent's loop: each line on stdin is a JSON request, whose `method` names one of `Agent.handlers`."""

from __future__ import annotations

import base64
import contextlib
import json
import sys
import threading
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from edgeplant.runtime.agent import releases, survey, timing
from edgeplant.runtime.agent.cache import Cache, Source
from edgeplant.runtime.agent.lock import device_lock
from edgeplant.runtime.agent.timing import TimingPlan
from edgeplant.runtime.child import Handlers, Message, OnNews, dispatch, error_answer, ignore_news, take_stdout
from edgeplant.runtime.errors import DeviceError, EdgeplantError, require


class Agent:
    """Serves one host. A `plan` is a TimingPlan's fields, and a `source` is a bundle as `Cache.bundle` finds it."""

    def __init__(self, on_news: OnNews) -> None:
        self._on_news = on_news
        self._cache = Cache()
        self._scoring = ExitStack()  # holds the bundle and the runner of `open`
        self.handlers: Handlers = {
            "survey": self.survey,
            "missing": self.missing,
            "put": self.put,
            "measure": self.measure,
            "build_ahead": self.build_ahead,
            "open": self.open,
            "answer": self.answer,
            "deploy": self.deploy,
            "roll_back": self.roll_back,
            "deployed": self.deployed,
        }

    def survey(self) -> Message:
        return survey.survey(self._on_news)

    def missing(self, sizes: dict[str, int], cap_bytes: int) -> Message:
        """Say which of these files, given by digest, the host has to send."""
        return {"digests": self._cache.make_room(sizes, cap_bytes)}

    def put(self, digest: str, data: str, last: bool) -> Message:
        """Take the next part of a file."""
        self._cache.put(digest, base64.b64decode(data), last)
        return {}

    def measure(self, sources: list[Source], plan: Message) -> Message:
        with ExitStack() as stack:
            folders = [stack.enter_context(self._cache.bundle(source)) for source in sources]
            return {"summaries": timing.measure(folders, TimingPlan(**plan), self._on_news)}

    def build_ahead(self, source: Source, plan: Message) -> Message:
        """Answer at once, and build in the background. A failure shows when the bundle is measured."""
        timing_plan = TimingPlan(**plan)
        stack = ExitStack()
        folder = stack.enter_context(self._cache.bundle(source))

        def build() -> None:
            with stack, contextlib.suppress(EdgeplantError), device_lock(ignore_news, timing_plan.wait_s):
                timing.build(folder, timing_plan, ignore_news)

        threading.Thread(target=build, daemon=True).start()
        return {}

    def open(self, source: Source, plan: Message) -> Message:
        """Load a bundle for `answer`, in place of the one before."""
        self._scoring.close()
        self._scoring_plan = TimingPlan(**plan)
        folder = self._scoring.enter_context(self._cache.bundle(source))
        with device_lock(self._on_news, self._scoring_plan.wait_s):
            runner = timing.start_runner(folder, self._scoring_plan, self._on_news)
            self._scoring_runner = self._scoring.enter_context(closing(runner))
        return {}

    def answer(self, photo: str, photo_wh: list[int] | None = None) -> Message:
        """Pass an encoded photo to the bundle that is open."""
        request = {"method": "answer", "photo": photo, "photo_wh": photo_wh}
        with device_lock(self._on_news, self._scoring_plan.wait_s):  # or it would spoil another's timing
            return self._scoring_runner.ask(request, self._scoring_plan.patience_s, self._on_news)

    def deploy(self, source: Source, home: str, plan: Message, service: Message) -> Message:
        """Install a bundle under `home`.

        `service` names the `module` that installs the service, and the `file` in `home` that shows that there is one.
        With `settings`, the module gets to `check` them before the switch, and to `write` them after it.
        """
        timing_plan = TimingPlan(**plan)
        home_folder = Path(home).expanduser().absolute()
        settings = service["settings"]
        with self._cache.bundle(source) as bundle, device_lock(self._on_news, timing_plan.wait_s):
            if settings is None:
                _check_for_service(service, home_folder, bundle)
                return releases.install(bundle, home_folder, timing_plan, self._on_news)
            installer = require(service["module"])
            settings = installer.check(bundle, home_folder, settings)
            deployment = releases.install(bundle, home_folder, timing_plan, self._on_news)
            try:
                return deployment | installer.write(home_folder, settings)
            except OSError as error:
                raise DeviceError(
                    f"It has switched to release {deployment['release']}, but the service's files could not be written "
                    f"({error.strerror}). Mend that, and deploy again."
                ) from error

    def roll_back(self, home: str, plan: Message, service: Message) -> Message:
        timing_plan = TimingPlan(**plan)
        home_folder = Path(home).expanduser().absolute()
        check = partial(_check_for_service, service, home_folder)
        with device_lock(self._on_news, timing_plan.wait_s):
            return releases.roll_back(home_folder, timing_plan, self._on_news, check)

    def deployed(self, home: str, wait_s: float) -> Message:
        """Say which release is current, once any agent that a dropped link has left at work is done."""
        with device_lock(self._on_news, wait_s):
            return releases.describe(Path(home).expanduser().absolute())

    def close(self) -> None:
        self._scoring.close()
        self._cache.close()


def _check_for_service(service: Message, home: Path, bundle: Path) -> None:
    if (home / service["file"]).is_file():  # its module needs numpy and OpenCV, so it is loaded only then
        require(service["module"]).check_installed(bundle, home)


def _answer(agent: Agent, request: Message) -> Message:
    try:
        return dispatch(agent.handlers, request)
    except EdgeplantError as error:
        return error_answer(error)
    except BrokenPipeError:
        raise
    except OSError as error:
        problem = f"{error.strerror} ({error.filename})" if error.filename else error.strerror
        return error_answer(DeviceError(f"{problem}. Free some space, or set another folder in the device file."))


def main() -> None:
    send = take_stdout()
    agent = Agent(on_news=lambda news: send({"news": news}))
    with closing(agent), contextlib.suppress(BrokenPipeError, KeyboardInterrupt):  # the host has gone
        for line in sys.stdin:
            send(_answer(agent, json.loads(line)))


if __name__ == "__main__":
    main()
