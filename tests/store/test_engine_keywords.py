"""Search spaces name engines by keyword, so that they follow the table of engines."""

from dataclasses import replace

import pytest

from edgeplant.runtime.engines.table import ENGINES
from edgeplant.store.search_settings import SearchSettings
from edgeplant.store.shipped import shipped
from edgeplant.store.text import read_yaml

SPACES = shipped("recipes/spaces")


@pytest.mark.parametrize("name", SPACES)
def test_no_shipped_space_names_an_engine(name):
    text = SPACES[name].read_text()
    assert [engine for engine in ENGINES if engine in text] == []


def test_the_keywords_follow_the_table_and_keep_the_order_of_variables(monkeypatch):
    written = read_yaml(SPACES["classify"])["space"]
    written["export.calibration.bias_correction"] = {"choices": ["full"], "when": {"export.engine": "bias-correcting"}}
    space = SearchSettings(space=written).space
    engines = space["export.engine"].choices
    assert list(space) == list(written)
    assert engines[:2] == ["onnxruntime", "openvino"] and "tensorrt" not in engines

    monkeypatch.setitem(ENGINES, "new", replace(ENGINES["openvino"], name="new"))
    space = SearchSettings(space=written).space
    assert space["export.engine"].choices == [*engines, "new"]
    correcting = space["export.calibration.bias_correction"].when["export.engine"]
    assert {"openvino", "new"} <= set(correcting) and "onnxruntime" not in correcting
