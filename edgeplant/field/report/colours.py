"""The report's colours. A disease's follows from its name, so it is the same in every report."""

from __future__ import annotations

import colorsys
import zlib
from collections.abc import Iterable

from edgeplant.field.records import HEALTHY, NOTHING, UNSURE, UNUSABLE

STATUS_COLOURS = {NOTHING: "#b5c4ba", HEALTHY: "#009e73", UNUSABLE: "#555555", UNSURE: "#d9c400"}
# Okabe and Ito's, less the green, which is the healthy leaves', and then four more.
_PALETTE = ("#d55e00", "#0072b2", "#cc79a7", "#e69f00", "#56b4e9", "#6b3fa0", "#8c510a", "#c2003b", "#1b2a6b")


def disease_colours(diseases: Iterable[str]) -> dict[str, str]:
    """Give each of a model's diseases a colour of its own. Where two want the same, the alphabet decides."""
    colours: dict[str, str] = {}
    for name in sorted(set(diseases)):
        number = zlib.crc32(name.casefold().encode(errors="replace"))
        wanted = number % len(_PALETTE)
        free = (colour for colour in _PALETTE[wanted:] + _PALETTE[:wanted] if colour not in colours.values())
        colours[name] = next(free, None) or _mixed(number)
    return colours


def _mixed(number: int) -> str:
    hue = (0.52 + 0.58 * (number % 997) / 997) % 1  # from blue by way of red to orange
    lightness = 0.28 + 0.1 * (number // 997 % 5)
    return "#" + bytes(round(255 * channel) for channel in colorsys.hls_to_rgb(hue, lightness, 0.7)).hex()
