"""Which page may work, and which of its attempts count, with made-up pages."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from edgeplant import EdgeplantError
from edgeplant.devices.browser import seat
from edgeplant.runtime.errors import DeviceError
from tests.support.made_up_page import MadeUpPage
from tests.support.scenes import until


def timed(call_ms, **changes):
    timing = {"calls": [10] * 3, "whole_ms": [10 * call_ms] * 3, "engine_ms": [5 * call_ms] * 3}
    return {"step_ms": 0.1, "timings": [timing | {"load_ms": 0.1, "difference": 0.001} | changes]}


@pytest.fixture
def timing(start, bundle_of):
    bundle = bundle_of()
    return lambda *keys: start(lambda link: link.measure([bundle], link.device.plan(seconds=0.01))[0], *keys)


def test_a_batch_counts_as_its_mean_and_what_a_page_cannot_measure_is_absent(timing):
    _, address, future = timing()
    page = MadeUpPage(address)
    assert page.answer(page.next_job(), timed(0.002)) == 200
    profile = future.result()
    assert (profile.latency_ms["p50"], profile.engine_ms["p50"], profile.calls) == (0.002, 0.001, 30)
    assert (profile.peak_rss_bytes, profile.cpu_percent, profile.energy_mj, profile.preprocess_ms) == (None,) * 3 + (
        {},
    )
    device = profile.device
    assert (device["name"], device["browser"], device["cpu_kind"]) == ("Chrome on Android", "Chrome 141", "wasm")
    assert (device["temperature_c"], device["throttling"]) == (None, None)
    assert "not a native app's" in profile.warnings[0] and "mean of about 10 calls" in profile.warnings[1]


@pytest.mark.parametrize("mishap", ["hidden", "silent", "interrupted"])
def test_an_attempt_that_was_not_watched_throughout_never_counts(mishap, timing, monkeypatch, caplog):
    link, address, future = timing()
    page = MadeUpPage(address)
    spoiled = page.next_job()
    paused_s = link.paused_s
    if mishap == "hidden":
        page.call(visible=False)
    elif mishap == "interrupted":
        page.answer(spoiled, {"interrupted": "its page was frozen"})
    with monkeypatch.context() as patch:
        patch.setattr(seat, "SILENCE_S", 0.1 if mishap == "silent" else 6)
        until(lambda: "Paused for browser" in caplog.text)
        time.sleep(0.2)
    assert page.answer(spoiled, timed(0.001)) == 409
    page.answer(page.next_job(), timed(0.003))
    assert future.result().latency_ms["p50"] == 0.003
    assert link.paused_s - paused_s > (0 if mishap == "interrupted" else 0.2)


def test_a_call_that_was_overtaken_does_not_bring_a_hidden_page_back(timing):
    _, address, future = timing()
    page = MadeUpPage(address)
    page.next_job()
    page.call(visible=False, number=1000)
    assert [page.call(number=999)["job"] for _ in range(8)] == [None] * 8
    page = MadeUpPage(address, "second")
    page.answer(page.next_job(), timed(0.003))
    future.result()


def test_a_second_tab_waits_its_turn_and_another_phone_never_gets_one(timing):
    _, address, future = timing()
    first = MadeUpPage(address)
    number = first.next_job()
    tab = MadeUpPage(address, "tab", key="private")
    assert (tab.call()["seat"], tab.answer(number, timed(0.001))) == ("taken", 409)
    first.call(visible=False)
    for other in (MadeUpPage(address, "twin", "127.0.0.2", key="other"), MadeUpPage(address, "other", cores=4)):
        assert other.call() == {"seat": "refused"}
    tab.next_job()
    tab.call(visible=False)
    moved = MadeUpPage(address, "moved", "127.0.0.3")
    moved.answer(moved.next_job(), timed(0.003))
    assert future.result().latency_ms["p50"] == 0.003


def test_a_model_that_keeps_killing_the_tab_fails_and_the_device_is_not_blamed(timing, monkeypatch):
    monkeypatch.setattr(seat, "SILENCE_S", 0.5)
    _, address, future = timing()
    for life in range(seat.MOST_CRASHES):
        page = MadeUpPage(address, f"life{life}")
        page.call(job=page.next_job(), steps=1)
    until(lambda: MadeUpPage(address, "last").call() and future.done())
    with pytest.raises(EdgeplantError, match="died 3 times") as raised:
        future.result()
    assert not isinstance(raised.value, DeviceError)


def test_a_model_that_hangs_fails(timing):
    _, address, future = timing("timeout=0.3s")
    page = MadeUpPage(address)
    number = page.next_job()
    until(lambda: page.call(job=number, steps=1) and future.done())
    with pytest.raises(EdgeplantError, match="did not get on"):
        future.result()


@pytest.mark.parametrize("key", ["error", "no_engine"])
def test_an_error_that_quotes_the_pages_address_does_not_pass_on_the_token(key, timing):
    _, address, future = timing()
    page = MadeUpPage(address)
    page.answer(page.next_job(), {key: f"Failed to fetch http://127.0.0.1/{page.token}/engine/ort.mjs"})
    with pytest.raises(EdgeplantError, match="Failed to fetch") as raised:
        future.result()
    assert page.token not in str(raised.value)


def test_the_wait_for_a_browser_ends(timing):
    _, _, future = timing("wait_timeout=0.2s")
    with pytest.raises(DeviceError, match=r"no browser has opened its page.*wait_timeout"):
        future.result()


def test_after_ctrl_c_an_absent_page_is_not_waited_for_again():
    pauses = []

    def interrupt(reason):
        pauses.append(reason)
        raise KeyboardInterrupt

    empty = seat.Seat("browser", 60, interrupt, lambda: None)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            empty.ask(seat.Job({}, {}, 60))
    assert len(pauses) == 1


def test_a_progress_bar_can_read_the_clock_while_a_pause_is_announced():
    """The bar holds the terminal meanwhile, so each would wait for the other."""
    readings = []

    def announce(reason):
        readings.append(bar.submit(lambda: empty.paused_s).result(timeout=10))

    empty = seat.Seat("browser", 0, announce, lambda: None)
    with ThreadPoolExecutor() as bar, pytest.raises(DeviceError, match="in vain"):
        empty.wait_for_owner()
    assert 0 < readings[0] <= empty.paused_s


def test_threads_are_refused_where_the_page_cannot_have_them(timing):
    _, address, future = timing("threads=2")
    MadeUpPage(address).call()
    with pytest.raises(DeviceError, match="cannot have 2 threads"):
        future.result()


@pytest.mark.parametrize(
    "answer",
    [
        timed(float("nan")),
        timed(float("inf")),
        timed(-0.001),
        timed(0),
        timed(1e6),
        timed(0.001, calls=[10, 0, 10]),
        timed(0.001, calls=[10]),
        timed(0.001, calls=[10**400] * 3),
        timed(0.001, difference=0.5),
        {"step_ms": 0.1, "timings": []},
        pytest.param("[" * 50_000, id="nested"),
        "[]",
    ],
)
def test_an_impossible_answer_gives_an_error_and_no_timing(answer, timing):
    _, address, future = timing()
    page = MadeUpPage(address)
    page.answer(page.next_job(), answer)
    with pytest.raises(EdgeplantError, match="answer is refused"):
        future.result()
