import functools
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI provides everything that tests need, so there a skip is a failure. Only a GPU may be absent."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report


def pytest_runtest_setup(item):
    """Skip a test whose parameter `engine` names one that is not installed."""
    from tests.support.engines import skip_without

    if hasattr(item, "callspec") and isinstance(engine := item.callspec.params.get("engine"), str):
        skip_without(engine)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("EDGEPLANT_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set EDGEPLANT_DATA to the folder of real datasets")
    return Path(folder).resolve()


@pytest.fixture
def cli():
    """Run a command in this process and check its exit code, against one or several."""
    from click.testing import CliRunner

    from edgeplant.cli import main

    def run(*arguments, code=0):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code in np.atleast_1d(code), result.output
        return result

    return run


@pytest.fixture
def guessers_count():
    from tests.support.guessers import counting_guessers

    with counting_guessers():
        yield


# A network that learns the drawn leaves in seconds, and needs no download.
TINY = {"model.pretrained": False, "model.stages": 1, "model.imgsz": 32, "train.lr": 0.004, "train.batch_size": 16}


@pytest.fixture(scope="session")
def tiny():
    return dict(TINY)


@pytest.fixture(scope="session")
def leaves(tmp_path_factory):
    from edgeplant.data.synthetic import draw_dataset

    folder = tmp_path_factory.mktemp("drawn") / "leaves"
    draw_dataset(folder, {"train": 30, "val": 10, "test": 10})
    return folder


@pytest.fixture(scope="session")
def run(leaves, tmp_path_factory):
    from edgeplant import workflows

    return workflows.train(leaves, tmp_path_factory.mktemp("run"), TINY | {"train.epochs": 12})


@pytest.fixture(scope="session")
def bundle_of(run, tmp_path_factory):
    """(engine, precision) -> the folder of `run`'s bundle, exported once."""
    from edgeplant import workflows

    @functools.cache
    def export(engine="onnxruntime", precision="int8"):
        folder = tmp_path_factory.mktemp(f"{engine}-{precision}")
        workflows.export(run.folder, folder, {"export.engine": engine, "export.precision": precision})
        return folder

    return export


@pytest.fixture(scope="session")
def dusk(tmp_path_factory):
    """Other drawn leaves, in dim blue light, where `run` fails."""
    from edgeplant.data.synthetic import draw_dataset

    folder = tmp_path_factory.mktemp("drawn") / "dusk"
    draw_dataset(folder, {"train": 16, "val": 15, "test": 10}, seed=1)
    for path in folder.rglob("*.jpg"):
        cv2.imwrite(str(path), (cv2.imread(str(path)) * 0.55 + np.array([70, 25, 5])).astype(np.uint8))
    return folder
