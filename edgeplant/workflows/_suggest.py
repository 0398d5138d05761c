"""`suggest`: a bundle and unlabelled photos in; those most worth labelling out."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from edgeplant.pipeline.suggest import suggest_photos
from edgeplant.store.suggestions import RECORD, Suggestions, refuse_to_lose_labels
from edgeplant.store.writing import overwriting
from edgeplant.workflows._arguments import Location, paths_of


def suggest(
    bundle: Location,
    photos: Location,
    count: int,
    out: str | Path,
    format: str | None = None,
    skip: Location | Iterable[Location] = (),
    *,
    overwrite: bool = False,
) -> Suggestions:
    """Choose `count` photos of a folder or a field log, and write them to `out` with the bundle's guesses as labels.

    `format` is `yolo`, `labelme` or `masks`, for a model that finds regions. Photos in the folders `skip`, and copies
    of them, are not chosen. `overwrite` replaces earlier suggestions, unless their labels have been corrected.
    """
    folder = Path(out).expanduser()
    if overwrite:
        refuse_to_lose_labels(folder)
    with overwriting(out, overwrite, RECORD):
        return suggest_photos(
            bundle_folder=Path(bundle).expanduser(),
            photos=Path(photos).expanduser(),
            count=count,
            out=folder,
            label_format=format,
            skip=paths_of(skip),
        )
