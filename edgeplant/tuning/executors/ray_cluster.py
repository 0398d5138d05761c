"""Joining a Ray cluster, or starting one that only this machine can reach."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

import psutil

from edgeplant.runtime.errors import DeviceError, require

MOST_WORKERS = 64
MOST_THREADS = 4


@contextlib.contextmanager
def connect(address: str) -> Iterator[Any]:
    """Join the cluster at an address, or with `local` start one. Yields the module `ray`."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address.strip().lower() == "local":
        with _local_cluster(address) as ray:
            yield ray
        return
    ray = require("ray")
    if ray.is_initialized():
        yield ray
        return
    with _initialized(ray, address.strip()):
        yield ray


def worker_resources(ray: Any, uses_gpus: bool) -> list[dict[str, int]]:
    """What each actor asks for. Small networks gain more from a second training than from a second thread."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    with_gpus = [node for node in nodes if node.get("GPU", 0) >= 1]
    if uses_gpus and with_gpus:
        cores = min(MOST_THREADS, *(int(node.get("CPU", 0) // node["GPU"]) for node in with_gpus))
        gpus = sum(int(node["GPU"]) for node in with_gpus)
        return [{"num_gpus": 1, "num_cpus": cores}] * min(MOST_WORKERS, gpus)
    counts = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    cores = max(1, min(MOST_THREADS, min(counts, default=1) // 2))
    return [{"num_cpus": cores}] * min(MOST_WORKERS, sum(count // cores for count in counts))


@contextlib.contextmanager
def _local_cluster(address: str) -> Iterator[Any]:
    variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this keeps every daemon to loopback on Linux too
        "RAY_AUTH_MODE": "token",  # against other users of this machine
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    with _environment(variables), tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        ray = require("ray")
        if ray.is_initialized() or ray._private.ray_constants.ENABLE_RAY_CLUSTER:
            raise DeviceError(
                "Ray was imported before this search, so --ray local cannot keep it to loopback. Give an address."
            )
        with _initialized(
            ray,
            address.strip().lower(),
            include_dashboard=False,
            object_store_memory=10**9,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        ):
            if exposed := _exposed_addresses():
                raise DeviceError(f"This Ray listens on {exposed[0]}, where others could run code. Upgrade ray.")
            yield ray


@contextlib.contextmanager
def _initialized(ray: Any, address: str, **options: Any) -> Iterator[None]:
    try:
        ray.init(address, log_to_driver=False, logging_level="ERROR", **options)
    except Exception as error:  # Ray's own types share no other base
        raise DeviceError(f"The Ray cluster at {address} cannot be joined: {str(error)[:300]}") from error
    try:
        yield
    finally:
        ray.shutdown()


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables, and put back the user's own afterwards."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _exposed_addresses() -> list[str]:
    """The addresses other than loopback on which this process or its children listen."""
    found = []
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            found += [each.laddr for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN]
    return [f"{ip}:{port}" for ip, port in found if not ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback]
