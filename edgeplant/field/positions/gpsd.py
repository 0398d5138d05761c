"""gpsd's JSON protocol, as gpsd_json(5) gives it."""

from __future__ import annotations

import json
import socket
import threading
from collections.abc import Iterator

from edgeplant.field.frames import Position
from edgeplant.field.positions.receiver import Report, lines

PORT = 2947
_FIX_2D = 2  # the least `mode` that has a position
_DEAD_RECKONING = 5  # a `status`: a guess, from the last real fix


def reports(host: str, port: int, stop: threading.Event) -> Iterator[Report]:
    """Yield the daemon's reports until `stop` is set."""
    with socket.create_connection((host, port), timeout=3) as connection:
        connection.sendall(b'?WATCH={"enable":true,"json":true};\n')
        yield from filter(None, map(parse, lines(connection.fileno(), lambda: connection.recv(65_536), stop)))


def parse(line: bytes) -> Report | None:
    """Parse a position report. Return None for any other line."""
    try:
        report = json.loads(line)
        if report["class"] != "TPV":
            return None
        if report["mode"] < _FIX_2D or report.get("status") == _DEAD_RECKONING:
            return None, None
        return report.get("time"), Position.of_fix(float(report["lat"]), float(report["lon"]))
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
