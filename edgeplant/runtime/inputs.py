"""The forms in which Python hands over a photo, and the `Original` that a result keeps of it."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeAlias

import cv2
import numpy as np

from edgeplant.runtime import quality
from edgeplant.runtime.errors import PhotoError
from edgeplant.runtime.photos import IN_MEMORY, placed_photos, read_header, read_photo, upright_bgr

if TYPE_CHECKING:
    from PIL.Image import Image

Photo: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO | Image | np.ndarray"
Source = Path | bytes | np.ndarray  # a file, a file's contents, or upright BGR pixels


def source_of(photo: Photo, rgb: bool = False) -> Source:
    """Bring a photo into one of the three forms that the runtime reads. `rgb` is the order of an array's colours."""
    if isinstance(photo, np.ndarray):
        if photo.ndim != 3 or photo.shape[2] != 3 or photo.dtype != np.uint8 or not photo.size:
            expected = f"a (height, width, 3) uint8 {'RGB' if rgb else 'BGR'} array"
            raise PhotoError(IN_MEMORY, f"Expected {expected}, got {photo.shape} {photo.dtype}.")
        return cv2.cvtColor(photo, cv2.COLOR_RGB2BGR) if rgb else photo
    if isinstance(photo, str | os.PathLike):
        return Path(photo).expanduser()
    if isinstance(photo, bytes | bytearray | memoryview):
        return bytes(photo)
    if isinstance(photo, io.TextIOBase):
        raise PhotoError(IN_MEMORY, 'The file is open as text. Open it with "rb", or give its path.')
    if hasattr(photo, "read") and isinstance(contents := photo.read(), bytes):
        return contents
    from PIL.Image import Image

    if not isinstance(photo, Image):
        expected = "a photo's path, its bytes, a PIL image or a BGR array"
        raise PhotoError(IN_MEMORY, f"Expected {expected}, got {type(photo).__name__}.")
    try:
        return source_of(upright_bgr(photo))
    except (OSError, ValueError) as error:  # Pillow decodes only now
        raise PhotoError(name_of(photo) or IN_MEMORY, str(error)) from error


def name_of(photo: Photo) -> str | None:
    """A photo's path as it was given, or that of the file from which Pillow opened it."""
    name = photo if isinstance(photo, str | os.PathLike) else getattr(photo, "filename", None)
    return os.fsdecode(name) if name else None


def each_photo(photos: Photo | Iterable[Photo]) -> Iterable[Photo]:
    """The items of an iterable, or the photos in a folder. A lone photo is one item, though it can be iterated."""
    if isinstance(photos, str | os.PathLike):
        return [path for path, _ in placed_photos([Path(photos).expanduser()])]
    is_one_array = isinstance(photos, np.ndarray) and photos.dtype.kind in "uif" and photos.ndim < 4
    is_contents = isinstance(photos, bytes | bytearray | memoryview) or hasattr(photos, "read")
    if is_one_array or is_contents or not isinstance(photos, Iterable):
        return [photos]  # type: ignore[list-item]
    return photos  # type: ignore[return-value]


@dataclass(frozen=True)
class VideoFrame:
    """Where in a video a frame is, and which objects were followed into it."""

    number: int  # from 1
    seconds: float
    tracks: Mapping[int, int]  # a box's row in the result -> its object's number


class Original:
    """The photo that a result is of, and what the check of its quality says."""

    def __init__(self, source: Source | None, frame: VideoFrame | None = None) -> None:
        self.source = source.absolute() if isinstance(source, Path) else source  # a video's frame is not kept
        self.frame = frame
        self.unusable = False  # then the model's answer means nothing

    @classmethod
    def checked(cls, source: Source, bgr: np.ndarray) -> Original:
        """Check a photo, whose pixels at any scale are `bgr`.

        The whole check can take as long as a small model, so an array that is not blank gets it only on demand.
        """
        original = cls(source)
        blank = quality.is_blank(bgr)
        if blank or source is not bgr:
            original.flaw = quality.flaw(quality.thumbnail(bgr))
            original.unusable = blank and original.flaw is not None
        return original

    @classmethod
    def unchecked(cls, source: Source) -> Original:
        """A photo that is taken as it is."""
        original = cls(source)
        original.flaw = None
        return original

    @classmethod
    def of_frame(cls, frame: VideoFrame, flaw: str | None) -> Original:
        """A frame that the field loop has checked. It sets aside every frame with a flaw."""
        original = cls(None, frame)
        original.flaw = flaw
        original.unusable = flaw is not None
        return original

    @cached_property
    def flaw(self) -> str | None:
        """`dark`, `glare`, `blurred`, or None."""
        assert self.source is not None
        return quality.flaw(quality.thumbnail(pixels_of(self.source)))


def size_of(source: Source) -> tuple[int, int]:
    """The upright photo's width and height, without decoding it."""
    if isinstance(source, np.ndarray):
        return source.shape[1], source.shape[0]
    return read_header(source).size_wh


def pixels_of(source: Source) -> np.ndarray:
    """The whole photo as upright BGR."""
    return source if isinstance(source, np.ndarray) else read_photo(source)
