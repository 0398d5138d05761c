"""Figures and pages: the parts that every report is made of."""

from __future__ import annotations

import base64
import io
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure
from PIL import Image

from edgeplant.runtime.files import write_atomic

GREEN = "#23794a"
AMBER = "#e8a013"  # marks the one that was chosen
_LONGEST_NAME = 40
_DPI = 150
_WIDEST_PAGE = 1200  # CSS pixels

# Class and file names are text: without this, a pair of dollar signs in one is typeset as mathematics, or fails.
plain_text = matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False})

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("edgeplant.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class PagePicture:
    """A figure's PNG, with the widths in CSS pixels at which a page should show it."""

    png: bytes

    @property
    def uri(self) -> str:
        return data_uri(self.png)

    @property
    def best_width(self) -> int:
        return min(round(110 * self._inches), _WIDEST_PAGE)

    @property
    def least_width(self) -> int:
        """At which a point of its text is a pixel."""
        return min(round(72 * self._inches), _WIDEST_PAGE)

    @property
    def _inches(self) -> float:
        return Image.open(io.BytesIO(self.png)).width / _DPI


def new_figure(width_inches: float, height_inches: float) -> Figure:
    """Make a figure that needs no screen. Decorate the function that draws on it with `plain_text`."""
    return Figure(figsize=(width_inches, height_inches), dpi=_DPI, layout="constrained")


@plain_text
def png_of(figure: Figure) -> bytes:
    """Draw a figure, on a canvas that grows to hold any text that reaches past its edge."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables beside a plot give such names in full
        figure.savefig(buffer, format="png", bbox_inches="tight", metadata={"Software": None})
    return buffer.getvalue()


def short_name(name: str) -> str:
    """Cut a class's name to a length that fits on an axis. Its ends stay, which name the crop and the disease."""
    if len(name) <= _LONGEST_NAME:
        return name
    half = _LONGEST_NAME // 2
    return f"{name[: half - 1]}…{name[-half:]}"


def data_uri(content: bytes, media_type: str = "image/png") -> str:
    """Encode a picture for a page that needs no other file."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def write_page(path: Path, template: str, **values: Any) -> None:
    """Render a file of templates/, with every value escaped."""
    write_atomic(path, _PAGES.get_template(template).render(**values))
