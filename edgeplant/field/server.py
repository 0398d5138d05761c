"""The live page. Viewers fetch each picture when they are ready for it, so the loop never waits for one."""

from __future__ import annotations

import json
import re
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs, quote

import cv2

from edgeplant.field.judging import FrameResult
from edgeplant.field.recording import annotated_frame
from edgeplant.field.records import NOTHING, UNSURE, UNUSABLE
from edgeplant.field.serving import HOST_AND_PORT, LOOPBACK, PageHandler, PageServer, is_loopback, is_token
from edgeplant.field.state import RUNNING, State
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.sensors import Sensors

PORT = 8080
MOST_VIEWERS = 32
LEAST_TOKEN = 16  # characters
_ADDRESS = re.compile(HOST_AND_PORT)
_HTML = "text/html; charset=utf-8"
_JPEG_QUALITY = 70
_PICTURE_S = 0.1  # however many are watching, one picture is drawn in this time at most
# In the end, a viewer who has asked this recently is waited for, to be given the final counts.
_WATCHING_S = 5.0
_LEAST_FAREWELL_S = 1.0  # in which every open page asks
_MOST_FAREWELL_S = 3.0
_LOCAL_HOST = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1])(:\d+)?", re.IGNORECASE)
_POLICY = (
    "default-src 'none'; img-src blob: data:; connect-src 'self'; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
)


def parse_address(address: str) -> tuple[str, int]:
    """Parse PORT, HOST or HOST:PORT into the host and the port."""
    parts = _ADDRESS.fullmatch(re.sub(r"^\s*(http://)?|/?\s*$", "", address))
    if parts is None or (parts["port"] and int(parts["port"]) >= 2**16):
        raise EdgeplantError(f"--serve takes PORT or HOST:PORT, such as {PORT} or 0.0.0.0:{PORT}; got {address!r}.")
    host = LOOPBACK
    if parts["host"]:
        host = parts["host"].strip("[]").lower().replace("localhost", LOOPBACK)
    port = int(parts["port"]) if parts["port"] else PORT
    return host, port


def parse_listening(address: str, token: str | None) -> tuple[str, int]:
    """Parse the live page's address. Any host but this machine needs a token."""
    host, port = parse_address(address)
    token_will_do = len(token) >= LEAST_TOKEN if token else is_loopback(host)
    if not token_will_do:
        raise EdgeplantError(
            f"Serving on {host} needs a token of {LEAST_TOKEN} characters or more in EDGEPLANT_TOKEN. "
            "`openssl rand -hex 16` makes one."
        )
    return host, port


def diagnosis_of(seen: FrameResult, status: str) -> str:
    """Return a frame's answer in a few words."""
    verdict = seen.verdict
    if status == UNUSABLE:
        return f"{status}: {verdict.reason}"
    labels = ", ".join(label for label in verdict.labels if label != UNSURE)
    words = labels or ("nothing found" if status == NOTHING else status)
    if labels and verdict.confidence is not None:
        words += f" {verdict.confidence:.0%}"
    if labels and status == UNSURE:
        words = f"unsure, perhaps {words}"
    if verdict.severity and seen.result is not None:
        rule = seen.result.severity_rule if seen.result.segments is None else seen.result.segments.rule
        if rule is not None:
            words += f", severity {verdict.severity:.1%} of the {rule.over}"
    return words


class _Picture(NamedTuple):
    jpeg: bytes
    number: int  # of its frame
    captured: float  # the clocks
    drawn: float
    status: str
    diagnosis: str


