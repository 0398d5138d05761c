"""Find photos, and read them upright as 8-bit BGR."""

from __future__ import annotations

import functools
import importlib.util
import io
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
from edgeplant.runtime.jpeg_damage import has_zeroed_block

if TYPE_CHECKING:
    from PIL.Image import Image

PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".heic", ".heif", ".avif"}
)
PHOTO_TYPES = "JPEG, PNG, WebP, TIFF, BMP, HEIC or AVIF"
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".m2ts", ".ts", ".3gp", ".wmv", ".flv"}
    | {".h264", ".264", ".h265", ".hevc", ".mjpeg", ".mjpg"}  # raw streams
    | {".h264", ".264", ".h265", ".hevc", ".mjpeg", ".mjpg"}  # bare streams, as a Raspberry Pi records them
)
IN_MEMORY = "<photo in memory>"  # stands for the path in an error
LFS_POINTER = "it is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository"
MAX_PIXELS = 200_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "HEIF", "AVIF")
_JUNK = frozenset({"thumbs.db", "desktop.ini", "__macosx", "@eadir"})
_PLAIN_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}
_LOSSY_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".heic", ".heif", ".avif"})
_JPEG_QUALITY = 95
_STRIP_ROWS = 256
_WIDTH_TAG = 0x0100
_HEIGHT_TAG = 0x0101
_ORIENTATION_TAG = 0x0112
_FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # EXIF orientation -> cv2.flip's code, after any transposition
_JPEG_REDUCTIONS = ((8, cv2.IMREAD_REDUCED_COLOR_8), (4, cv2.IMREAD_REDUCED_COLOR_4), (2, cv2.IMREAD_REDUCED_COLOR_2))


@dataclass(frozen=True)
class PhotoHeader:
    size_wh: tuple[int, int]  # upright
    orientation: int  # the EXIF value, 1 to 8, that turns the stored pixels upright


def is_junk(name: str) -> bool:
    """Tell whether a file or folder is hidden, or is an operating system's own."""
    return name.startswith(".") or name.casefold() in _JUNK


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in PHOTO_SUFFIXES and not is_junk(path.name)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir()


def is_lfs_pointer(path: Path) -> bool:
    """Tell whether a file is the few lines that a clone without Git LFS leaves in a large file's place."""
    with path.open("rb") as file:
        return file.read(64).startswith(b"version https://git-lfs.")


def walk_files(folder: Path) -> Iterator[Path]:
    """Yield every file below a folder but the junk, in a fixed order. Links are followed, but not in circles."""
    ancestors = {os.fspath(folder): {folder.resolve()}}
    for parent, folders, files in os.walk(folder, followlinks=True):
        above = ancestors.pop(parent)
        targets = {name: Path(parent, name).resolve() for name in sorted(folders) if not is_junk(name)}
        folders[:] = [name for name, target in targets.items() if target not in above]
        ancestors.update({os.path.join(parent, name): above | {targets[name]} for name in folders})  # noqa: PTH118
        yield from (Path(parent, name) for name in sorted(files) if not is_junk(name))


def placed_photos(given: Iterable[Path]) -> list[tuple[Path, Path]]:
    """List the photos that are named or lie in a named folder, each with its relative path in an output folder."""
    photos = []
    for path in given:
        if not path.is_dir():
            photos.append((path, Path(path.name)))
        elif found := find_photos(path):
            photos += [(photo, photo.relative_to(path)) for photo in found]
        else:
            raise EdgeplantError(f"{path} holds no {PHOTO_TYPES} photo.")
    return photos


def find_photos(folder: Path) -> list[Path]:
    return [path for path in walk_files(folder) if is_photo(path)]


def read_header(path: Path | bytes) -> PhotoHeader:
    """Read a photo's upright size and orientation, without decoding its pixels."""
    with open_image(path) as image:
        return _header(image)


def read_photo(path: str | Path | bytes, min_side: int | None = None) -> np.ndarray:
    """Decode a photo's file or its contents to (height, width, 3) uint8 BGR, upright by its EXIF. Alpha is dropped.

    With `min_side`, a JPEG may be decoded at 1/2, 1/4 or 1/8 scale if both sides stay that long. For a model,
    `Preprocess.decode` decides that.
    """
    if not isinstance(path, bytes):
        path = Path(path)
    with open_image(path) as image:
        if image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L"):
            max_reduction = min(image.size) // min_side if min_side else 1
            return turn_upright(_decode_jpeg(path, max_reduction), _header(image).orientation)
        return upright_bgr(image)


def upright_bgr(image: Image) -> np.ndarray:
    """Convert a PIL image as `read_photo` would its file."""
    orientation = _header(image).orientation
    pixels = _to_bgr(image)
    # Pillow turns a TIFF itself as it loads.
    return pixels if image.format == "TIFF" else turn_upright(pixels, orientation)


def is_plain(path: Path) -> bool:
    """Tell whether every tool sees the same pixels in a file: an 8-bit JPEG or PNG, named so, that needs no turning."""
    expected = _PLAIN_FORMATS.get(path.suffix.lower())
    if expected is None:
        return False
    with open_image(path) as image:
        return image.format == expected and image.mode in ("RGB", "L") and image.getexif().get(_ORIENTATION_TAG, 1) == 1


