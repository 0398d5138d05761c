"""`predict`: a bundle over photos and folders. It needs only the base install."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from edgeplant.pipeline.predict import predict_photos
from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.engines import Options
from edgeplant.runtime.errors import PhotoError
from edgeplant.runtime.results import Result


def predict(
    bundle: str | Path,
    images: Sequence[str | Path],
    overlays: str | Path | None = None,
    threads: int | None = None,
    save_labels: tuple[str, str | Path] | None = None,
    provider: str | None = None,
    *,
    stream: bool = False,
) -> Iterator[Result | PhotoError]:
    """A result for each photo, in order, or the reason why it has none. Folders are searched to any depth.

    `save_labels` is a format, `yolo`, `labelme` or `masks`, and a folder for copies of the photos with their labels.
    Those and the `overlays` are written before the call returns. With `stream`, or with nothing to write, each photo
    has its turn only as the iterator reaches it, so that no results pile up in memory.
    """
    results = predict_photos(
        bundle=Bundle(bundle, threads, Options(provider=provider, remember=True)),
        images=[Path(image).expanduser() for image in images],
        overlays=None if overlays is None else Path(overlays),
        save_labels=None if save_labels is None else (save_labels[0], Path(save_labels[1])),
    )
    if stream or (overlays is None and save_labels is None):
        return results
    return iter(list(results))
