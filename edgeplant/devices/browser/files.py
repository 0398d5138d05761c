"""The files that a page may fetch, each under its name. No name from a request is ever made into a path."""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np

from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.manifest import MANIFEST
from edgeplant.runtime.photos import open_image, read_photo
from edgeplant.web import RUNTIME_FOLDER, engine_files
from edgeplant.web.support import files_for_browser

Files = dict[str, Path | bytes]
_PAGE_FOLDER = RUNTIME_FOLDER.with_name("device")
_USUAL_FORMATS = ("JPEG", "MPO", "PNG")


def page_files() -> dict[str, Path]:
    """The page, the runtime and the engine, which is fetched if it is not in the cache."""
    engine = engine_files.engine_folder()
    files = {f"engine/{name}": engine / name for name in engine_files.SHA256}
    for folder in (_PAGE_FOLDER, RUNTIME_FOLDER):
        files |= {f"{folder.name}/{path.name}": path for path in folder.iterdir()}
    return files


def bundle_files(bundle: Bundle) -> tuple[str, Files]:
    """Return a name for the bundle's folder that no other bundle has, and the files that are needed to run it."""
    folder = f"bundles/{sha256_of(bundle.folder / MANIFEST)}"
    return folder, {f"{folder}/{name}": bundle.folder / name for name in files_for_browser(bundle.manifest)}


def photo_file(photo: Path) -> Path | bytes:
    """A photo as it is, or as a PNG if not every browser opens its kind. Raises PhotoError if it is damaged."""
    with open_image(photo) as image:
        is_usual = image.format in _USUAL_FORMATS and image.mode in ("RGB", "L")
    if not is_usual:
        return as_png(read_photo(photo))
    read_photo(photo, min_side=1)  # a browser would show what is left of a damaged one, and say nothing
    return photo


def as_png(bgr: np.ndarray) -> bytes:
    return cv2.imencode(".png", bgr)[1].tobytes()