def copy_plainly(path: Path, stem: Path) -> Path:
    """Copy a photo to `stem` and a suffix. One that is not plain is saved again, as JPEG if it was lossy."""
    suffix = path.suffix.lower()
    if is_plain(path):
        return Path(shutil.copyfile(path, f"{stem}{suffix}"))
    if suffix in _LOSSY_SUFFIXES:
        copy = Path(f"{stem}.jpg")
        _, encoded = cv2.imencode(".jpg", read_photo(path), [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
    else:
        copy = Path(f"{stem}.png")
        _, encoded = cv2.imencode(".png", read_photo(path))
    copy.write_bytes(encoded.tobytes())
    return copy


def swaps_sides(orientation: int) -> bool:
    """Tell whether an EXIF orientation transposes the picture, so that its width becomes its height."""
    return orientation >= 5


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation to stored pixels, (height, width) or (height, width, channels)."""
    flip = _FLIP_CODES.get(orientation)
    if not swaps_sides(orientation):
        return pixels if flip is None else cv2.flip(pixels, flip)
    transposed = cv2.transpose(pixels)  # our own copy, so it can be flipped in place
    return transposed if flip is None else cv2.flip(transposed, flip, dst=transposed)


def _decode_jpeg(path: Path | bytes, max_reduction: int) -> np.ndarray:
    # OpenCV decodes straight into one BGR array: a third of Pillow's memory on a large photo.
    flag = next((flag for factor, flag in _JPEG_REDUCTIONS if factor <= max_reduction), cv2.IMREAD_COLOR)
    contents = path if isinstance(path, bytes) else path.read_bytes()
    pixels = cv2.imdecode(np.frombuffer(contents, np.uint8), flag | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise PhotoError(_name_of(path), "the JPEG is damaged or cut short")
    if has_zeroed_block(contents):
        raise PhotoError(_name_of(path), "the JPEG is damaged: a block of it has been overwritten with zeros")
    return pixels


def _name_of(photo: Path | bytes) -> Path | str:
    return IN_MEMORY if isinstance(photo, bytes) else photo


def _to_bgr(image: Image) -> np.ndarray:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow's convert() would clip to white
        return cv2.cvtColor((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8), cv2.COLOR_GRAY2BGR)
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits a channel")
    rgb = image if image.mode == "RGB" else image.convert("RGB")
    pixels = np.empty((rgb.height, rgb.width, 3), np.uint8)
    for top in range(0, rgb.height, _STRIP_ROWS):  # in strips, since Pillow makes two more copies of what it hands over
        bottom = min(top + _STRIP_ROWS, rgb.height)
        strip = np.asarray(rgb.crop((0, top, rgb.width, bottom)))
        cv2.cvtColor(strip, cv2.COLOR_RGB2BGR, dst=pixels[top:bottom])
    return pixels


def _header(image: Image) -> PhotoHeader:
    from PIL.Image import Image

    # The base method reads only what the header holds; PNG's own decodes the whole file to look behind the pixels.
    orientation = Image.getexif(image).get(_ORIENTATION_TAG, 1)
    orientation = int(orientation) if orientation in range(1, 9) else 1
    # Whether Pillow gives a TIFF's size as stored or as turned depends on its version, so ask the tags.
    tags = getattr(image, "tag_v2", None)
    width, height = (tags[_WIDTH_TAG], tags[_HEIGHT_TAG]) if tags else image.size
    size_wh = (height, width) if swaps_sides(orientation) else (width, height)
    return PhotoHeader(size_wh, orientation)


@functools.cache
def _set_up_pillow() -> None:
    import pillow_heif
    from PIL import Image

    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False)
    if not importlib.util.find_spec("PIL.AvifImagePlugin"):  # a device's own Pillow may be older than AVIF
        Image.register_open("AVIF", Image.open, lambda prefix: False)  # type: ignore[arg-type]
    # Pillow warns above this many pixels and refuses twice as many; our own limit speaks first.
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextmanager
def open_image(photo: Path | bytes) -> Iterator[Image]:
    """Open a photo's header. Whatever goes wrong, here or while decoding, becomes a PhotoError."""
    from PIL import Image

    _set_up_pillow()
    path = _name_of(photo)
    too_large = PhotoError(path, f"it is over {MAX_PIXELS // 10**6} megapixels; scale it down or cut it up")
    try:
        # Given a file object, Pillow does not map the file, which it gets wrong for a turned TIFF.
        opened = io.BytesIO(photo) if isinstance(photo, bytes) else photo.open("rb")
        with opened as file, Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError as error:
        raise too_large from error
    except Image.UnidentifiedImageError as error:
        if is_video(Path(path)):
            raise PhotoError(path, "it is a video, which `edgeplant predict` and `edgeplant field run` read") from error
        if isinstance(photo, Path) and is_lfs_pointer(photo):
            raise PhotoError(path, LFS_POINTER) from error
        raise PhotoError(path, f"it is not a {PHOTO_TYPES} photo") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, cv2.error) as error:
        if isinstance(error, OSError) and error.strerror:
            raise PhotoError(path, error.strerror) from error
        raise PhotoError(path, str(error).strip()) from error
