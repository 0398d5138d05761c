"""A photo with the result that its bundle gives, for testing an app from end to end. It needs only the base install.

It is made from the reference inputs that the bundle holds already, so it shows no more of anyone's photos than those
do. And it is made to catch the two usual mistakes: it is stored on its side, with an EXIF tag that turns it upright,
and it has a fine pattern that only an antialiased resize evens out.
"""

from __future__ import annotations

import io
from collections.abc import Callable

import cv2
import numpy as np
from PIL import ExifTags, Image

from edgeplant.pipeline.export.staged import StagedBundle
from edgeplant.runtime.files import write_atomic, write_document
from edgeplant.runtime.manifest import Manifest
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.results import Result

FORMAT_VERSION = 1
PHOTO = "reference.jpg"
EXPECTED = "reference.json"
_SCALE = 2.6  # times the input: far enough for antialiasing to matter, and no whole number
_MOST_SIDE = 1400  # which keeps the file small, and below the size at which a JPEG is decoded smaller
_PATTERN = 24  # levels lighter and darker, as on a chessboard of single pixels
_QUALITY = 75
_TURN_RIGHT = 6  # the EXIF orientation of a phone that is held upright


def write_reference_photo(bundle: StagedBundle, portable: Callable[[np.ndarray], Result] | None = None) -> None:
    """Write both files into the bundle's folder. `portable` gives the answer of its portable model for a BGR photo."""
    loaded = bundle.open()
    with np.load(bundle.folder / bundle.manifest.models[0].references) as stored:
        inputs = stored["inputs"]
    for pixels in inputs:  # the first in which the model finds something
        jpeg = _encoded(_as_photo(pixels, bundle.manifest))
        bgr = read_photo(jpeg)
        result = loaded.predict_frame(bgr, PHOTO)
        if result.labels and not result.unsure:
            break
    expected = {"size_wh": bgr.shape[1::-1], "result": result.to_dict()}
    if portable is not None:
        expected["portable"] = portable(bgr).to_dict() | {"image": PHOTO}
    write_atomic(bundle.folder / PHOTO, jpeg)
    write_document(bundle.folder / EXPECTED, FORMAT_VERSION, expected)


def _as_photo(pixels: np.ndarray, manifest: Manifest) -> np.ndarray:
    """Enlarge a model's input to an RGB photo in the shape of a typical one, or of a tile."""
    preprocess = manifest.models[0].preprocess
    shape_wh = np.array(preprocess.tile_wh or manifest.photo_size_wh)
    window = preprocess.layout((int(shape_wh[0]), int(shape_wh[1]))).windows[0]
    (x, y), (width, height) = window.corner_xy, window.size_wh
    shown = pixels[y : y + height, x : x + width]
    scale = min(_SCALE * max(window.size_wh / shape_wh), _MOST_SIDE / max(shape_wh))
    if preprocess.tile_wh:  # a tile is counted in the photo's own pixels
        scale = 1.0
    photo = cv2.resize(shown, np.maximum(1, np.round(shape_wh * scale)).astype(int).tolist())
    if preprocess.color == "bgr":
        photo = photo[..., ::-1]
    if not preprocess.antialias or photo.shape[1] <= 2 * width:  # nothing would even the pattern out
        return photo
    chessboard = np.indices(photo.shape[:2]).sum(axis=0) % 2 * 2 - 1
    return (photo + _PATTERN * chessboard[..., None]).clip(0, 255).astype(np.uint8)


def _encoded(rgb: np.ndarray) -> bytes:
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = _TURN_RIGHT
    file = io.BytesIO()
    # Decoders differ in how they enlarge colour that is stored at half size.
    Image.fromarray(np.rot90(rgb)).save(file, "JPEG", quality=_QUALITY, subsampling="4:4:4", optimize=True, exif=exif)
    return file.getvalue()
