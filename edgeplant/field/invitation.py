"""How a phone gets to the live page: an address that it can reach, and a QR code of that."""

from __future__ import annotations

import socket

import cv2
import numpy as np

_QUIET_MODULES = 4
_BLOCKS = " \u2584\u2580\u2588"  # by whether the upper and the lower module are dark
_BLACK_ON_WHITE = "\x1b[38;5;16;48;5;231m"  # whatever the terminal's own colours
_RESET = "\x1b[0m"
_VIRTUAL = ("docker", "br-", "veth", "virbr", "l4tbr", "vmnet", "vboxnet")


def host_in_url(host: str) -> str:
    """Return the host by which others reach a server on `host`. A phone seldom knows this machine's name."""
    if host in ("0.0.0.0", "::"):
        return _own_address() or socket.gethostname()
    return f"[{host}]" if ":" in host else host


def qr_code(text: str) -> str:
    """Draw a QR code for a terminal, with two modules to a character."""
    dark = cv2.QRCodeEncoder.create().encode(text) == 0
    rows, columns = np.nonzero(dark)
    dark = np.pad(dark[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1], _QUIET_MODULES)
    dark = np.pad(dark, ((0, len(dark) % 2), (0, 0)))
    lines = ("".join(_BLOCKS[index] for index in line) for line in 2 * dark[::2] + dark[1::2])
    return "\n".join(f"{_BLACK_ON_WHITE}{line}{_RESET}" for line in lines)


def _own_address() -> str | None:
    """Return this machine's address on a real network, and on a wireless one if there is any."""
    try:
        import psutil
    except ImportError:  # as on a device that has only the engine
        return None
    states = psutil.net_if_stats()
    found = [
        (not name.lower().startswith(("wl", "wi", "ap")), each.address.startswith("169.254."), each.address)
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family == socket.AF_INET and not each.address.startswith("127.")
        if name in states and states[name].isup and not name.startswith(_VIRTUAL)
    ]
    return min(found)[-1] if found else None
