"""A phone, against a stand-in for adb."""

import json

import pytest

from tests.support.stand_ins import plug_in_phone


@pytest.fixture
def phone(tmp_path, monkeypatch):
    return ["--device", plug_in_phone(tmp_path, monkeypatch)]


def test_a_phone_gives_engine_time_and_its_heat_and_says_that_this_is_all(cli, phone, bundle_of, tmp_path):
    profile = json.loads(cli("profile", bundle_of(), *phone, "--duration", "0.6s", "--json").stdout)
    assert profile["engine_ms"] == {"p50": 2, "p90": 2, "p99": 2}
    assert (profile["engine_only"], profile["answer_difference"], profile["calls"]) == (True, None, 300)
    device = profile["device"]
    assert (device["name"], device["cpu_kind"], device["temperature_c"]["max"]) == ("Stand-in 8", "arm64", 41.5)
    assert profile["cpu_percent"] == 40 * max(1, device["cores"] // 2)
    assert "answers are unchecked" in profile["warnings"][0]
    assert device["throttling"] == ["thermal status light"]
    assert [path.name for path in sorted(tmp_path.glob("it's $(a) phone/*/*"))] == ["digest", "perf_test"]
    assert "whole call" not in cli("profile", bundle_of(), *phone, "--duration", "0.1s").stdout
    assert "arm64" in cli("devices", "check", phone[1]).stdout


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("adb: no devices/emulators found", "Check the cable"),
        ("adb: device unauthorized.", "Confirm the question"),
        ("adb: more than one device/emulator", "adb://SERIAL"),
        ("crash", "Failed to create the session"),
    ],
)
def test_each_fault_has_its_message(fault, message, cli, phone, bundle_of, monkeypatch):
    monkeypatch.setenv("FAULT", fault)
    assert message in cli("profile", bundle_of(), *phone, code=1).stderr


def test_what_needs_the_runtime_is_sent_to_termux(cli, phone, bundle_of, leaves):
    for arguments in (
        ["eval", bundle_of(), leaves],
        ["deploy", bundle_of(), "--force"],
        ["profile", bundle_of(), "--fps", 5],
    ):
        assert "Termux" in cli(*arguments, *phone, code=1).stderr
    assert "sets no perf_test" in cli("profile", bundle_of(), "--device", "android-adb", code=1).stderr
