"""A link to whatever browser opens our page, where the JavaScript runtime does the work."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from edgeplant.devices.browser import terminal
from edgeplant.devices.browser.files import Files, as_png, bundle_files, page_files, photo_file
from edgeplant.devices.browser.messages import BadMessageError, Fields
from edgeplant.devices.browser.results import read_result
from edgeplant.devices.browser.screen import Screen
from edgeplant.devices.browser.seat import HIDDEN, SILENT, UNOPENED, Job, Seat
from edgeplant.devices.browser.server import DeviceServer
from edgeplant.devices.browser.timings import profile_of, read_timings
from edgeplant.devices.device import Address, Device
from edgeplant.devices.link import Link
from edgeplant.devices.search_status import SearchStatus
from edgeplant.devices.survey import Survey
from edgeplant.field.serving import HOST_AND_PORT, LOOPBACK
from edgeplant.runtime.agent.timing import TimingPlan
from edgeplant.runtime.benchmark import typical_frame
from edgeplant.runtime.bundle import as_scored
from edgeplant.runtime.device_info import DeviceInfo, EngineInfo, PackageReport, SensorReport
from edgeplant.runtime.engines.table import ONNX_ENGINE
from edgeplant.runtime.errors import DeviceError, EdgeplantError, PhotoError
from edgeplant.runtime.photos import read_header
from edgeplant.runtime.profile import Profile
from edgeplant.runtime.progress import progress
from edgeplant.runtime.results import Result
from edgeplant.web import engine_files

log = logging.getLogger("edgeplant")

_ENGINE = EngineInfo(engine_files.VERSION, provider="wasm", float_type="f32")
_DEFAULT_THREADS = 1  # all that a page has on plain http, or from an ordinary web server
_PLACE = re.compile(f"{HOST_AND_PORT}/?", re.ASCII)


class BrowserLink(Link):
    """It listens from its first use until it is closed, so a whole command has one address and one page."""

    def __init__(self, device: Device, address: Address) -> None:
        super().__init__(device, address)
        self._server: DeviceServer | None = None
        self._start_afresh()

    @staticmethod
    def parse_place(scheme: str, place: str) -> Address | None:
        """The place is where this machine listens: HOST, PORT or HOST:PORT."""
        parts = _PLACE.fullmatch(place)
        if parts is None or (parts["port"] and not 0 < int(parts["port"]) < 2**16):
            return None
        host = (parts["host"] or LOOPBACK).strip("[]").lower()
        port = int(parts["port"]) if parts["port"] else None
        return Address(scheme, LOOPBACK if host == "localhost" else host, port=port)

    @staticmethod
    def format_place(address: Address) -> str:
        host = f"[{address.host}]" if ":" in address.host else address.host
        return f"{host}:{address.port}" if address.port else host

    @property
    def title(self) -> str:
        machine = self.survey().machine
        return f"{machine.system}, in the browser {machine.browser} and not in a native app"

    @property
    def paused_s(self) -> float:
        return self._seat.paused_s

    def survey(self) -> Survey:
        engine = PackageReport(_ENGINE.version, providers=(_ENGINE.provider,), precisions=("fp32", "int8"))
        self._listen()
        return Survey(self._seat.wait_for_owner().machine(), {ONNX_ENGINE: engine}, SensorReport())

    def show_search(self, status: SearchStatus) -> None:
        self._screen.show_search(status)

    def close(self) -> None:
        server, self._server = self._server, None
        if server:
            try:
                self._seat.end()
            finally:
                server.close()
                self._start_afresh()

    def _start_afresh(self) -> None:
        self._seat = Seat(self.device.name, self.device.wait_timeout, self._note_pause, self._note_return)
        self._screen = Screen(lambda: self.paused_s)

    def _listen(self) -> None:
        if self._server:
            return
        files = page_files()
        host = self.address.host or LOOPBACK
        try:
            self._server = DeviceServer(host, self.address.port or 0, files, self._seat, self._view)
        except OSError as error:
            raise DeviceError(
                f"The page cannot be served on {self.address.place or host}: {error.strerror}. The address is this "
                "machine's, and not the phone's. Try --device browser://0.0.0.0, or another port."
            ) from error
        terminal.invite(self._server.url_with_token)

    def _view(self) -> dict[str, Any]:
        owner = self._seat.owner
        return {"device": owner.machine().name if owner else "", **self._screen.view()}

    def _note_pause(self, reason: str) -> None:
        assert self._server is not None
        if reason != UNOPENED:
            url = self._server.url_with_token if reason in (HIDDEN, SILENT) else None
            terminal.note_pause(self.device.name, reason, url)

    def _note_return(self) -> None:
        assert self._seat.owner is not None
        log.info("%s has the page open.", self._seat.owner.machine().name)

    def _measure(self, bundles: Sequence[Path], plan: TimingPlan) -> list[Profile]:
        loaded = [as_scored(folder) for folder in bundles]
        frame_wh = list(plan.frame_wh or loaded[0].manifest.photo_size_wh)
        frames = [typical_frame(bundle, frame_wh) for bundle in loaded]
        files: Files = {}
        named = []
        for index, (bundle, (frame, _)) in enumerate(zip(loaded, frames, strict=True)):
            folder, own_files = bundle_files(bundle)
            files |= own_files | {f"frames/{index}": as_png(frame)}
            named.append({"folder": folder, "frame": f"frames/{index}"})
        threads = self._threads(plan)
        request = {"kind": "time", "bundles": named, "threads": threads, "check": plan.check, "seconds": plan.seconds}
        self._screen.scored = 0
        with _showing_share("Timing") as on_progress, self._reading_answers():
            answer, took_s = self._ask(Job(request, files, plan.patience_s), on_progress)
            timings = read_timings(answer, len(bundles), took_s)

        device = DeviceInfo(self.survey().machine, threads, _ENGINE, address=str(self.address))
        profiles = [
            profile_of(timing, folder, bundle.manifest, device, frame_wh, lesions, plan.check)
            for folder, bundle, timing, (_, lesions) in zip(bundles, loaded, timings, frames, strict=True)
        ]
        self._screen.show_profiles(profiles)
        return profiles

    def _predictor(self, bundle: Path, check: bool) -> Callable[[Path], Result]:
        loaded = as_scored(bundle)
        like = loaded.predict_frame(np.zeros((*loaded.model.preprocess.size_wh[::-1], 3), np.uint8))
        folder, files = bundle_files(loaded)
        plan = self.device.plan()
        # Every job names the bundle, since the page may have been opened anew since the last.
        request = {"kind": "score", "bundles": [{"folder": folder}], "threads": self._threads(plan), "check": check}
        if not loaded.manifest.vote:
            request["conf"] = loaded.model.postprocess.for_scoring().confidence
        self._screen.scored = 0
        with self._reading_answers():
            self._ask(Job(request, files, plan.patience_s))

        def predict(photo: Path) -> Result:
            job = Job(request | {"photo": "photo"}, files | {"photo": photo_file(photo)}, plan.patience_s)
            with self._reading_answers():
                answer, _ = self._ask(job)
                self._screen.scored += 1
                if answer.has("unreadable"):
                    raise PhotoError(photo, f"in the browser, {answer.text('unreadable')}")
                return read_result(answer.part("result"), like, read_header(photo).size_wh)

        return predict

    def _threads(self, plan: TimingPlan) -> int:
        """Return the threads to use, once a browser is there that can do as the plan says."""
        if problem := self.survey().problem(ONNX_ENGINE, self.device):
            raise DeviceError(problem)
        threads = plan.threads or _DEFAULT_THREADS
        if threads > 1 and not self._seat.wait_for_owner().has_threads:
            raise DeviceError(
                f"This browser cannot have {threads} threads: it gives a page on plain http only one, unless the page "
                "is on its own machine. Leave threads out."
            )
        return threads

    def _ask(self, job: Job, on_progress: Callable[[float], None] = lambda _: None) -> tuple[Fields, float]:
        answer, took_s = self._seat.ask(job, on_progress)
        if answer.has("no_engine"):
            raise DeviceError(
                f"The browser cannot start the engine: {self._words(answer, 'no_engine')}. Use one from 2023 or later, "
                "in which WebAssembly is not turned off, as it is in an iPhone's Lockdown Mode."
            )
        if answer.has("error"):
            raise EdgeplantError(f"{self.device.name}: {self._words(answer, 'error')}")
        return answer, took_s

    def _words(self, answer: Fields, key: str) -> str:
        """A browser's error may quote an address, and a study stores the error. So the token is left out."""
        assert self._server is not None
        return answer.text(key).replace(self._server.token, "TOKEN")

    @contextmanager
    def _reading_answers(self) -> Iterator[None]:
        try:
            yield
        except BadMessageError as error:
            raise EdgeplantError(f"{self.device.name}: Its answer is refused: {error}.") from error


@contextmanager
def _showing_share(title: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the share that is done, which falls when a job starts again."""
    shown = 0.0
    with progress(title, 1.0) as advance:

        def show(done: float) -> None:
            nonlocal shown
            advance(done - shown)
            shown = done

        yield show
