"""Finds a JPEG in which a card has lost a block. Decoders still make a picture of it, whose lower part is wrong."""

from __future__ import annotations

import re

from edgeplant.runtime.errors import require

_ZEROS = bytes(32)
_END = b"\xff\xd9"
_START_OF_SCAN = 0xDA
_SEGMENT = re.compile(rb"\xff+([^\x00\xff])(..)", re.DOTALL)
_PADDING = re.compile(rb"\x00+\xff[^\x00]")  # some cameras fill up to a marker


def has_zeroed_block(jpeg: bytes) -> bool:
    """Whether the compressed picture has a run of zeros that does not decode cleanly.

    A photo has no such run, so that looking for one is all the cost. A drawing with a flat area may have many.
    """
    start = _scan_start(jpeg)
    zeros = jpeg.find(_ZEROS, start)
    if zeros < 0 or jpeg.find(_END, start, zeros) >= 0:  # what follows the end is a phone's own data
        return False
    try:
        require("simplejpeg").decode_jpeg(jpeg, "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError as error:
        return not (_PADDING.match(jpeg, zeros) and "extraneous" in str(error))
    return False


def _scan_start(jpeg: bytes) -> int:
    """Return where the compressed picture starts, after the headers, which may hold zeros and whole thumbnails."""
    at = 2
    while segment := _SEGMENT.search(jpeg, at):
        at = segment.start(2) + max(2, int.from_bytes(segment[2], "big"))
        if segment[1][0] == _START_OF_SCAN:
            return at
    return len(jpeg)
