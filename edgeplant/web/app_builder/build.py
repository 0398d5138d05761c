"""`app`: the files of a static site, and the same app as one file."""

from __future__ import annotations

import gzip
import hashlib
import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeplant.field.settings import Settings
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import cache_folder, write_atomic
from edgeplant.runtime.manifest import Manifest
from edgeplant.web import engine_files
from edgeplant.web.app_builder.description import describe_model, photo_side
from edgeplant.web.app_builder.folder import PAGE, SINGLE_FILE, WORKER, path_by_digest, write_app
from edgeplant.web.app_builder.icons import THEME_COLOUR, icon_png
from edgeplant.web.app_builder.modules import data_address, inlined_modules
from edgeplant.web.app_builder.page import ENGINE, MAIN, SOURCES, Page, integrity_of
from edgeplant.web.app_builder.words import LANGUAGE, NAME, Words
from edgeplant.web.support import files_for_browser

log = logging.getLogger("edgeplant")
MOST_MODEL_MB = 300  # the single file holds it as text, of which a browser takes 512 MB at most
_WEB_MANIFEST = "app.webmanifest"
_ICON_SIDES = (192, 512)
_JAVASCRIPT = "text/javascript"


def build_app(
    bundle: Path, manifest: Manifest, out: Path, words: Words, settings: Settings, unproven: bool
) -> dict[str, Any]:
    """Write the app of a bundle that a browser can run. `unproven` makes it warn that the model failed its gate."""
    model = describe_model(bundle, manifest, settings)
    if model["annotation"] == "label" and not model["healthy"]:
        log.warning(
            "Every class counts as a disease, so the app calls no leaf healthy. Name any that is with --healthy."
        )
    model_files = _model_files(bundle, manifest)
    engine = engine_files.engine_folder()
    payloads = {"engine": _compressed_engine(engine), **model_files}
    paths = {name: path_by_digest(contents, ".bin") for name, contents in payloads.items()}
    large_files = {paths[name]: contents for name, contents in payloads.items()}
    config = {
        "model": model,
        "unproven": unproven,
        "photo_side": photo_side(manifest),
        "has_tiles": manifest.models[0].preprocess.tile_wh is not None,
        "words": words.to_dict(manifest.classes),
        "payloads": [{"name": name, "path": paths[name], "bytes": len(payloads[name])} for name in payloads],
        "engine_loader": data_address((engine / engine_files.LOADER).read_bytes(), _JAVASCRIPT),
    }
    page = Page(words, _modules(engine), config)
    files = _site(page, large_files)
    # The page is loaded a second time, by the service worker.
    first_load_bytes = sum(map(len, files.values())) + len(files[PAGE])
    icon = data_address(icon_png(_ICON_SIDES[0]), "image/png")
    files[SINGLE_FILE] = page.single_file(icon, large_files).encode()
    write_app(out, files, model["bundle"])
    return {
        "folder": str(out),
        "single_file": str(out / SINGLE_FILE),
        "first_load_bytes": first_load_bytes,
        "model_bytes": sum(map(len, model_files.values())),
        "single_file_bytes": len(files[SINGLE_FILE]),
        "language": words.phrase(LANGUAGE).text,
        "bundle": model["bundle"],
        "gate_passed": not unproven,
    }


def _model_files(bundle: Path, manifest: Manifest) -> dict[str, bytes]:
    names = files_for_browser(manifest)
    if sum((bundle / name).stat().st_size for name in names) > MOST_MODEL_MB * 10**6:
        raise EdgeplantError(f"{bundle} is over {MOST_MODEL_MB} MB, the limit for an app. Choose a smaller model.")
    return {f"bundle/{name}": (bundle / name).read_bytes() for name in names}


def _compressed_engine(engine: Path) -> bytes:
    """Compressing takes seconds, so it is done once."""
    cached = cache_folder("app") / f"{engine_files.SHA256[engine_files.WASM]}.gz"
    if not cached.is_file():
        write_atomic(cached, gzip.compress((engine / engine_files.WASM).read_bytes(), mtime=0))
    return cached.read_bytes()


def _modules(engine: Path) -> dict[str, str]:
    # As a module, the engine's script would keep its one variable to itself.
    script = (engine / engine_files.SCRIPT).read_bytes() + b"\nglobalThis.ort = ort;\n"
    return {ENGINE: data_address(script, _JAVASCRIPT), **inlined_modules(SOURCES.parent, MAIN)}


def _site(page: Page, large_files: Mapping[str, bytes]) -> dict[str, bytes]:
    """The worker comes last, since a phone fetches the rest as soon as it sees a new one."""
    icons = {side: icon_png(side) for side in _ICON_SIDES}
    icon_paths = {side: path_by_digest(png, ".png") for side, png in icons.items()}
    cached = {**large_files, **{icon_paths[side]: png for side, png in icons.items()}}
    small_icon = icon_paths[_ICON_SIDES[0]]
    links = {"manifest": _WEB_MANIFEST, "icon": small_icon, "apple-touch-icon": small_icon}
    version = hashlib.sha256(page.hosted(links).encode()).hexdigest()
    release = {
        "version": version,
        "files": [{"path": path, "integrity": integrity_of(contents)} for path, contents in cached.items()],
    }
    return {
        **cached,
        _WEB_MANIFEST: json.dumps(_web_manifest(page.words, icon_paths), indent=2).encode(),
        PAGE: replace(page, config={**page.config, "version": version}).hosted(links).encode(),
        WORKER: f"self.RELEASE = {json.dumps(release)};\n\n".encode() + (SOURCES / WORKER).read_bytes(),
    }


def _web_manifest(words: Words, icon_paths: Mapping[int, str]) -> dict[str, Any]:
    """Its addresses are relative, so that the app works in any folder of a site."""
    return {
        "name": words.phrase(NAME).text,
        "lang": words.phrase(LANGUAGE).text,
        "dir": words.direction,
        "start_url": "./",
        "scope": "./",
        "display": "standalone",
        "theme_color": THEME_COLOUR,
        "background_color": THEME_COLOUR,
        "icons": [
            {"src": path, "sizes": f"{side}x{side}", "type": "image/png", "purpose": purpose}
            for side, path in icon_paths.items()
            for purpose in ("any", "maskable")
        ],
    }
