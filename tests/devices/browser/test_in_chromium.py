"""The commands against a real browser."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import cv2
import numpy as np
import pytest
from PIL import Image

import edgeplant
from edgeplant import workflows
from edgeplant.devices.browser import link as browser_link
from edgeplant.devices.browser import seat
from edgeplant.devices.browser.messages import BadMessageError, Fields
from edgeplant.devices.browser.results import read_result
from edgeplant.devices.device import resolve_device
from edgeplant.devices.link import link_to
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.errors import DeviceError, PhotoError
from edgeplant.runtime.selftest import cases
from tests.support.scenes import until

NOT_NATIVE = "a browser's time, and not a native app's"


@pytest.fixture
def link(phone):
    with closing(link_to(resolve_device("browser"))) as opened:
        yield opened


def test_profile_prints_one_address_and_the_page_shows_the_end(phone, cli, bundle_of):
    phone.host = "leaves.test"
    done = cli("profile", bundle_of(), "--device", "browser", "--duration", "0.3s", "--json")
    (address,) = phone.addresses
    assert address.startswith("http://127.0.0.1:") and address in done.stderr and NOT_NATIVE in done.stderr
    profile = json.loads(done.stdout)
    assert 0 < profile["engine_ms"]["p50"] < profile["latency_ms"]["p50"]
    assert profile["calls"] / profile["fps"] >= 0.3 and profile["peak_rss_bytes"] is None
    until(lambda: phone.headline() == "The command has ended")
    assert not phone.page("isSecureContext")
    assert bundle_of().name in phone.page.text("#timings") and phone.page.fits_its_width()


def test_every_tasks_answer_arrives_whole(link, tmp_path):
    photo = tmp_path / "leaf.png"
    cv2.imwrite(str(photo), cases.photo())
    for case in cases.CASES:
        case.write_bundle(tmp_path / case.task, ENGINES["onnxruntime"], "fp32")
        there = link.predictor(tmp_path / case.task, check=False)(photo)
        case.check(there)
        here = edgeplant.load(tmp_path / case.task).predict(photo)
        assert (there.produces, there.labels, there.votes) == (here.produces, here.labels, here.votes)
        assert there.severity == pytest.approx(here.severity, abs=1e-3)


def test_photos_of_any_kind_are_scored_and_a_damaged_one_is_named(link, bundle_of, leaves, tmp_path):
    photo = min(leaves.rglob("*.jpg"))
    turned = Image.Exif()
    turned[0x0112] = 6
    with Image.open(photo) as image:
        image.save(tmp_path / "leaf.tif")
        image.resize((120, 80)).save(tmp_path / "turned.jpg", exif=turned)
    (tmp_path / "cut.jpg").write_bytes(photo.read_bytes()[:1000])
    predict = link.predictor(bundle_of())
    with pytest.raises(PhotoError):
        predict(tmp_path / "cut.jpg")
    for name in ("leaf.tif", "turned.jpg"):
        here = edgeplant.load(bundle_of()).predict(tmp_path / name)
        np.testing.assert_allclose(predict(tmp_path / name).probabilities, here.probabilities, atol=0.02)


def test_a_browser_that_cannot_run_the_engine_is_blamed_and_not_the_model(link, tmp_path, monkeypatch):
    """A search would otherwise spend its whole budget on trials that all fail."""
    (tmp_path / "unknown.wasm").write_bytes(b"\0asm\xff\0\0\0")  # of a version that no browser has
    files = browser_link.page_files() | {"engine/ort-wasm-simd-threaded.wasm": tmp_path / "unknown.wasm"}
    monkeypatch.setattr(browser_link, "page_files", lambda: files)
    cases.CASES[0].write_bundle(tmp_path / "bundle", ENGINES["onnxruntime"], "fp32")
    with pytest.raises(DeviceError, match=r"cannot start the engine.*WebAssembly is not turned off"):
        link.measure([tmp_path / "bundle"], link.device.plan(seconds=0.1))


@pytest.mark.parametrize("lengths", [[1], [2**31 - 1], [-1], []])
def test_a_class_map_that_is_not_the_photos_is_refused(lengths, tmp_path):
    cases.CASES[3].write_bundle(tmp_path, ENGINES["onnxruntime"], "fp32")
    like = edgeplant.load(tmp_path).predict_frame(cases.photo())
    sent = {"probabilities": [0] * 4, "labels": [], "class_map": {"values": [0], "lengths": [6]}}
    assert read_result(Fields(sent), like, (3, 2)).segments.areas.tolist() == [6, 0, 0, 0]
    with pytest.raises(BadMessageError):
        read_result(Fields(sent | {"class_map": {"values": [0], "lengths": lengths}}), like, (3, 2))


@pytest.mark.long
def test_an_export_for_a_browser_keeps_all_8_bits_and_scores_there_as_on_a_host_that_would_overflow(
    phone, cli, run, leaves, tmp_path, monkeypatch
):
    for module in ("presets", "conversion"):
        monkeypatch.setattr(f"edgeplant.compress.{module}.cpu_kind", lambda: "x86-avx2")
    assert NOT_NATIVE in cli("export", run.folder, "--device", "browser", "--out", tmp_path / "bundle").stdout
    manifest = edgeplant.load(tmp_path / "bundle").manifest
    info = manifest.export_info
    assert (info.calibration["reduce_range"], info.stand_in) == (False, "onnxruntime")
    assert info.on_device.device["cpu_kind"] == "wasm" and info.on_device.answer_difference < 0.05
    evaluation = workflows.evaluate(tmp_path / "bundle", leaves, "val", device="browser")
    assert evaluation.score.metrics["accuracy"] == pytest.approx(
        manifest.scores["val"]["metrics"]["accuracy"], abs=0.03
    )
    assert "in the browser Chrome" in evaluation.scored_on


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["export", "--engine", "openvino"], "takes only onnxruntime"),
        (["search", "--engine", "openvino"], "takes only onnxruntime"),
        (["search", "--objective", "memory"], "cannot measure memory"),
    ],
)
def test_what_cannot_work_is_refused_before_anyone_is_waited_for(arguments, message, cli, run, leaves, tmp_path):
    command, *flags = arguments
    source = run.folder if command == "export" else leaves
    failed = cli(command, source, *flags, "--device", "browser?wait_timeout=1s", "--out", tmp_path / "out", code=1)
    assert message in failed.stderr and "http" not in failed.stderr


@pytest.mark.parametrize(
    "mishap",
    ["hidden", pytest.param("stopped", marks=pytest.mark.slow), pytest.param("offline", marks=pytest.mark.long)],
)
def test_a_timing_that_is_disturbed_is_taken_again(mishap, phone, link, bundle_of, caplog, monkeypatch):
    monkeypatch.setattr(seat, "SILENCE_S", 60)  # so the page itself must notice
    bundle = bundle_of()
    link.survey()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(link.measure, [bundle], link.device.plan(seconds=2.5))
        until(lambda: phone.page("document.querySelector('progress')?.value") > 0, 60)
        paused_s = link.paused_s
        with getattr(phone, mishap)():
            time.sleep(2)
        back = time.monotonic()
        future.result()
    assert time.monotonic() - back > 2.5
    assert link.paused_s - paused_s >= 2 and "Paused for browser" in caplog.text


@pytest.mark.slow
def test_a_page_on_the_browsers_own_machine_can_have_threads(link, bundle_of):
    for threads in (2, 1):
        (profile,) = link.measure([bundle_of()], link.device.plan(seconds=0.1, threads=threads))
        assert profile.device["threads"] == threads and profile.answer_difference < 0.05
