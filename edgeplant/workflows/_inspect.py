"""`edgeplant data inspect` counts what a dataset holds, and draws it."""

from __future__ import annotations

from collections.abc import Mapping
from os import fspath
from pathlib import Path
from typing import Any

from edgeplant.data.load import load_dataset
from edgeplant.data.summary import Summary, decodable, summarize
from edgeplant.runtime.outputs import check_out
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.writing import overwriting, staged_folder
from edgeplant.workflows._arguments import Location


def inspect_data(
    data: Location,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    overwrite: bool = False,
) -> Summary:
    """Count by class and split, and list the photos that do not decode. With `out`, write a page and its pictures."""
    with overwriting(out, overwrite):
        dataset = load_dataset(resolve_recipe(fspath(data), overrides).data)
        if out is not None:
            check_out(Path(out), dataset.inputs)
        dataset = decodable(dataset)
        summary = summarize(dataset)
        if out is not None:
            from edgeplant.report.dataset import write_report  # matplotlib is slow to import

            with staged_folder(Path(out), dataset.inputs) as folder:
                write_report(dataset, summary, folder)
    return summary
