"""`edgeplant data inspect` counts what a dataset holds, and draws it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgeplant.data.load import load_dataset
from edgeplant.data.summary import Summary, decodable, summarize
from edgeplant.runtime.outputs import check_out
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.writing import staged_folder


def inspect_data(
    data: str | Path, out: str | Path | None = None, overrides: Mapping[str, Any] | None = None
) -> Summary:
    """Count by class and split, and list the photos that do not decode. With `out`, write a page and its pictures."""
    dataset = load_dataset(resolve_recipe(data, overrides).data)
    if out is not None:
        check_out(Path(out), dataset.inputs)
    dataset = decodable(dataset)
    summary = summarize(dataset)
    if out is not None:
        from edgeplant.report.dataset import write_report  # matplotlib is slow to import

        with staged_folder(Path(out), dataset.inputs) as folder:
            write_report(dataset, summary, folder)
    return summary
