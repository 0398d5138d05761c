import functools

import pytest

from edgeplant import workflows
from tests.support.exports import exporter
from tests.support.spotted_leaves import write_leaves

# Networks that learn the drawn leaves in seconds, and need no download.
FINDER = {
    "model.name": "unet-resnet10t",
    "model.pretrained": False,
    "model.stages": 1,
    "model.imgsz": "64x48",
    "train.batch_size": 4,
    "train.lr": 0.01,
    "train.epochs": 10,
    "export.max_drop": 10,
}
CLASSIFIER = {"classifier.name": "resnet10t", "classifier.stages": 1, "classifier.imgsz": 16, "classifier.lr": 0.005}


@pytest.fixture(scope="session")
def settings_of():
    return {"segment": FINDER | {"task": "segment"}, "lesion-vote": FINDER | CLASSIFIER | {"task": "lesion-vote"}}


@pytest.fixture(scope="session")
def outlined(tmp_path_factory):
    return write_leaves(tmp_path_factory.mktemp("drawn") / "outlined")


@pytest.fixture(scope="session")
def trained(outlined, settings_of, tmp_path_factory):
    return functools.cache(lambda task: workflows.train(outlined, tmp_path_factory.mktemp(task), settings_of[task]))


@pytest.fixture(scope="session")
def exported(trained, tmp_path_factory):
    return exporter(trained, tmp_path_factory)
