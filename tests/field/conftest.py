import pytest

from tests.support.browser import browsing
from tests.support.scripted import by_tint


@pytest.fixture
def model(tmp_path):
    return by_tint(tmp_path / "bundle")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    with browsing(tmp_path_factory.mktemp("browser")) as opened:
        yield opened
