"""Finding photos and reading them upright, as 8-bit BGR."""

from __future__ import annotations

import functools
import os
import shutil
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from edgeplant.runtime.errors import EdgeplantError, PhotoError

if TYPE_CHECKING:
    from PIL.Image import Image

PHOTO_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".heic", ".heif"})
MAX_PIXELS = 200_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "HEIF")
_JUNK = frozenset({"thumbs.db", "desktop.ini", "__macosx", "@eadir"})
_ORIENTATION_TAG = 0x0112
_JPEG_REDUCTIONS = ((8, cv2.IMREAD_REDUCED_COLOR_8), (4, cv2.IMREAD_REDUCED_COLOR_4), (2, cv2.IMREAD_REDUCED_COLOR_2))


@dataclass(frozen=True)
class PhotoHeader:
    size_wh: tuple[int, int]  # upright
    orientation: int  # the EXIF value, 1 to 8, that turns the stored pixels upright


def is_junk(name: str) -> bool:
    """Whether a file or folder is hidden, or is an operating system's own."""
    return name.startswith(".") or name.casefold() in _JUNK


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in PHOTO_SUFFIXES and not is_junk(path.name)


def walk_files(folder: Path) -> Iterator[Path]:
    """Every file below a folder but the junk, in a fixed order. Links are followed, but not in circles."""
    ancestors = {os.fspath(folder): {folder.resolve()}}
    for parent, folders, files in os.walk(folder, followlinks=True):
        above = ancestors.pop(parent)
        targets = {name: Path(parent, name).resolve() for name in sorted(folders) if not is_junk(name)}
        folders[:] = [name for name, target in targets.items() if target not in above]
        ancestors.update({os.path.join(parent, name): above | {targets[name]} for name in folders})  # noqa: PTH118
        yield from (Path(parent, name) for name in sorted(files) if not is_junk(name))


def placed_photos(given: Iterable[Path]) -> list[tuple[Path, Path]]:
    """The photos that are named, and those in the folders that are, each with its place in an output folder."""
    photos = []
    for path in given:
        if not path.is_dir():
            photos.append((path, Path(path.name)))
        elif found := find_photos(path):
            photos += [(photo, photo.relative_to(path)) for photo in found]
        else:
            raise EdgeplantError(f"{path} holds no JPEG, PNG, WebP, TIFF, BMP or HEIC photo.")
    return photos


def find_photos(folder: Path) -> list[Path]:
    return [path for path in walk_files(folder) if is_photo(path)]


def read_header(path: Path) -> PhotoHeader:
    """The upright size, without decoding the pixels."""
    with open_image(path) as image:
        return _header(image)


def read_photo(path: str | Path, min_side: int | None = None) -> np.ndarray:
    """Decode a photo to (height, width, 3) uint8 BGR, upright by its EXIF orientation. Alpha is dropped.

    With `min_side`, a JPEG may be decoded at 1/2, 1/4 or 1/8 scale if both sides stay that long. For a model,
    `Preprocess.decode` decides that.
    """
    path = Path(path)
    with open_image(path) as image:
        orientation = _header(image).orientation
        if image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L"):
            return turn_upright(_decode_jpeg(path, min(image.size) // min_side if min_side else 1), orientation)
        pixels = _to_bgr(image)
        # Pillow turns a TIFF itself as it loads.
        return pixels if image.format == "TIFF" else turn_upright(pixels, orientation)


def is_plain(path: Path) -> bool:
    """Whether every tool sees the same pixels in this file: an 8-bit JPEG or PNG, named so, that needs no turning."""
    if (expected := {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}.get(path.suffix.lower())) is None:
        return False
    with open_image(path) as image:
        return image.format == expected and image.mode in ("RGB", "L") and image.getexif().get(_ORIENTATION_TAG, 1) == 1


def copy_plainly(path: Path, stem: Path) -> Path:
    """Copy a photo to `stem` and a suffix. One that is not plain is saved again, as JPEG if it was lossy."""
    suffix = path.suffix.lower()
    if is_plain(path):
        return Path(shutil.copyfile(path, f"{stem}{suffix}"))
    lossy = suffix in (".jpg", ".jpeg", ".jfif", ".heic", ".heif")
    suffix, quality = (".jpg", [cv2.IMWRITE_JPEG_QUALITY, 95]) if lossy else (".png", [])
    (copy := Path(f"{stem}{suffix}")).write_bytes(cv2.imencode(suffix, read_photo(path), quality)[1].tobytes())
    return copy


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation to stored pixels, (height, width) or (height, width, channels)."""
    if orientation >= 5:
        pixels = cv2.transpose(pixels)
    flip = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    return pixels if flip is None else cv2.flip(pixels, flip, dst=pixels if orientation >= 5 else None)


def _decode_jpeg(path: Path, most_reduction: int) -> np.ndarray:
    # OpenCV decodes straight into one BGR array: a third of Pillow's memory on a large photo.
    flag = next((flag for factor, flag in _JPEG_REDUCTIONS if factor <= most_reduction), cv2.IMREAD_COLOR)
    pixels = cv2.imdecode(np.frombuffer(path.read_bytes(), np.uint8), flag | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise PhotoError(path, "the JPEG is damaged or cut short")
    return pixels


def _to_bgr(image: Image) -> np.ndarray:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow's convert() would clip to white
        return cv2.cvtColor((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8), cv2.COLOR_GRAY2BGR)
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits a channel")
    rgb = image if image.mode == "RGB" else image.convert("RGB")
    pixels = np.empty((rgb.height, rgb.width, 3), np.uint8)
    for top in range(0, rgb.height, 256):  # in strips, since Pillow makes two more copies of what it hands over
        strip = np.asarray(rgb.crop((0, top, rgb.width, min(top + 256, rgb.height))))
        cv2.cvtColor(strip, cv2.COLOR_RGB2BGR, dst=pixels[top : top + 256])
    return pixels


def _header(image: Image) -> PhotoHeader:
    from PIL.Image import Image

    # The base method reads only what the header holds; PNG's own decodes the whole file to look behind the pixels.
    orientation = Image.getexif(image).get(_ORIENTATION_TAG, 1)
    orientation = int(orientation) if orientation in range(1, 9) else 1
    # Whether Pillow gives a TIFF's size as stored or as turned depends on its version, so ask the tags.
    tags = getattr(image, "tag_v2", None)
    width, height = (tags[256], tags[257]) if tags else image.size
    return PhotoHeader((height, width) if orientation >= 5 else (width, height), orientation)


@functools.cache
def _set_up_pillow() -> None:
    import pillow_heif
    from PIL import Image

    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False)
    # Pillow warns above this many pixels and refuses twice as many; our own limit speaks first.
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextmanager
def open_image(path: Path) -> Iterator[Image]:
    """Open a photo's header. Whatever goes wrong, here or while decoding, becomes a PhotoError."""
    from PIL import Image

    _set_up_pillow()
    too_large = PhotoError(path, f"it is over {MAX_PIXELS // 10**6} megapixels; scale it down or cut it up")
    try:
        # Given a file object, Pillow does not map the file, which it gets wrong for a turned TIFF.
        with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError as error:
        raise too_large from error
    except Image.UnidentifiedImageError as error:
        import mimetypes

        if (mimetypes.guess_type(path)[0] or "").startswith("video/"):
            raise PhotoError(path, "it is a video, which `edgeplant field run BUNDLE --source VIDEO` reads") from error
        raise PhotoError(path, "it is not a JPEG, PNG, WebP, TIFF, BMP or HEIC photo") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, cv2.error) as error:
        raise PhotoError(path, getattr(error, "strerror", None) or str(error).strip()) from error
