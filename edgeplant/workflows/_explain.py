"""`explain`: where in a photo a classifier finds its answer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from edgeplant.pipeline.explain import Explanation, explain_photos
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.store.writing import overwriting
from edgeplant.workflows._arguments import Location, paths_of, run_folder


def explain(
    run: Location,
    images: Location | Iterable[Location],
    out: str | Path,
    label: str | None = None,
    *,
    stream: bool = False,
    overwrite: bool = False,
) -> Iterator[Explanation | PhotoError]:
    """Write a Grad-CAM overlay of each photo, for `label` or else its likeliest class. Folders are searched.

    The overlays are written before the call returns. With `stream`, each is written only as the iterator reaches it.
    """
    if stream and overwrite:
        raise EdgeplantError("A folder is replaced only once every photo is done. Leave out `stream` or `overwrite`.")
    with overwriting(out, overwrite):
        explanations = explain_photos(run_folder(run), paths_of(images), Path(out), label)
        return explanations if stream else iter(list(explanations))
