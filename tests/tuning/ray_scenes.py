"""Searches on Ray, as a program that its test runs in a network namespace with only loopback."""

import json
import logging
import os
import secrets
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil

from edgeplant import workflows
from tests.support.guessers import counting_guessers
from tests.support.scenes import until


def on_two_nodes(recipe):
    """Each node has one core, and an empty folder mounted over the recipe's, which holds the data and the study."""
    ray, seen = str(Path(sys.executable).with_name("ray")), {}
    hidden = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs none {recipe.parent} && "$@"', "-", ray, "start"]
    hidden += [
        "--num-cpus=1",
        "--node-ip-address=127.0.0.2",
        "--object-store-memory=100000000",
        "--disable-usage-stats",
    ]
    # Given 127.0.0.1, Ray would look for an address that others can reach.
    for role in (["--head", "--port=6399", "--include-dashboard=false"], ["--address=127.0.0.2:6399"]):
        subprocess.run([*hidden, *role], check=True, stdout=subprocess.DEVNULL, cwd=tempfile.gettempdir())

    def kill_one():
        (checkpoint, *_) = until(
            lambda: [*Path(tempfile.gettempdir()).glob("edgeplant-ray-*/*/run/checkpoint.pt")], 300
        )
        seen["nodes"] = sum(process.name() == "raylet" for process in psutil.process_iter())
        psutil.Process(int(checkpoint.parents[2].name.split("-")[2])).kill()
        seen["killed"] = True

    threading.Thread(target=kill_one, daemon=True).start()
    workflows.search(recipe, recipe.with_name("study"), {"search.ray": "127.0.0.2:6399"})
    return seen


def locally(recipe):
    hosts, over = set(), threading.Event()

    def watch():
        while not over.wait(0.5):
            hosts.update(each.laddr.ip for each in psutil.net_connections("tcp") if each.status == psutil.CONN_LISTEN)

    threading.Thread(target=watch, daemon=True).start()
    workflows.search(recipe, recipe.with_name("study"), {"search.ray": "local"})
    over.set()
    return {"hosts": sorted(hosts)}


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    with tempfile.TemporaryDirectory(prefix="r", ignore_cleanup_errors=True) as tempfile.tempdir:
        os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "TMPDIR": tempfile.tempdir, "RAY_TMPDIR": tempfile.tempdir}
        if sys.argv[1] == "nodes":
            os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        with counting_guessers():
            print(json.dumps({"nodes": on_two_nodes, "local": locally}[sys.argv[1]](Path(sys.argv[2]))))
