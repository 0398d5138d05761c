"""Against a loopback server, with small archives that are laid out as the makers' repositories are."""

import io
import json
import stat
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from edgeplant import EdgeplantError
from edgeplant.cli.data import fetch as command
from edgeplant.data.fetch import LIMITS
from edgeplant.data.public_datasets import PUBLIC_DATASETS
from edgeplant.workflows._fetch import fetch
from edgeplant.workflows._inspect import inspect_data


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    reply, ended = SimpleNamespace(body=b"", status=200, headers=None, stall=False), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(reply.status)
            for header in ({"Content-Length": len(reply.body)} if reply.headers is None else reply.headers).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.body)
            ended.wait(5 * reply.stall)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        reply.url = f"http://127.0.0.1:{listener.server_port}/repository.zip"
        yield reply
        ended.set()
        listener.shutdown()


def encoded(pixels, kind):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def photo(seed):
    return encoded(np.random.default_rng(seed).integers(0, 256, (30, 40, 3), np.uint8), "JPEG")


def voc(width=40, right=20):
    corners = f"<xmin>2</xmin><ymin>3</ymin><xmax>{right}</xmax><ymax>25</ymax>"
    return (
        f"<annotation><filename>old.jpg</filename><size><width>{width}</width><height>30</height></size>"
        f"<object><name>Corn rust leaf</name><bndbox>{corners}</bndbox></object></annotation>"
    )


