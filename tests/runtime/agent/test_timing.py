"""The agent's timing loop."""

import pytest

from edgeplant.runtime.agent import timing


@pytest.mark.parametrize(("degrees", "warnings"), [([80, 75, 69], 0), ([80] * 1000, 1), ([None], 0)])
def test_a_hot_device_is_waited_for_while_it_cools(degrees, warnings, monkeypatch):
    monkeypatch.setattr(timing, "_SENSE_S", 0.001)
    monkeypatch.setattr(timing, "_STEADY_S", 0.2)
    readings = iter(degrees)
    assert len(timing.cool_down(lambda: next(readings), timing.TimingPlan(), lambda _: None)) == warnings
    assert bool(list(readings)) == bool(warnings)
