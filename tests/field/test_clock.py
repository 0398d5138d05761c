"""Clocks that are set while the loop runs."""

import time

import numpy as np
import pytest

from edgeplant import field
from edgeplant.field import running
from edgeplant.field.clock import Clock
from edgeplant.field.frames import parse_time
from edgeplant.field.positions import nmea
from tests.support.geotags import NOON
from tests.support.scenes import held, rows
from tests.support.scripted import one_by_one, tinted
from tests.support.servers import sentence


@pytest.fixture
def set_clock(monkeypatch):
    true_time = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: true_time() + seconds)


def camera(model, seed, midway=lambda: None):
    def frames():
        for index, pixels in enumerate(held(tinted("rust", seed), 12)):
            if index == 6:
                midway()
            yield field.Frame(pixels, time.time())

    return one_by_one(model, frames())


def assert_is_one_short_stretch_up_to(log, end):
    times = [row["time"] for row in rows(log, "frames")]
    assert (np.diff(times) > 0).all() and end - 30 < times[0] and times[-1] < end + 2
    assert all(0 < row["last_seen"] - row["first_seen"] < 30 for row in rows(log, "observations"))
    assert all(end - 30 < row["started"] < row["ended"] < end + 2 for row in rows(log, "sessions"))


@pytest.mark.parametrize("seconds", [-3600, 72 * 3600])
def test_a_step_is_logged_and_dates_all_since_the_boot_anew(model, tmp_path, set_clock, seconds):
    log = tmp_path / "log"
    field.run(model, camera(model, 0), log, live=True)
    field.run(model, camera(model, 1, lambda: set_clock(seconds)), log, live=True)
    assert_is_one_short_stretch_up_to(log, time.time())
    assert [row["frames"] for row in rows(log, "observations")] == [12, 12]
    (step,) = rows(log, "clock_steps")
    assert step["seconds"] == pytest.approx(seconds, abs=0.1)
    assert any(f"by {abs(seconds):,} s" in notice for notice in field.write_report(log)["notices"])


def test_a_step_between_two_runs_is_no_gap(model, tmp_path, set_clock):
    for seed in (0, 1):
        set_clock(seed * 72 * 3600)
        field.run(model, camera(model, seed), tmp_path / "log", live=True)
    assert_is_one_short_stretch_up_to(tmp_path / "log", time.time())
    assert len(rows(tmp_path / "log", "clock_steps")) == 1


def test_a_receivers_date_outranks_the_systems_in_this_run_and_the_next(model, tmp_path, set_clock, monkeypatch):
    states = []
    state_of = running.State
    monkeypatch.setattr(running, "State", lambda name: states.append(state_of(name)) or states[-1])

    def hear_fixes():
        for second in (0.0, 0.1):
            states[0].clock.hear_fix(NOON + second)
        set_clock(-500)

    began = time.monotonic()
    field.run(model, camera(model, 0, hear_fixes), tmp_path / "log", live=True)
    heard = []
    field.run(model, camera(model, 1), tmp_path / "log", heard.append, live=True)
    assert_is_one_short_stretch_up_to(tmp_path / "log", NOON + time.monotonic() - began)
    assert heard[0].time == pytest.approx(NOON, abs=30)


def test_a_stuck_or_rolled_over_receiver_sets_no_date():
    clock = Clock()
    for date in (NOON, NOON, NOON - 1024 * 7 * 86400, NOON - 1024 * 7 * 86400 + 1):
        clock.hear_fix(date)
    assert (clock.correction, clock.steps) == (0, [])
    said, _ = nmea.parse(sentence("GNRMC,120001.50,A,2036.0000,S,04130.0000,W,0.1,0.0,040526,,,A"))
    assert parse_time(said) == NOON + 1.5


@pytest.mark.parametrize("seconds", [-3600, 72 * 3600])
def test_a_sources_own_times_are_kept_and_no_observation_spans_their_jump(model, tmp_path, seconds):
    times = [NOON + index / 10 + (seconds if index >= 6 else 0) for index in range(12)]
    frames = map(field.Frame, held(tinted("rust", 0), 12), times)
    field.run(model, one_by_one(model, frames), tmp_path / "log", live=True)
    assert [row["time"] for row in rows(tmp_path / "log", "frames")] == times
    assert [row["last_seen"] - row["first_seen"] for row in rows(tmp_path / "log", "observations")] == [0.5, 0.5]
    assert [row["clock"] for row in rows(tmp_path / "log", "clock_steps")] == ["source"]