def archive(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in files.items():
            file.writestr(name if isinstance(name, zipfile.ZipInfo) else f"repository-master/{name}", content)
    return buffer.getvalue()


GOOD = {"TEST/a.jpg": photo(0), "TEST/a.xml": voc()}


def test_the_help_lists_every_dataset():
    assert all(f"{name} " in command.help for name in PUBLIC_DATASETS)


def test_plantdoc(server, run, tmp_path):
    stems = ["IMG_1.JPG?1507", "Leaf", "leaf", "long" * 70, "long" * 71, "49%20Leafmold"]
    files = {f"TRAIN/{stem}.jpg": photo(seed) for seed, stem in enumerate(stems, 1)}
    files |= {f"TRAIN/{stem}.xml": voc() for stem in stems}
    files |= {"TRAIN/Leaf.xml": voc(width=0), "TRAIN/leaf.xml": voc(right=2), "TRAIN/lost.xml": voc()}
    files |= {"TEST/bare.jpg": photo(9), "TEST/page.jpg": "<html>", "TEST/page.xml": voc(), "test_labels.csv": "x"}
    files |= {"TEST/cut.jpg": photo(10), "TEST/cut.xml": voc()[:50], "LICENSE.txt": "Attribution"}
    server.body = archive(files | GOOD)
    result = run("fetch", "plantdoc", "--out", tmp_path / "out", "--url", server.url)
    credit = (tmp_path / "out/CREDIT.md").read_text()
    assert all(words in text for words in ("Pratik Kayal", "CC BY 4.0") for text in (result.stdout, credit))
    assert all(name in credit for name in ("IMG_1.JPG?1507", "lost.xml", "bare.jpg", "page.jpg", "cut.jpg", "Leaf.xml"))
    assert (tmp_path / "out/LICENSE").read_text() == "Attribution"
    assert (tmp_path / "out/train/IMG_1.JPG_1507.jpg").read_bytes() == photo(1)
    assert len({path.name.lower() for path in tmp_path.glob("out/train/*")}) == 12
    found = inspect_data(tmp_path / "out")
    assert (found.format, found.images, found.classes, found.splits["test"]) == ("voc", 7, {"Corn rust leaf": 6}, 1)
    assert (found.skipped, found.unlabelled) == ((), ())
    assert inspect_data("plantdoc", overrides={"data.root": tmp_path / "out"}) == found


def test_plantdoc_classes(server, tmp_path):
    server.body = archive({"test/Apple leaf/a?b.jpg": photo(1), "test/grape leaf/a.jpg": photo(2), "x.png": photo(3)})
    fetch("plantdoc-classes", tmp_path / "out", server.url)
    assert inspect_data(tmp_path / "out").classes == {"Apple leaf": 1, "grape leaf": 1}


@pytest.mark.parametrize(
    ("name", "classes", "left_out"),
    [
        ("bracol", {"healthy": 1, "miner": 1}, 1),
        ("bracol-leaves", {"healthy": 2, "cercospora": 2}, 1),
        ("bracol-lesions", {"background": 1, "leaf": 1, "symptom": 1}, 1),
    ],
)
def test_bracol(name, classes, left_out, server, run, tmp_path):
    mask = np.zeros((30, 40, 3), np.uint8)
    mask[5:25, 5:35], mask[10:15, 10:15] = (0, 176, 0), (255, 0, 0)
    legend = {"colors": [[0, 0, 0], [0, 176, 0], [255, 0, 0]], "class_names": ["background", "leaf", "symptom"]}
    rows = "1,0,0,0,0,0,0\r\n2,4,0,1,0,1,2\r\n3,4,0,0,0,1,1\r\n4,0,0,0,0,0,0\r\n"
    files = {
        "classification/dataset/symptom/test/1_health/15_1054_0207_0237_0247.jpg": photo(11),
        "classification/dataset/symptom/test/2_miner/23_1230_0508_0232_0229.jpg": photo(12),
        "classification/dataset/symptom/test/2_miner/bmin029.jpg": photo(13),
        "classification/dataset/dataset.csv": f"id,predominant_stress,miner,rust,phoma,cercospora,severity\r\n{rows}",
        **{f"classification/dataset/leaf/{leaf}.jpg": photo(leaf) for leaf in range(1, 6)},
        "segmentation/dataset/annotations-info.txt": json.dumps(legend),
        "segmentation/dataset/images/test/1.jpg": photo(1),
        "segmentation/dataset/images/test/2.jpg": photo(2),
        "segmentation/dataset/annotations/test/1_mask.png": encoded(mask, "PNG"),
        "app/assets/logo.png": photo(14),
    }
    server.body, server.headers = archive(files), {}
    result = json.loads(run("fetch", name, "--out", tmp_path / "out", "--url", server.url, "--json").stdout)
    assert len(result["left_out"]) == left_out
    assert "Krohling" in result["credit"]
    assert inspect_data(tmp_path / "out").classes == classes
    assert inspect_data("bracol", overrides={"data.root": tmp_path / "out"}).classes == classes


def test_links_are_not_made(server, tmp_path):
    link = zipfile.ZipInfo("repository-master/TEST/b.jpg")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    server.body = archive(GOOD | {link: str(tmp_path / "private.jpg"), "TEST/b.xml": voc()})
    (tmp_path / "private.jpg").write_bytes(photo(1))
    result = fetch("plantdoc", tmp_path / "out", server.url)
    assert sorted(path.name for path in tmp_path.glob("out/test/*")) == ["a.jpg", "a.xml"]
    assert "it is a link" in [entry.reason for entry in result.left_out]


WHOLE = archive(GOOD)


@pytest.mark.parametrize(
    ("reply", "limits", "message"),
    [
        ({"body": WHOLE[:500], "headers": {"Content-Length": len(WHOLE)}}, {}, "was cut at 500"),
        ({"body": b"ffff\r\n" + WHOLE[:500], "headers": {"Transfer-Encoding": "chunked"}}, {}, "was cut"),
        ({"body": WHOLE[:500], "headers": {}}, {}, "whole zip"),
        ({"body": WHOLE[:500], "headers": {}, "stall": True}, {"silence_s": 0.2}, "timed out"),
        ({"body": WHOLE[:200] + bytes(50) + WHOLE[250:]}, {}, "is damaged"),
        ({"status": 404}, {}, "answered 404"),
        ({"body": WHOLE}, {"download_s": -1}, "too slow"),
        ({"body": WHOLE}, {"total_bytes": 100}, "too large"),
        ({"body": WHOLE, "headers": {}}, {"total_bytes": 100}, "too large"),
        ({"body": archive({"TEST/a.jpg": bytes(10**6)})}, {"total_bytes": 10**4}, "unpacks to"),
        ({"body": WHOLE}, {"file_bytes": 100}, "over 100 bytes"),
        ({"body": archive({"README.md": "other"})}, {}, "none of plantdoc's photos"),
        ({"body": archive(GOOD | {"TEST/../../../up.jpg": photo(1)})}, {}, "leaves its folder"),
        ({"body": archive(GOOD | {"TEST/..\\..\\..\\up.jpg": photo(1)})}, {}, "leaves its folder"),
        ({"body": archive(GOOD | {zipfile.ZipInfo("/up.jpg"): photo(1)})}, {}, "leaves its folder"),
    ],
)
def test_a_failed_fetch_leaves_nothing(reply, limits, message, server, tmp_path, monkeypatch):
    vars(server).update(reply)
    monkeypatch.setattr("edgeplant.data.fetch.LIMITS", replace(LIMITS, **limits))
    with pytest.raises(EdgeplantError, match=message):
        fetch("plantdoc", tmp_path / "out", server.url)
    assert not list(tmp_path.iterdir())


def test_mistakes_are_named(server, run, tmp_path):
    assert "'plantdoc'" in run("fetch", "plantdok", "--out", tmp_path / "out", "--url", server.url, code=1).stderr
    assert "https://" in run("fetch", "plantdoc", "--out", tmp_path / "out", "--url", "a.zip", code=1).stderr
    (tmp_path / "a.zip").write_bytes(WHOLE)
    assert "not empty" in run("fetch", "plantdoc", "--out", tmp_path, "--url", server.url, code=1).stderr
    run("fetch", "plantdoc", "--out", tmp_path / "out", "--url", (tmp_path / "a.zip").as_uri())
