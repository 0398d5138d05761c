"""onnxruntime-web's three files, which are fetched once into the cache, and pinned by version and hash."""

from __future__ import annotations

import hashlib
import http.client
import logging
import os
import shutil
import subprocess
import tarfile
import tempfile
import urllib.request
from pathlib import Path

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import cache_folder, sha256_of, write_atomic

log = logging.getLogger("edgeplant")

VERSION = "1.31.1"
PACKAGE = f"onnxruntime-web@{VERSION}"
SCRIPT = "ort.wasm.min.js"  # a page loads this one, and it loads the other two from its own folder
LOADER = "ort-wasm-simd-threaded.mjs"
WASM = "ort-wasm-simd-threaded.wasm"
SHA256 = {
    SCRIPT: "b8a78c408c40da65fdc8ba0846f7b2948e92a4c6d6b23cc8e4165e428ad95443",
    LOADER: "30ed0b5cd1182ede931fea448afb567d4dc705ec957af09f108a2be5f770dac3",
    WASM: "4b884c203b0fa48d057be3332c65513ff85aa3c5bddd6946acc0fab7ecda001d",
}
OFFLINE_VARIABLE = "EDGEPLANT_WEB_ENGINE"
CDN = f"https://cdn.jsdelivr.net/npm/{PACKAGE}/dist"  # the one that ONNX Runtime's manual names
_MAX_FILE_BYTES = 32 * 10**6  # twice the largest; what is cut off there fails its hash
_NPM_TIMEOUT_S = 1800
_SILENCE_S = 60
_REMEDY = (
    f"Try again, or copy {', '.join(SHA256)} from the dist/ of npm's {PACKAGE} into a folder, and set "
    f"{OFFLINE_VARIABLE} to it."
)


def engine_folder(offline: Path | None = None) -> Path:
    """Return a folder with the three files, whose hashes have been checked.

    They are taken from `offline`, or else from the folder that EDGEPLANT_WEB_ENGINE names. With neither, they come from
    the cache, which is filled by the user's npm, or on a machine without npm from the CDN.
    """
    if given := offline or os.environ.get(OFFLINE_VARIABLE):
        return _checked_offline(Path(given).expanduser())
    folder = cache_folder(f"onnxruntime-web-{VERSION}")
    if not _wrong_files(folder):
        return folder
    npm = shutil.which("npm")
    source = "npm" if npm else CDN
    log.info("Fetching the browser's engine, %s, from %s. This is needed once.", PACKAGE, source)
    contents = _from_npm(npm) if npm else {name: _from_cdn(name) for name in SHA256}
    for name, content in contents.items():
        if hashlib.sha256(content).hexdigest() != SHA256[name]:
            raise EdgeplantError(f"The {name} that came from {source} does not have the expected hash. {_REMEDY}")
    for name, content in contents.items():
        write_atomic(folder / name, content)
    return folder


def _wrong_files(folder: Path) -> list[str]:
    """The names of the files that are missing from a folder, or are not the pinned ones."""
    return [name for name in SHA256 if not (folder / name).is_file() or sha256_of(folder / name) != SHA256[name]]


def _checked_offline(given: Path) -> Path:
    """The files may also lie in dist/, as they do in the unpacked package."""
    folder = given / "dist" if (given / "dist" / SCRIPT).is_file() else given
    if wrong := _wrong_files(folder):
        path = folder / wrong[0]
        problem = f"is not that of {PACKAGE}" if path.is_file() else "is missing"
        raise EdgeplantError(f"{path} {problem}. Copy {', '.join(wrong)} there from the dist/ of npm's {PACKAGE}.")
    return folder


def _from_npm(npm: str) -> dict[str, bytes]:
    """`npm pack` only downloads: it installs nothing, and runs none of the package's scripts."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [npm, "pack", PACKAGE, "--ignore-scripts", "--loglevel=error"]
        try:
            subprocess.run(command, cwd=scratch, capture_output=True, timeout=_NPM_TIMEOUT_S, check=True)
            with tarfile.open(Path(scratch, f"onnxruntime-web-{VERSION}.tgz")) as archive:
                return {name: _packed_file(archive, f"package/dist/{name}") for name in SHA256}
        except subprocess.CalledProcessError as error:
            said = " ".join(error.stderr.decode(errors="replace").splitlines()[:3])
            raise EdgeplantError(f"npm could not fetch {PACKAGE} ({said}). {_REMEDY}") from error
        except (OSError, EOFError, KeyError, subprocess.TimeoutExpired, tarfile.TarError) as error:
            raise EdgeplantError(f"npm could not fetch {PACKAGE} ({error}). {_REMEDY}") from error


def _packed_file(archive: tarfile.TarFile, name: str) -> bytes:
    file = archive.extractfile(name)
    return file.read(_MAX_FILE_BYTES) if file else b""


def _from_cdn(name: str) -> bytes:
    url = f"{CDN}/{name}"
    try:
        with urllib.request.urlopen(url, timeout=_SILENCE_S) as response:
            return response.read(_MAX_FILE_BYTES)
    except (OSError, http.client.HTTPException) as error:
        raise EdgeplantError(f"Could not download {url}: {getattr(error, 'reason', error)}. {_REMEDY}") from error
