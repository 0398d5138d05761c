"""`app --serve`: a built app on this machine, to try it. It gives the app's own files and takes nothing in."""

from __future__ import annotations

from pathlib import Path

from edgeplant.field.server import parse_address
from edgeplant.field.serving import PageHandler, PageServer, is_loopback
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.web.app_builder.folder import PAGE, files_of

PLAIN_HTTP_LACKS = (
    "Over plain http, a phone can take photos and keep a history, but it cannot install the app, start it with no "
    "network, or use the live camera or its position. For those, put the folder on an https site."
)
_MOST_CONNECTIONS = 64
_MEDIA_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript",
    ".png": "image/png",
    ".webmanifest": "application/manifest+json",
    ".bin": "application/octet-stream",
}


class AppServer(PageServer):
    """Listens on PORT or HOST:PORT from when it is made, and answers in `serve_forever`."""

    def __init__(self, folder: Path, address: str) -> None:
        host, port = parse_address(address)
        self.folder = folder
        self.is_local = is_loopback(host)
        try:
            super().__init__(host, port, _Handler, _MOST_CONNECTIONS)
        except OSError as error:
            raise EdgeplantError(
                f"The app cannot be served on {host}:{port}: {error.strerror}. Change --serve."
            ) from error


class _Handler(PageHandler):
    server: AppServer
    policy = "base-uri 'none'"  # the page brings the rest of its own
    timeout = 120  # seconds, in which a whole model must be sent

    def do_GET(self) -> None:
        name = self.path.partition("?")[0].removeprefix("/") or PAGE
        if name not in files_of(self.server.folder):
            self.send(404, "text/plain", b"The app has no such file.")
            return
        path = self.server.folder / name
        self.send(200, _MEDIA_TYPES[path.suffix], path.read_bytes())
