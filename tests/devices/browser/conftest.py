import queue
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from edgeplant.devices.browser import link as browser_link
from edgeplant.devices.browser import seat, terminal
from edgeplant.devices.device import resolve_device
from edgeplant.devices.link import link_to


@pytest.fixture
def start(monkeypatch, tmp_path):
    """Start `work(link)` in a thread, for made-up pages to serve. Returns the link, its address and the future."""
    (tmp_path / "index.html").write_text("the page")
    monkeypatch.setattr(browser_link, "page_files", lambda: {"device/index.html": tmp_path / "index.html"})
    monkeypatch.setattr(seat, "HOLD_S", 0.05)
    addresses = queue.Queue()
    monkeypatch.setattr(terminal, "invite", addresses.put)
    with ExitStack() as stack:

        def start(work, keys="wait_timeout=10s"):
            link = stack.enter_context(closing(link_to(resolve_device(f"browser?{keys}"))))
            future = stack.enter_context(ThreadPoolExecutor()).submit(work, link)
            return link, addresses.get(timeout=60), future

        yield start