class LivePage(PageServer):
    """An HTTP server for the page, the loop's state and its latest frame. It serves until it is closed."""

    def __init__(self, address: str, token: str | None, state: State) -> None:
        host, port = parse_listening(address, token)
        self.token = token
        self.state = state
        self.page = Path(__file__).with_name("live.html").read_bytes()
        self.token_page = Path(__file__).with_name("token.html").read_bytes()
        self._sensors = Sensors()
        self._picture_lock = threading.Lock()
        self._picture: _Picture | None = None
        self._last_asked = -_WATCHING_S  # the clock at the latest request for the status
        self._has_told_the_end = False
        try:
            super().__init__(host, port, _Handler, MOST_VIEWERS)
        except OSError as error:
            raise EdgeplantError(
                f"The page cannot be served on {host}:{port}: {error.strerror}. Change --serve."
            ) from error
        self.url_with_token = f"{self.url}?token={quote(token, safe='', errors='replace')}" if token else None
        self.start("field page")

    def close(self) -> None:
        closed = time.monotonic()
        if closed - self._last_asked < _WATCHING_S:
            time.sleep(_LEAST_FAREWELL_S)
            while not self._has_told_the_end and time.monotonic() - closed < _MOST_FAREWELL_S:
                time.sleep(0.2)
        super().close()

    def status(self) -> dict[str, Any]:
        document = self.state.to_dict()
        document.update(
            status=None, diagnosis=None, picture_age_s=None, position=None, temperature_c=self._sensors.temperature_c()
        )
        if latest := self.state.latest:
            seen, status = latest
            age_s = time.monotonic() - seen.frame.clock
            document.update(status=status, diagnosis=diagnosis_of(seen, status), picture_age_s=age_s)
            if seen.position is not None:
                document["position"] = [seen.position.latitude, seen.position.longitude]
        return document

    def note_told(self, document: dict[str, Any]) -> None:
        self._last_asked = time.monotonic()
        self._has_told_the_end |= document["state"] != RUNNING

    def picture(self) -> _Picture | None:
        """Return the latest frame, annotated, or None until there is one."""
        with self._picture_lock:
            latest = self.state.latest
            old = self._picture
            if latest is None or (old is not None and time.monotonic() - old.drawn < _PICTURE_S):
                return old
            seen, status = latest
            if seen.frame.pixels is not None and (old is None or seen.number != old.number):
                jpeg = _annotated_jpeg(seen, status)
                diagnosis = diagnosis_of(seen, status)
                self._picture = _Picture(jpeg, seen.number, seen.frame.clock, time.monotonic(), status, diagnosis)
            return self._picture


def _annotated_jpeg(seen: FrameResult, status: str) -> bytes:
    drawn = annotated_frame(seen, status)
    return cv2.imencode(".jpg", drawn, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()


class _Handler(PageHandler):
    server: LivePage
    policy = _POLICY

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if self.server.token:
            given = self._given_token(query)
            if not is_token(given, self.server.token):
                problem = b"That token is wrong" if given else b"This page needs a token"
                return self.send(401, _HTML, self.server.token_page.replace(b"{{problem}}", problem))
        elif not _LOCAL_HOST.fullmatch(self.headers.get("Host", "")):
            # Without this, any site could read the page by rebinding its own name to this machine.
            return self.send(403, "text/plain", b"Open this page as localhost.")
        if path == "/":
            return self.send(200, _HTML, self.server.page)
        if path == "/status":
            status = self.server.status()
            self.send(200, "application/json", json.dumps(status).encode())
            return self.server.note_told(status)
        if path == "/frame.jpg":
            return self._send_picture(self.server.picture())
        return self.send(404, "text/plain", b"There are /, /status and /frame.jpg.")

    def _given_token(self, query: str) -> str:
        # As typed into an address bar, a + in the token is a +.
        if in_query := parse_qs(query.replace("+", quote("+"))).get("token"):
            return in_query[0]
        return self.headers.get("Authorization", "").removeprefix("Bearer ")

    def _send_picture(self, picture: _Picture | None) -> None:
        """Its age and its diagnosis go with it, so that the page cannot pair it with another frame's."""
        if picture is None:
            return self.send(204, "image/jpeg", b"")
        about = {"age_s": time.monotonic() - picture.captured, "status": picture.status, "diagnosis": picture.diagnosis}
        return self.send(200, "image/jpeg", picture.jpeg, ("X-Frame", json.dumps(about)))
