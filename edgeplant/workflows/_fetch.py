"""`edgeplant data fetch` downloads a public dataset from its authors' repository."""

from __future__ import annotations

from pathlib import Path

from edgeplant.data.fetch import Fetched, fetch_dataset
from edgeplant.store.writing import overwriting


def fetch(name: str, out: str | Path, url: str | None = None, *, overwrite: bool = False) -> Fetched:
    """Download a dataset into a new folder, with its credit. `url` is a mirror of the repository's zip archive."""
    with overwriting(out, overwrite):
        return fetch_dataset(name, Path(out), mirror=url)
