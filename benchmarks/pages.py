"""Write docs/benchmarks.md and the README's figures from benchmarks/results.json and benchmarks/templates/.

python -m benchmarks.pages
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import jinja2

from benchmarks import Figures

HERE = Path(__file__).parent
RESULTS = HERE / "results.json"
PAGE, README = HERE.parent / "docs" / "benchmarks.md", HERE.parent / "README.md"
_README_FIGURES = re.compile(r"(?<=^## Figures\n\n).*?(?=\n^## )", re.MULTILINE | re.DOTALL)


def percent(share: float, digits: int = 1) -> str:
    return f"{round(100 * share, digits) + 0.0:.{digits}f}"  # adding zero turns -0.0 into 0.0


def interval(bounds: Sequence[float], digits: int = 1) -> str:
    return f"({percent(bounds[0], digits)} to {percent(bounds[1], digits)})"


def estimate(figure: Figures, digits: int = 1) -> str:
    """Such as `64.6 (60.3 to 68.7)`."""
    return f"{percent(figure['value'], digits)} {interval(figure['interval'], digits)}"


def difference(figure: Figures) -> str:
    """Such as `+0.8 (-2.7 to 4.3)`."""
    sign = "+" if round(100 * figure["value"], 1) > 0 else ""
    return sign + estimate(figure)


def significant(number: float, digits: int = 3) -> str:
    """Such as 0.504, 21.5 or 1480, and never with an exponent."""
    return f"{float(f'{number:.{digits}g}'):g}"


def int8_losses(networks: Figures, kind: str) -> list[float]:
    """The accuracy that one kind of INT8 loses against FP32, for each network on one engine."""
    return [network["accuracy"]["fp32"] - network["accuracy"][kind] for network in networks.values()]


def render(template: str, results: Figures) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        percent=percent,
        estimate=estimate,
        difference=difference,
        significant=significant,
        ms=lambda ms: f"{significant(ms)} ms",
        mb=lambda size_bytes: f"{significant(size_bytes / 1e6)} MB",
        int8_losses=int8_losses,
        mean=fmean,
    )
    return environment.get_template(template).render(results)


def texts() -> dict[Path, str]:
    """What each page should hold. Of the README, only the section Figures is rewritten."""
    results = json.loads(RESULTS.read_text(encoding="utf-8"))
    before, after = _README_FIGURES.split(README.read_text(encoding="utf-8"))
    return {PAGE: render("benchmarks.md.j2", results), README: before + render("readme.md.j2", results) + after}


def write() -> None:
    for page, text in texts().items():
        page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write()
