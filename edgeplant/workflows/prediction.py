"""`predict`: a bundle over photos and folders. It needs only the base install."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.runtime.outputs import check_out
from edgeplant.runtime.overlay import write_overlay
from edgeplant.runtime.photos import find_photos, read_photo
from edgeplant.runtime.progress import track
from edgeplant.runtime.results import Result


def predict(
    bundle: str | Path, images: Sequence[str | Path], overlays: str | Path | None = None, threads: int | None = None
) -> Iterator[Result | PhotoError]:
    """A result for each photo, in order, or the reason why it has none. Folders are searched to any depth."""
    model, given = Bundle(bundle, threads), [Path(image).expanduser() for image in images]
    out = None if overlays is None else check_out(Path(overlays), [model.folder, *given])
    photos: list[tuple[Path, Path]] = []  # each with its place among the overlays
    for path in given:
        if not path.is_dir():
            photos.append((path, Path(path.name)))
        elif found := find_photos(path):
            photos += [(photo, photo.relative_to(path)) for photo in found]
        else:
            raise EdgeplantError(f"{path} holds no JPEG, PNG, WebP, TIFF, BMP or HEIC photo.")
    for path, place in track(photos, "Predicting", len(photos)):
        try:
            photo = read_photo(path)
        except PhotoError as error:
            yield error
            continue
        result = model.predict_prepared(model.model.preprocess(photo), str(path))
        if out is not None:
            write_overlay(photo, result, _free_name(out / place))
        del photo  # or it would still be held while the next is decoded
        yield result


def _free_name(wanted: Path) -> Path:
    """`leaf.jpg`, or `leaf-2.jpg` and so on, since photos from several places can share a name."""
    path, number = wanted.with_suffix(".jpg"), 1
    while path.exists():
        path = wanted.with_name(f"{wanted.stem}-{(number := number + 1)}.jpg")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
