"""The line protocol between a process and its child."""

import pytest

from edgeplant.runtime.child import dispatch


def test_a_request_reaches_only_a_listed_handler_and_is_left_unchanged():
    handlers = {"add": lambda a, b: {"sum": a + b}}
    request = {"method": "add", "a": 1, "b": 2}
    assert dispatch(handlers, request) == {"sum": 3}
    assert request == {"method": "add", "a": 1, "b": 2}
    with pytest.raises(ValueError, match="among add, got 'close'"):
        dispatch(handlers, {"method": "close"})
