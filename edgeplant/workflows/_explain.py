"""`explain`: where in a photo a classifier finds its answer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from edgeplant.pipeline.explain import Explanation, explain_photos
from edgeplant.runtime.errors import PhotoError


def explain(
    run: str | Path, images: Sequence[str | Path], out: str | Path, label: str | None = None, *, stream: bool = False
) -> Iterator[Explanation | PhotoError]:
    """Write a Grad-CAM overlay of each photo, for `label` or else its likeliest class. Folders are searched.

    The overlays are written before the call returns. With `stream`, each is written only as the iterator reaches it.
    """
    photos = [Path(image).expanduser() for image in images]
    explanations = explain_photos(Path(run).expanduser(), photos, Path(out), label)
    if stream:
        return explanations
    return iter(list(explanations))
