"""A second browser, whose clock steps by a whole millisecond."""

import contextlib
import os
import signal
import socket
import subprocess

import pytest

import edgeplant
from edgeplant.devices.browser import server, terminal
from edgeplant.devices.device import resolve_device
from edgeplant.devices.link import link_to
from tests.support import pages


@pytest.mark.slow
def test_firefox_times_in_batches_and_scores(bundle_of, leaves, tmp_path, monkeypatch):
    pages.engine_or_skip()
    bundle = bundle_of()
    photo = min(leaves.rglob("*.jpg"))
    monkeypatch.setattr(server, "_ISOLATED", ())  # as on plain http
    with contextlib.ExitStack() as stack:
        dead_end = stack.enter_context(socket.create_server(("127.0.0.1", 0)))  # its proxy, for all but loopback
        command = pages._firefox(tmp_path, dead_end.getsockname()[1])

        def open_in_firefox(address):
            quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            process = stack.enter_context(subprocess.Popen([*command, address], **quiet, start_new_session=True))
            stack.callback(os.killpg, process.pid, signal.SIGKILL)

        monkeypatch.setattr(terminal, "invite", open_in_firefox)
        with contextlib.closing(link_to(resolve_device("browser?wait_timeout=5m"))) as link:
            (profile,) = link.measure([bundle], link.device.plan(seconds=1))
            there = link.predictor(bundle)(photo)
    assert profile.device["name"] == "Firefox on Linux"
    assert "clock steps by 1 ms" in profile.warnings[1]
    assert there.labels == edgeplant.load(bundle).predict(photo).labels
