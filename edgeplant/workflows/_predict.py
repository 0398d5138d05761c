"""`predict`: a bundle over photos, folders and videos. It needs only the base install."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from edgeplant.pipeline.predict import Destinations, predict_files
from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.engines import Options
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.runtime.results import Result
from edgeplant.store.writing import overwriting
from edgeplant.workflows._arguments import Location, paths_of


def predict(
    bundle: Location,
    images: Location | Iterable[Location],
    overlays: str | Path | None = None,
    threads: int | None = None,
    save_labels: tuple[str, str | Path] | None = None,
    provider: str | None = None,
    *,
    csv: str | Path | None = None,
    video: str | Path | None = None,
    conf: float | None = None,
    iou: float | None = None,
    check_quality: bool = True,
    stream: bool = False,
    overwrite: bool = False,
) -> Iterator[Result | PhotoError]:
    """A result for each photo or frame, in order, or the reason why it has none. Folders are searched to any depth.

    `save_labels` is a format, `yolo`, `labelme` or `masks`, and a folder for copies of the photos with their labels.
    `csv` gets a row for each result, and `video` one video's annotated frames. `conf` and `iou` replace the bundle's.
    All that is written before the call returns. With `stream`, or with nothing to write, each photo has its turn only
    as the iterator reaches it, so that no results pile up in memory.
    """
    if stream and overwrite:
        raise EdgeplantError("A folder is replaced only once every photo is done. Leave out `stream` or `overwrite`.")
    model = Bundle(bundle, threads, Options(provider=provider, remember=True)).with_thresholds(conf, iou)
    to = Destinations(
        overlays=None if overlays is None else Path(overlays),
        labels=None if save_labels is None else (save_labels[0], Path(save_labels[1])),
        csv=None if csv is None else Path(csv),
        video=None if video is None else Path(video),
    )
    labels_folder = None if to.labels is None else to.labels[1]
    with overwriting(to.overlays, overwrite), overwriting(labels_folder, overwrite):
        results = predict_files(model, paths_of(images), to, overwrite, check_quality)
        if stream or to == Destinations():
            return results
        return iter(list(results))
