"""Fetching the engine's files, here three made-up ones, from a stand-in npm and a stand-in CDN on loopback."""

import functools
import hashlib
import os
import shutil
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.web import engine_files
from edgeplant.web.engine_files import OFFLINE_VARIABLE, PACKAGE, SHA256, VERSION, WASM, engine_folder

CONTENTS = {name: f"the {name}".encode() for name in SHA256}


@pytest.fixture
def dist(tmp_path):
    folder = tmp_path / "package" / "dist"
    folder.mkdir(parents=True)
    for name, content in CONTENTS.items():
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture(autouse=True)
def cdn(dist, tmp_path, monkeypatch):
    """A machine with an empty cache and no npm. Yields the paths that the CDN is asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in CONTENTS.items()}
    monkeypatch.setattr(engine_files, "SHA256", hashes)
    monkeypatch.setenv("EDGEPLANT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv(OFFLINE_VARIABLE, raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=dist)) as server:
        monkeypatch.setattr(engine_files, "CDN", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield asked
        server.shutdown()


def install_npm(tmp_path, script):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "npm").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "bin" / "npm").chmod(0o755)


def install_working_npm(tmp_path):
    with tarfile.open(tmp_path / "packed.tgz", "w:gz") as archive:
        archive.add(tmp_path / "package", "package")
    copy = f"{shutil.which('cp', path=os.defpath)} {tmp_path}/packed.tgz onnxruntime-web-{VERSION}.tgz"
    install_npm(tmp_path, f'echo "$@" >> {tmp_path}/calls; {copy}')


def contents_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_npm_fetches_the_pinned_version_once(tmp_path, cdn):
    install_working_npm(tmp_path)
    assert contents_of(engine_folder()) == contents_of(engine_folder()) == CONTENTS
    (call,) = (tmp_path / "calls").read_text().splitlines()
    assert call.startswith(f"pack {PACKAGE} --ignore-scripts")
    assert cdn == []


def test_without_npm_the_cdn_gives_them_once_and_again_when_the_cache_is_damaged(cdn):
    folder = engine_folder()
    assert contents_of(engine_folder()) == CONTENTS
    assert len(cdn) == 3
    (folder / WASM).write_bytes(b"half")
    assert contents_of(engine_folder()) == CONTENTS


@pytest.mark.parametrize("has_npm", [True, False])
def test_a_file_with_another_hash_never_enters_the_cache(tmp_path, dist, has_npm):
    (dist / WASM).write_bytes(b"another build")
    if has_npm:
        install_working_npm(tmp_path)
    with pytest.raises(EdgeplantError, match=f"{WASM} that came from .* does not have the expected hash"):
        engine_folder()
    assert [path for path in (tmp_path / "cache").rglob("*") if path.is_file()] == []


@pytest.mark.parametrize(("script", "said"), [("echo no network >&2; exit 1", "no network"), ("true", "No such file")])
def test_a_failing_npm_is_quoted_with_the_way_around_it(tmp_path, cdn, script, said):
    install_npm(tmp_path, script)
    with pytest.raises(EdgeplantError, match=f"npm could not fetch .*{said}.*{OFFLINE_VARIABLE}"):
        engine_folder()
    assert cdn == []


def test_a_failing_cdn_is_named_with_the_way_around_it(dist):
    (dist / WASM).unlink()
    with pytest.raises(EdgeplantError, match=f"Could not download http://127.*{WASM}.*{OFFLINE_VARIABLE}"):
        engine_folder()


def test_a_folder_is_taken_offline_and_checked(dist, cdn, monkeypatch):
    assert engine_folder(dist) == engine_folder(dist.parent) == dist
    monkeypatch.setenv(OFFLINE_VARIABLE, str(dist))
    assert engine_folder() == dist
    (dist / WASM).write_bytes(b"another build")
    with pytest.raises(EdgeplantError, match=f"{WASM} is not that of {PACKAGE}"):
        engine_folder()
    (dist / WASM).unlink()
    with pytest.raises(EdgeplantError, match=f"{WASM} is missing"):
        engine_folder()
    assert cdn == []
