"""The HTTP end of a browser link. Every path starts with the token, so the page's relative addresses all carry it."""

from __future__ import annotations

import contextlib
import json
import re
import secrets
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import parse_qs, unquote

from edgeplant.devices.browser.messages import BadMessageError, Fields
from edgeplant.devices.browser.seat import Seat
from edgeplant.devices.browser.visitors import Call
from edgeplant.field.serving import PageHandler, PageServer, is_token

MOST_CONNECTIONS = 64
MOST_CONNECTIONS_EACH = 16  # from one address; a browser opens six
MOST_REQUESTS_EACH = 1000  # in a second; scoring makes three for a photo
MOST_CALL_BYTES = 4096
MOST_ANSWER_BYTES = 32_000_000  # for the masks of a large photo
STRANGER_S = 5.0  # in which a connection must have shown the token
_FIRST_PAGE = "device/index.html"
_ANSWER = re.compile(r"answer/(?P<page>\w{1,64})/(?P<number>\d{1,9})", re.ASCII)
_TEXT = "text/plain; charset=utf-8"
_JSON = "application/json"
_KINDS = {
    ".css": "text/css",
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript",
    ".json": _JSON,
    ".mjs": "text/javascript",
    ".wasm": "application/wasm",
}
# These give a page threads and a fine timer, where the browser trusts its address.
_ISOLATED = (("Cross-Origin-Opener-Policy", "same-origin"), ("Cross-Origin-Embedder-Policy", "require-corp"))
_KEPT = ("Cache-Control", "private, max-age=86400, immutable")  # the token makes an address new for each command
_NO_TOKEN = (
    b'<!doctype html><meta name="viewport" content="width=device-width"><title>edgeplant</title>'
    b"<h1>Scan the code again</h1><p>This address is incomplete, or it belongs to an earlier command.</p>"
)


@dataclass(frozen=True)
class _Connection:
    host: str
    opened: float


class DeviceServer(PageServer):
    """Serves `files` by their names, and carries a page's calls to the seat. `view` gives what the page shows."""

    def __init__(
        self, host: str, port: int, files: Mapping[str, Path], seat: Seat, view: Callable[[], Mapping[str, Any]]
    ) -> None:
        self.token = secrets.token_hex(16)
        self.files = files
        self.seat = seat
        self.view = view
        self._lock = threading.Lock()
        self._connections: dict[socket.socket, _Connection] = {}
        self._strangers: set[socket.socket] = set()
        self._requests: Counter[str] = Counter()
        self._second = 0  # in which those were made
        super().__init__(host, port, _Handler, MOST_CONNECTIONS)
        self.url_with_token = f"{self.url}?token={self.token}"
        self.start("browser link")

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Bound each address apart, so that a stranger on the network cannot crowd the phone out."""
        host = client_address[0]
        now = time.monotonic()
        with self._lock:
            if int(now) != self._second:
                self._second = int(now)
                self._requests.clear()
            self._requests[host] += 1
            connections = sum(each.host == host for each in self._connections.values())
            if self._requests[host] > MOST_REQUESTS_EACH or connections >= MOST_CONNECTIONS_EACH:
                return False
            self._connections[request] = _Connection(host, now)
            self._strangers.add(request)
        return super().verify_request(request, client_address)

    def note_token_shown(self, request: socket.socket) -> None:
        with self._lock:
            self._strangers.discard(request)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._connections.pop(request, None)
            self._strangers.discard(request)
        super().shutdown_request(request)

    def service_actions(self) -> None:
        """Cut off those who keep a connection by sending their request a byte at a time."""
        with self._lock:
            for request in self._strangers:
                if time.monotonic() - self._connections[request].opened > STRANGER_S:
                    with contextlib.suppress(OSError):
                        request.shutdown(socket.SHUT_RDWR)


class _Handler(PageHandler):
    server: DeviceServer
    policy = "default-src 'self'; img-src data:; script-src 'self' 'wasm-unsafe-eval'; worker-src 'self' blob:"
    timeout = 300  # a socket's limit is for a whole file, and a model may be large

    def do_GET(self) -> None:
        name = self._name()
        if name is None:
            return self.send(401, _KINDS[".html"], _NO_TOKEN)
        if not name:
            return self.send(303, _TEXT, b"", ("Location", f"/{self.server.token}/{_FIRST_PAGE}"))
        kind = _KINDS.get(PurePosixPath(name).suffix, "application/octet-stream")
        if name in self.server.files:
            return self.send(200, kind, self.server.files[name].read_bytes(), _KEPT, *_ISOLATED)
        file = self.server.seat.file(name)
        if file is None:
            return self.send(404, _TEXT, b"There is no such file.")
        return self.send(200, kind, file if isinstance(file, bytes) else file.read_bytes())

    def do_POST(self) -> None:
        name = self._name()
        if name is None:
            return self.send(401, _KINDS[".html"], _NO_TOKEN)
        try:
            if name == "call":
                return self._take_call()
            if answer := _ANSWER.fullmatch(name):
                return self._take_answer(answer["page"], int(answer["number"]))
        except BadMessageError as error:
            return self.send(400, _TEXT, f"The message is refused: {error}.".encode())
        return self.send(404, _TEXT, b"There is no such address.")

    def _name(self) -> str | None:
        """Return what the path names below the token, or None if the token is not there."""
        path, _, query = self.path.partition("?")
        given, _, name = path.removeprefix("/").partition("/")
        if path == "/":
            given = parse_qs(query).get("token", [""])[0]
        if not is_token(given, self.server.token):
            return None
        self.server.note_token_shown(self.request)
        return unquote(name)

    def _take_call(self) -> None:
        reply = self.server.seat.call(Call.read(self._read(MOST_CALL_BYTES), self.client_address[0]))
        if reply["seat"] != "refused":
            reply["view"] = self.server.view()
        self.send(200, _JSON, json.dumps(reply).encode())
        if reply["seat"] == "ended":
            self.server.seat.note_told_the_end()

    def _take_answer(self, page: str, number: int) -> None:
        seat = self.server.seat
        if not seat.expects(page, number):
            return self.send(409, _TEXT, b"That job is over.")
        try:
            seat.answer(page, number, self._read(MOST_ANSWER_BYTES))
        except BadMessageError as error:  # which fails the job, or the page would send the same for ever
            seat.answer(page, number, Fields({"error": f"Its answer is refused: {error}."}))
            raise
        return self.send(200, _JSON, b"{}")

    def _read(self, most_bytes: int) -> Fields:
        length = self.headers.get("Content-Length", "")
        if not re.fullmatch("[0-9]{1,12}", length) or int(length) > most_bytes:
            raise BadMessageError(f"it must state a length of at most {most_bytes:,} bytes")
        body = self.rfile.read(int(length))
        if len(body) < int(length):
            raise ConnectionAbortedError
        return Fields.parse(body)
