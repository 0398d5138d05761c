"""A search whose device is a real browser."""

import json
import threading
import time

import pytest

from edgeplant import EdgeplantError, workflows
from edgeplant.devices.browser import terminal
from edgeplant.runtime.errors import DeviceError
from edgeplant.tuning.trial_runner import TrialRunner
from tests.support.phone import _phone_page, phone  # noqa: F401  (fixtures)
from tests.support.scenes import until

pytestmark = pytest.mark.usefixtures("guessers_count")


@pytest.fixture
def settings(tiny):
    space = {"export.precision": ["fp32", "int8"]}
    return tiny | {"train.epochs": 2, "search.device": "browser", "search.budget": "20m", "search.space": space}


def before_second_timing(monkeypatch, action):
    measure = TrialRunner.measure
    timings = []

    def disturbed(runner, *arguments, **keywords):
        timings.append(runner)
        if len(timings) == 2:
            action()
        return measure(runner, *arguments, **keywords)

    monkeypatch.setattr(TrialRunner, "measure", disturbed)


@pytest.mark.long
def test_a_killed_tab_pauses_the_search_and_its_budget(phone, leaves, settings, tmp_path, monkeypatch):  # noqa: F811
    before_second_timing(monkeypatch, phone.kill_tab)
    monkeypatch.setattr(terminal, "note_pause", lambda *_: threading.Timer(1, phone.open).start())
    started = time.monotonic()
    study = workflows.search(leaves, tmp_path, settings)
    assert time.monotonic() - started - study.seconds > 6  # the silence after which a page counts as gone
    assert [trial.state for trial in study.trials] == ["complete", "complete"]
    assert len(phone.addresses) == 1 and study.provenance["tested_on_device"]
    assert (study.recipe.export.cpu_kind, study.recipe.export.engine) == ("wasm", "onnxruntime")
    for name in ("report.html", "study.json"):
        assert "a browser's time, and not a native app's" in (tmp_path / name).read_text()
    until(lambda: phone.headline() == "The search is finished")
    assert f"Trial {study.winner}:" in phone.page.text("#leader") and phone.page.fits_its_width()


@pytest.mark.slow
def test_a_search_whose_page_stays_away_is_resumed_by_that_browser_alone(
    phone,  # noqa: F811
    leaves,
    settings,
    tmp_path,
    monkeypatch,
):
    before_second_timing(monkeypatch, phone.kill_tab)
    with pytest.raises(DeviceError, match=r"in vain.*same command resumes"):
        workflows.search(leaves, tmp_path, settings | {"search.device": "browser?wait_timeout=20s"})
    first = json.loads((tmp_path / "trials.jsonl").read_text().splitlines()[0])

    open_as_itself = phone.open

    def open_as_iphone(address):
        open_as_itself("about:blank")
        phone.page.call("Emulation.setUserAgentOverride", userAgent="(iPhone) Version/17.5 Safari/604.1")
        open_as_itself(address)

    with monkeypatch.context() as patch, pytest.raises(EdgeplantError, match=r"the device was.*Safari on iOS"):
        patch.setattr(phone, "open", open_as_iphone)
        workflows.search(leaves, tmp_path, settings)
    phone.page.call("Emulation.setUserAgentOverride", userAgent="")
    study = workflows.search(leaves, tmp_path, settings)
    assert [trial.state for trial in study.trials] == ["complete", "complete"]
    assert study.trials[0].seconds == first["seconds"]
