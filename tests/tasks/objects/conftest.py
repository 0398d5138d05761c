import functools

import pytest

from edgeplant import workflows
from tests.support.exports import exporter
from tests.support.spots import SMALL, write_spots


@pytest.fixture(scope="session")
def small():
    return {**SMALL, "model.name": "yolo-resnet10t"}


@pytest.fixture(scope="session")
def spots(tmp_path_factory):
    return write_spots(tmp_path_factory.mktemp("drawn") / "spots", [(120, 72), (96, 80)])


@pytest.fixture(scope="session")
def run_of(spots, small, tmp_path_factory):
    @functools.cache
    def train(task):
        return workflows.train(spots, tmp_path_factory.mktemp(task), small | {"task": task})

    return train


@pytest.fixture(scope="session")
def finder_of(run_of, tmp_path_factory):
    return exporter(run_of, tmp_path_factory)
