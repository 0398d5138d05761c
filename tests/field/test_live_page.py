"""The live page, in a browser as narrow as a phone."""

import contextlib
import itertools
import os
import re
import socket
import threading
import time
from types import SimpleNamespace

import psutil
import pytest

from edgeplant import field
from edgeplant.field.invitation import host_in_url
from tests.support import servers
from tests.support.pictures import scanned
from tests.support.scenes import held, until
from tests.support.scripted import tinted
from tests.support.scripted_loop import start_loop

TOKEN = "0123456789+abc&def/#"


@contextlib.contextmanager
def serving(model, **settings):
    """Run a camera that gives frames while `flowing` is set, and ends when `over` is."""
    loop = SimpleNamespace(flowing=threading.Event(), over=threading.Event(), stop=threading.Event())
    loop.address = f"http://127.0.0.1:{(port := servers.free_port())}/"

    def camera():
        for pixels in itertools.cycle(held(tinted("rust", 0), 5)):
            if loop.over.wait(0.1):
                return
            if loop.flowing.is_set():
                yield pixels

    arguments = {"stop": loop.stop, "serve": str(port), "live": True, "stall": 600, **settings}
    (thread := threading.Thread(target=field.run, args=(model, camera()), kwargs=arguments)).start()
    loop.flowing.set()
    until(lambda: socket.create_connection(("127.0.0.1", port)).close() or True)
    try:
        yield loop
    finally:
        loop.over.set()
        thread.join()


def rate_on(page):
    return page.text("#gauges b")


def test_an_old_picture_is_never_live_and_the_end_comes_with_the_logs_counts(model, page, tmp_path):
    field.run(model, [field.Frame(tinted("mildew", 1), photo="yesterday.jpg")], tmp_path / "log")
    with serving(model, out=tmp_path / "log") as loop:
        page.open(loop.address)
        until(lambda: page.text("h1") == "edgeplant, live" and "rust" in page.text("#findings"), 120)
        page.screenshot(tmp_path / "live.png")
        assert page.text("#diagnosis") == "rust 90%" and page.fits_its_width()
        assert page("parseFloat(getComputedStyle(diagnosis).fontSize)") > 30
        until(lambda: rate_on(page) != "\u2013")
        loop.flowing.clear()
        paused = time.monotonic()
        until(lambda: "Not live" in page.text("#age") and time.monotonic() - paused > 3)
        assert rate_on(page) == "\u2013" and page("getComputedStyle(picture).opacity") == "0.35"
        assert float(re.search(r"[\d.]+", page.text("#age"))[0]) >= 2.9
    until(lambda: page.text("#state").startswith("Finished"))
    page.screenshot(tmp_path / "finished.png")
    assert sorted(page.text("#findings").split("\n")) == ["mildew\t1", "rust\t1"] and page.errors == []


def test_a_token_can_be_typed_and_a_stop_is_told(model, page, tmp_path):
    with serving(model, token=TOKEN) as loop:
        page.open(loop.address)
        page.screenshot(tmp_path / "token.png")
        assert page.text("h1") == "This page needs a token" and page.fits_its_width()
        for typed, heading in (("wrong", "That token is wrong"), (f" {TOKEN}", "edgeplant, live")):
            page.click("input")
            page.call("Input.insertText", text=typed)
            page.click("button")
            until(lambda heading=heading: page("document.readyState") == "complete" and page.text("h1") == heading, 60)
        loop.stop.set()
        until(lambda: page.text("#state").startswith("Stopped"))


def test_the_terminals_qr_code_opens_the_page_which_calls_a_killed_loop_unreachable(page, tmp_path):
    (tmp_path / "photos").mkdir()
    terminal, its_end = os.openpty()
    asked = {"source": tmp_path / "photos", "watch": True, "serve": "0", "token": TOKEN}
    with start_loop(tmp_path / "bundle", popen={"stderr": its_end}, **asked) as loop:
        os.close(its_end)
        try:
            shown = b""
            while not ((lines := re.findall(b"231m(.*?)\x1b", shown)) and 2 * len(lines) >= len(lines[0].decode())):
                shown += os.read(terminal, 65536)
            assert TOKEN[:10].encode() not in shown
            page.open(scanned(shown.decode()))
            until(lambda: page.text("h1") == "edgeplant, waiting for a frame", 60)
        finally:
            loop.kill()
            os.close(terminal)
    until(lambda: page.text("#state").startswith("Unreachable"))


@pytest.mark.parametrize(("up", "expected"), [("lo docker0 eth0 wlan0", "4"), ("lo docker0 eth0", "3")])
def test_a_phone_is_given_the_address_on_a_real_network(monkeypatch, up, expected):
    names = ["lo", "docker0", "eth0", "wlan0"]
    addresses = ["127.0.0.1", "192.0.2.2", "192.0.2.3", "192.0.2.4"]
    listed = {
        name: [SimpleNamespace(family=socket.AF_INET, address=each)]
        for name, each in zip(names, addresses, strict=True)
    }
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: listed)
    monkeypatch.setattr(psutil, "net_if_stats", lambda: {name: SimpleNamespace(isup=name in up) for name in names})
    assert host_in_url("0.0.0.0") == f"192.0.2.{expected}"
