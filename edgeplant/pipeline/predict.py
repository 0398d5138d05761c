"""A bundle over photos, folders and videos, with its outputs written on the way. It needs only the base install."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from pathlib import Path

from edgeplant.data.writers import prelabels
from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.runtime.outputs import check_out, check_out_file, unused_path
from edgeplant.runtime.overlay import write_overlay
from edgeplant.runtime.photos import is_photo, is_video, placed_photos, read_header, read_photo
from edgeplant.runtime.progress import track
from edgeplant.runtime.results import Result
from edgeplant.runtime.tables import photo_row, write_table


@dataclass(frozen=True)
class Destinations:
    """What a prediction writes, and where."""

    overlays: Path | None = None
    labels: tuple[str, Path] | None = None  # a format, and the folder for the labelled copies
    csv: Path | None = None
    video: Path | None = None


def predict_files(
    bundle: Bundle, given: Sequence[Path], to: Destinations, overwrite: bool = False, check_quality: bool = True
) -> Iterator[Result | PhotoError]:
    """Check the arguments at once, and return an iterator that writes the outputs as it goes.

    `overwrite` is for the table and the video.
    """
    to = _checked(to, bundle, given, overwrite)
    parts: list[Iterator[Result | PhotoError]] = []
    for are_videos, paths in groupby(given, is_video):
        if are_videos:
            parts += [_predict_video(bundle, path, to.video, check_quality) for path in paths]
        else:
            parts.append(_predict_photos(bundle, placed_photos(paths), to, check_quality))
    results = chain.from_iterable(parts)
    return results if to.csv is None else _tabulated(results, to.csv)


def _checked(to: Destinations, bundle: Bundle, given: Sequence[Path], overwrite: bool) -> Destinations:
    """Return the destinations resolved, or refuse them."""
    inputs = [bundle.folder, *given]
    videos = [path for path in given if is_video(path)]
    if videos and (to.overlays or to.labels):
        raise EdgeplantError(f"--overlays and --save-labels are for photos. For {videos[0]}, use --video or --csv.")
    if to.video is not None:
        from edgeplant.field.recording import check_video  # only a video needs the field loop, which is slow to import

        if len(given) != 1 or not videos:
            raise EdgeplantError("--video annotates one video file. For photos, use --overlays.")
        to = replace(to, video=check_video(to.video, inputs, overwrite))
    if to.csv is not None:
        if is_photo(to.csv) or is_video(to.csv):  # as when the flag is typed with no name, before the photos
            raise EdgeplantError(f"--csv takes the name of a table, such as results.csv; got {to.csv}.")
        to = replace(to, csv=check_out_file(to.csv, inputs, overwrite))
    if to.overlays is not None:
        overlays = check_out(to.overlays, inputs)
        inputs.append(overlays)
        to = replace(to, overlays=overlays)
    if to.labels is not None:
        label_format, folder = to.labels
        prelabels.check_format(label_format, bundle.manifest.produces, bundle.folder)
        to = replace(to, labels=(label_format, check_out(folder, inputs)))
    return to


def _predict_photos(
    bundle: Bundle, photos: Sequence[tuple[Path, Path]], to: Destinations, check_quality: bool
) -> Iterator[Result | PhotoError]:
    results = bundle.predict_each((path for path, _ in photos), check_quality=check_quality)
    for (path, place), result in track(zip(photos, results, strict=True), "Predicting", len(photos)):
        if isinstance(result, Result):
            if to.overlays is not None:
                _write_overlay(path, result, to.overlays / place)
            if to.labels is not None:
                label_format, folder = to.labels
                prelabels.save_labels(label_format, folder, path, place, read_header(path).size_wh, result)
        yield result


def _predict_video(
    bundle: Bundle, path: Path, annotated: Path | None, check_quality: bool
) -> Iterator[Result | PhotoError]:
    from edgeplant.field.videos import predict_video

    return predict_video(bundle, path, annotated, check_quality)


def _tabulated(results: Iterable[Result | PhotoError], path: Path) -> Iterator[Result | PhotoError]:
    """Pass the results on, and then write their table. After a failure or Ctrl-C it has those that were done."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = []
    try:
        for result in results:
            rows.append(photo_row(result))
            yield result
    finally:
        if rows:
            write_table(path, rows)


def _write_overlay(photo: Path, result: Result, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    path = unused_path(place.with_suffix(""), ".jpg")  # photos from several places can share a name
    write_overlay(read_photo(photo), result, path)
