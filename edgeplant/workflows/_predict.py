"""`predict`: a bundle over photos and folders. It needs only the base install."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from edgeplant.data import prelabels
from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.engines import Options
from edgeplant.runtime.errors import EdgeplantError, PhotoError, suggest
from edgeplant.runtime.outputs import check_out, unused_path
from edgeplant.runtime.overlay import write_overlay
from edgeplant.runtime.photos import placed_photos, read_header, read_photo
from edgeplant.runtime.progress import track
from edgeplant.runtime.results import Result


def predict(
    bundle: str | Path,
    images: Sequence[str | Path],
    overlays: str | Path | None = None,
    threads: int | None = None,
    save_labels: tuple[str, str | Path] | None = None,
    provider: str | None = None,
) -> Iterator[Result | PhotoError]:
    """A result for each photo, in order, or the reason why it has none. Folders are searched to any depth.

    `save_labels` is a format, `yolo`, `labelme` or `masks`, and a folder for copies of the photos with their labels.
    """
    model = Bundle(bundle, threads, Options(provider=provider, remember=True))
    given = [Path(image).expanduser() for image in images]
    out = None if overlays is None else check_out(Path(overlays), [model.folder, *given])
    if save_labels is not None:
        if save_labels[0] not in prelabels.FORMATS:
            raise EdgeplantError(f"Labels cannot be saved as {save_labels[0]}. {suggest('', prelabels.FORMATS)}")
        post = model.model.postprocess
        if post.confidence is None and post.severity is None:
            raise EdgeplantError(f"--save-labels writes boxes and outlines, and {bundle} finds none. Use --json.")
        if save_labels[0] == "masks" and post.severity is None:
            raise EdgeplantError(f"--save-labels masks needs a segmenter, and {bundle} has none. Use yolo or labelme.")
        labelled = check_out(Path(save_labels[1]), [model.folder, *given, *([out] if out else [])])
    photos = placed_photos(given)
    results = model.predict_each(path for path, _ in photos)
    for (path, place), result in track(zip(photos, results, strict=True), "Predicting", len(photos)):
        if isinstance(result, Result) and out is not None:  # photos from several places can share a name
            (out / place).parent.mkdir(parents=True, exist_ok=True)
            write_overlay(read_photo(path), result, unused_path((out / place).with_suffix(""), ".jpg"))
        if isinstance(result, Result) and save_labels is not None:
            prelabels.save_labels(save_labels[0], labelled, path, place, read_header(path).size_wh, result)
        yield result
