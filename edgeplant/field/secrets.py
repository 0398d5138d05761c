"""Hiding the passwords in an address, so that it can be shown."""

from __future__ import annotations

import re

_VALUE = re.compile("=.*", re.DOTALL)  # cameras take passwords in the query, and some in the path, under any name


def redacted(address: str) -> str:
    """Hide the address's login, and all that follows the first `=`. People type passwords unescaped."""
    scheme, separator, rest = address.partition("://")
    if address.lower().startswith("gst:"):
        return _VALUE.sub("=***", scheme)
    if not separator:
        return address
    login, at, place = rest.rpartition("@")
    if "=" in login:  # the @ is in a value, or the = in a password: neither side is safe to show
        return f"{scheme}://***"
    place = _VALUE.sub("=***", place)
    if at:
        return f"{scheme}://***@{place}"
    return f"{scheme}://{place}"
