import contextlib
import functools

import pytest

from tests.support.pages import open_page


@pytest.fixture(scope="session")
def page_in(tmp_path_factory):
    """A browser's name -> its page, which is opened once."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda name: stack.enter_context(open_page(name, tmp_path_factory.mktemp(name))))


@pytest.fixture
def page(page_in):
    return page_in("chromium")


@pytest.fixture(params=["chromium", pytest.param("firefox", marks=pytest.mark.long)])
def each_page(request, page_in):
    return page_in(request.param)
