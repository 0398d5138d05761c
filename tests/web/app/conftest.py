import functools
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from edgeplant import workflows
from edgeplant.runtime.selftest import cases, networks
from tests.support.pages import engine_or_skip
from tests.support.phone_app import colour_bundle, phone, static_host


@pytest.fixture(scope="session", autouse=True)
def engine():
    return engine_or_skip()


@pytest.fixture(scope="session")
def bundle_for(tmp_path_factory):
    return functools.cache(lambda task: colour_bundle(tmp_path_factory.mktemp("bundle") / task, task))


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """`spotted` has two spots of rust and one of mildew, and `rusty` only those two. `faint` has a speck of rust."""
    folder = tmp_path_factory.mktemp("photos")
    spotted = cases.photo()
    leaf, rust, mildew = (np.array(rgb[::-1]) for rgb in (networks.LEAF_RGB, networks.RUST_RGB, networks.MILDEW_RGB))
    rusty = spotted.copy()
    rusty[(spotted == mildew).all(axis=2)] = leaf
    clean = rusty.copy()
    clean[(spotted == rust).all(axis=2)] = leaf
    faint = clean.copy()
    faint[64:76, 64:76] = rust
    pixels = {
        "spotted": spotted,
        "rusty": rusty,
        "faint": faint,
        "black": np.zeros_like(spotted),
        "dim": spotted // 7,
        "white": np.full_like(spotted, 255),
        "blurred": cv2.GaussianBlur(spotted, (0, 0), 12),
    }
    for name, bgr in pixels.items():
        cv2.imwrite(str(folder / f"{name}.png"), bgr)
    return SimpleNamespace(**{name: folder / f"{name}.png" for name in pixels})


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with phone(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture
def host(tmp_path):
    """Each test's site has a port of its own, and so a storage of its own."""
    (tmp_path / "site").mkdir()
    with static_host(tmp_path / "site") as server:
        yield server


@pytest.fixture
def open_app(browser, host, bundle_for, tmp_path):
    """Build the app of a bundle or a task, and open it."""

    def open_(bundle, **options):
        workflows.app(bundle if isinstance(bundle, Path) else bundle_for(bundle), tmp_path / "site", **options)
        browser.visit(host.url)
        return browser

    return open_
