"""What the person at the host is told. An address is printed and not logged, since nothing goes on until it is seen."""

from __future__ import annotations

import contextlib
import logging
import sys
from urllib.parse import urlsplit

from edgeplant.field.invitation import qr_code
from edgeplant.field.serving import is_loopback

log = logging.getLogger("edgeplant")


def invite(url: str) -> None:
    """Print the address with its QR code, and how a phone gets there."""
    _print_address(f"Waiting for a browser to open {url}", url)
    if is_loopback(str(urlsplit(url).hostname)):
        advice = "Only this machine can open that. For a phone on the same Wi-Fi, use --device browser://0.0.0.0"
    else:
        advice = "Scan the code with a phone on the same network. If nothing opens, let the port through the firewall."
    print(advice, file=sys.stderr, flush=True)


def note_pause(name: str, reason: str, url: str | None) -> None:
    """`url` is given where the page may have been closed."""
    log.warning("Paused for %s: %s. It goes on when the page is back, and no time is counted meanwhile.", name, reason)
    if url:
        _print_address(f"If it was closed, open it again at {url}", url)


def _print_address(line: str, url: str) -> None:
    print(line, file=sys.stderr, flush=True)
    with contextlib.suppress(UnicodeEncodeError):  # the terminal has no blocks
        print(qr_code(url), file=sys.stderr, flush=True)
