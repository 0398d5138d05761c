"""The address, the token, and the bounds on what a client may send."""

import contextlib
import json
import socket
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeplant import EdgeplantError
from edgeplant.devices.browser import server, terminal
from edgeplant.devices.browser.messages import BadMessageError, Fields
from edgeplant.devices.browser.visitors import Call, Visitor
from edgeplant.devices.device import Address, resolve_device
from edgeplant.devices.link import link_to
from tests.support.made_up_page import MadeUpPage
from tests.support.pictures import scanned
from tests.support.scenes import until


@pytest.fixture
def page(start):
    _, address, surveyed = start(lambda link: link.survey())
    page = MadeUpPage(address)
    page.call()
    surveyed.result()
    return page


@pytest.mark.parametrize(
    ("text", "host", "port"),
    [
        ("browser", "", None),
        ("Browser://8090", "127.0.0.1", 8090),
        ("browser://localhost:8090/", "127.0.0.1", 8090),
        ("phone-browser@browser://0.0.0.0", "0.0.0.0", None),
        ("browser://[::1]:8090", "::1", 8090),
    ],
)
def test_an_address_names_where_this_machine_listens(text, host, port):
    address = resolve_device(text).address
    assert address == Address("browser", host, port=port) == resolve_device(str(address)).address


@pytest.mark.parametrize("text", ["browser://me@host", "browser://host:99999", "browser://a b"])
def test_a_malformed_address_is_refused(text):
    with pytest.raises(EdgeplantError, match="browser://HOST:PORT"):
        resolve_device(text)


def test_a_port_that_is_taken_is_named(page):
    with pytest.raises(EdgeplantError, match=f"cannot be served on 127.0.0.1:{page.port}"):
        link_to(resolve_device(f"browser://{page.port}")).survey()


@pytest.mark.parametrize(("host", "advice"), [("127.0.0.1", "browser://0.0.0.0"), ("192.0.2.7", "same network")])
def test_the_invitation_has_the_address_as_text_and_as_a_qr_code(host, advice, capsys):
    address = f"http://{host}:40123/?token={'0123456789abcdef' * 2}"
    terminal.invite(address)
    out, err = capsys.readouterr()
    assert not out and address in err and advice in err
    assert scanned(err) == address


def test_nothing_is_served_without_the_token_nor_outside_the_listed_files(page):
    assert page.request("GET", f"/?token={page.token}")[0] == 303
    assert page.request("GET", "device/index.html") == (200, b"the page")
    for path in ("/", "/?token=", f"/?token={page.token[:-1]}", "/device/index.html", "/x/device/index.html"):
        assert page.request("GET", path)[0] == 401
    assert page.request("POST", "/call")[0] == 401
    for path in ("device/../device/index.html", "device/", "%2e%2e/pyproject.toml", "photo"):
        assert page.request("GET", path)[0] == 404


@pytest.mark.parametrize(
    "changes", [{"done": float("nan")}, {"job": -1}, {"steps": 1.5}, {"browser": []}, {"page": "x" * 5000}]
)
def test_a_call_out_of_bounds_is_refused(changes, page):
    assert page.request("POST", "call", page.message(**changes))[0] == 400
    assert page.call()["seat"] == "yours"


@pytest.mark.parametrize("length", ["-1", "10000000000", "x"])
def test_a_body_is_refused_by_its_stated_length_before_it_is_read(length, page):
    assert page.request("POST", "call", **{"Content-Length": length})[0] == 400


def test_a_stranger_who_holds_connections_does_not_keep_the_phone_out_and_is_cut_off(page, monkeypatch):
    with contextlib.ExitStack() as stack:
        held = [
            stack.enter_context(socket.create_connection(("127.0.0.1", page.port), 20, ("127.0.0.2", 0)))
            for _ in range(server.MOST_CONNECTIONS)
        ]
        assert held[-1].recv(1) == b""
        assert page.call()["seat"] == "yours"
        monkeypatch.setattr(server, "STRANGER_S", 0.0)
        assert held[0].recv(1) == b""


def test_a_flood_is_turned_away_until_it_ends(page, monkeypatch):
    monkeypatch.setattr(server, "MOST_REQUESTS_EACH", 2)
    with pytest.raises(ConnectionError):
        for _ in range(100):
            page.request("GET", "device/index.html")
    time.sleep(1)
    assert until(lambda: page.call()["seat"] == "yours")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


@given(st.sampled_from(["page", "number", "visible", "job", "done", "agent", "cores", "board"]), JSON)
def test_any_value_in_a_call_is_refused_or_harmless(key, value):
    sent = json.loads(MadeUpPage("http://127.0.0.1:1/?token=x").message())
    (sent if key in sent else sent["browser"])[key] = value
    with contextlib.suppress(BadMessageError):
        call = Call.read(Fields.parse(json.dumps(sent).encode()), "127.0.0.1")
        machine = call.visitor.machine()
        assert 0 <= call.done <= 1 and call.job >= 0 and machine.cores >= 1
        assert f"{machine.name}{machine.board}{machine.browser}".isprintable()


@pytest.mark.parametrize(
    ("agent", "name", "browser"),
    [
        ("(iPhone; CPU iPhone OS 17_5 like Mac OS X) Version/17.5 Mobile/15E148 Safari/604.1", "Safari on iOS", "17"),
        ("(Android 14; Mobile; rv:128.0) Gecko/128.0 Firefox/128.0", "Firefox on Android", "128"),
        ("(Linux; Android 10; K) SamsungBrowser/25.0 Chrome/121.0 Safari/537.36", "Samsung Internet on Android", "25"),
        ("", "a browser on another system", "a browser"),
    ],
)
def test_a_browser_is_named_without_its_version(agent, name, browser):
    machine = Visitor("key", "127.0.0.1", agent, 4, "", False).machine()
    assert machine.name == name and machine.browser.endswith(browser)
