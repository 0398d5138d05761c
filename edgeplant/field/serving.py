"""What the servers of our pages share: a bounded number of connections, no log, and strict headers."""

from __future__ import annotations

import hmac
import ipaddress
import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from typing import Any

from edgeplant.field.invitation import host_in_url

LOOPBACK = "127.0.0.1"
HOST_AND_PORT = r"(?P<host>\[[\da-fA-F:.]+]|[\w.-]*[a-zA-Z.][\w.-]*)?:?(?P<port>\d{1,5})?"  # each is optional


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def is_token(given: str, token: str) -> bool:
    """Compare in constant time."""
    return hmac.compare_digest(given.encode(errors="replace"), token.encode(errors="replace"))


class PageServer(socketserver.ThreadingTCPServer):
    """An HTTP server with a thread for each connection. It serves from `start` until `close`."""

    daemon_threads = True
    block_on_close = False
    allow_reuse_address = True
    request_queue_size = 64

    def __init__(self, host: str, port: int, handler: type[PageHandler], most_connections: int) -> None:
        """Raises OSError if it cannot listen there. Port 0 is any that is free."""
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._slots = threading.Semaphore(most_connections)
        super().__init__((host, port), handler)
        self.port = self.server_address[1]
        self.url = f"http://{host_in_url(host)}:{self.port}/"

    def start(self, name: str) -> None:
        threading.Thread(target=self.serve_forever, args=(0.1,), name=name, daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._slots.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._slots.release()

    def handle_error(self, *_: Any) -> None:
        """Stay silent, since a visitor that goes away is no error."""


class PageHandler(BaseHTTPRequestHandler):
    """One request. A subclass sets the `policy` of its page."""

    policy: str
    timeout = 5
    server_version = "edgeplant"
    sys_version = ""

    def send(self, code: int, kind: str, body: bytes, *headers: tuple[str, str]) -> None:
        """`headers` add to the usual ones, or replace them."""
        usual = {
            "Content-Type": kind,
            "Content-Length": str(len(body)),
            "Cache-Control": "no-store",
            "Content-Security-Policy": f"{self.policy}; frame-ancestors 'none'",
            "Cross-Origin-Resource-Policy": "same-origin",
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
        }
        self.send_response(code)
        for name, value in (usual | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        """Log nothing, since the address holds the token."""
