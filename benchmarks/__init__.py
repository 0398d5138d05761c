"""edgeplant beside its peers, on real photos. `make bench` runs the parts that docs/benchmarks.md reports."""

import os
from pathlib import Path
from typing import Any

WORK = Path(__file__).parent / "work"  # models and studies, which are made once and used again
Figures = dict[str, Any]


def dataset_folder(name: str) -> Path:
    return Path(os.environ["EDGEPLANT_DATA"], name)
