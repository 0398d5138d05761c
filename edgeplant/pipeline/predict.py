"""A bundle over photos and folders, with overlays and labels written on the way. It needs only the base install."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from edgeplant.data.writers import prelabels
from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.errors import PhotoError
from edgeplant.runtime.outputs import check_out, unused_path
from edgeplant.runtime.overlay import write_overlay
from edgeplant.runtime.photos import placed_photos, read_header, read_photo
from edgeplant.runtime.progress import track
from edgeplant.runtime.results import Result


def predict_photos(
    bundle: Bundle, images: Sequence[Path], overlays: Path | None, save_labels: tuple[str, Path] | None
) -> Iterator[Result | PhotoError]:
    """Check the arguments at once, and return an iterator that writes each photo's files as it reaches it.

    `save_labels` is a format and the folder for the labelled copies.
    """
    inputs = [bundle.folder, *images]
    if overlays is not None:
        overlays = check_out(overlays, inputs)
        inputs.append(overlays)
    if save_labels is not None:
        label_format, folder = save_labels
        prelabels.check_format(label_format, bundle.manifest.produces, bundle.folder)
        save_labels = label_format, check_out(folder, inputs)
    return _predict_each(bundle, placed_photos(images), overlays, save_labels)


def _predict_each(
    bundle: Bundle, photos: Sequence[tuple[Path, Path]], overlays: Path | None, save_labels: tuple[str, Path] | None
) -> Iterator[Result | PhotoError]:
    results = bundle.predict_each(path for path, _ in photos)
    for (path, place), result in track(zip(photos, results, strict=True), "Predicting", len(photos)):
        if isinstance(result, Result):
            if overlays is not None:
                _write_overlay(path, result, overlays / place)
            if save_labels is not None:
                label_format, folder = save_labels
                prelabels.save_labels(label_format, folder, path, place, read_header(path).size_wh, result)
        yield result


def _write_overlay(photo: Path, result: Result, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    path = unused_path(place.with_suffix(""), ".jpg")  # photos from several places can share a name
    write_overlay(read_photo(photo), result, path)
