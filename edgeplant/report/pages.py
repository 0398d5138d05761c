"""Figures and pages: the parts that every report is made of."""

from __future__ import annotations

import base64
import io
import warnings
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from edgeplant.runtime.files import write_atomic

GREEN = "#23794a"
AMBER = "#e8a013"  # marks the one that was chosen
_LONGEST_NAME = 40

# Class and file names are text: without this, a pair of dollar signs in one is typeset as mathematics, or fails.
plain_text = matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False})

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("edgeplant.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def new_figure(width_inches: float, height_inches: float) -> Figure:
    """Make a figure that needs no screen. Decorate the function that draws on it with `plain_text`."""
    return Figure(figsize=(width_inches, height_inches), dpi=150, layout="constrained")


@plain_text
def png_of(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables beside a plot give such names in full
        figure.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()


def short_name(name: str) -> str:
    """Cut a class's name to a length that fits on an axis."""
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def data_uri(content: bytes, media_type: str = "image/png") -> str:
    """Encode a picture for a page that needs no other file."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def write_page(path: Path, template: str, **values: Any) -> None:
    """Render a file of templates/, with every value escaped."""
    write_atomic(path, _PAGES.get_template(template).render(**values))
