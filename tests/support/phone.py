"""Chromium as a phone whose owner opens every address that a browser link prints, and then gets in the way."""

import contextlib
import signal

import psutil
import pytest

from edgeplant.devices.browser import terminal
from tests.support.browser import browsing
from tests.support.pages import engine_or_skip


class Phone:
    """`page` is its one tab, and `addresses` are those that it has been given."""

    def __init__(self, page):
        self.page = page
        self.addresses = []
        self.host = "127.0.0.1"  # or leaves.test, a name for it that the browser distrusts as it does a LAN's addresses

    def open(self, address=None):
        """Open a new address, or the last one again."""
        if address:
            self.addresses.append(address)
        self.page.call("Page.navigate", url=self.addresses[-1].replace("127.0.0.1", self.host))

    def headline(self):
        return self.page.text("h1")

    def kill_tab(self):
        """As a phone that is short of memory does, without a word to the page."""
        self._signal_tab(signal.SIGKILL)

    @contextlib.contextmanager
    def stopped(self):
        """The system stops the tab's process, of which the page hears nothing."""
        self._signal_tab(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal_tab(signal.SIGCONT)

    @contextlib.contextmanager
    def hidden(self):
        window = self.page.call("Browser.getWindowForTarget")["windowId"]
        self.page.call("Browser.setWindowBounds", windowId=window, bounds={"windowState": "minimized"})
        try:
            yield
        finally:
            self.page.call("Browser.setWindowBounds", windowId=window, bounds={"windowState": "normal"})

    @contextlib.contextmanager
    def offline(self):
        unlimited = {"latency": 0, "downloadThroughput": -1, "uploadThroughput": -1}
        self.page.call("Network.enable")
        self.page.call("Network.emulateNetworkConditions", offline=True, **unlimited)
        try:
            yield
        finally:
            self.page.call("Network.emulateNetworkConditions", offline=False, **unlimited)
            self.page.call("Network.disable")

    def _signal_tab(self, number):
        for process in psutil.Process(self.page.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if "--type=renderer" in " ".join(process.cmdline()):
                    process.send_signal(number)


@pytest.fixture(scope="module")
def _phone_page(tmp_path_factory):
    engine_or_skip()
    with browsing(tmp_path_factory.mktemp("phone")) as page:
        yield page


@pytest.fixture
def phone(_phone_page, monkeypatch):
    phone = Phone(_phone_page)
    invite = terminal.invite

    def invite_and_open(address):
        invite(address)
        phone.open(address)

    monkeypatch.setattr(terminal, "invite", invite_and_open)
    yield phone
    assert not _phone_page.errors
