"""Sensors, against stand-ins for /sys and the boards' programs."""

import json
import os

import cv2
import pytest

from edgeplant.runtime.sensors import Energy, Sensors
from tests.support.stand_ins import JETSON, write_script, write_sysfs


@pytest.fixture
def board(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEPLANT_SYSFS", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def make(files, **programs):
        write_sysfs(tmp_path, files)
        for name, output in programs.items():
            write_script(tmp_path / name, f"#!/bin/sh\nprintf '{output}\\n'\n")
        return Sensors()

    return make


def test_a_jetson_gives_its_chips_heat_its_mode_and_its_inputs_power(board):
    sensors, energy = board(JETSON, nvpmodel="NV Power Mode: 15W\\n0"), Energy()
    with sensors.metering(energy):
        assert (sensors.temperature_c(), sensors.power_mode()) == (48.5, "15W")
    assert energy.joules / energy.seconds == pytest.approx(6)


def test_an_agx_orin_adds_up_its_three_rails_and_counts_over_current_events(board):
    files = {"class/hwmon/hwmon5/oc3_event_cnt": 12}
    for channel, name in enumerate(["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0", "VDDQ_VDD2_1V8AO"], 1):
        rail = {f"in{channel}_label": name, f"in{channel}_input": 5000, f"curr{channel}_input": 200 * channel}
        files |= {f"class/hwmon/hwmon3/{file}": value for file, value in rail.items()}
    sensors, energy = board(files), Energy()
    with sensors.metering(energy):
        assert sensors.throttling() == []
    assert energy.joules / energy.seconds == pytest.approx(1 + 2 + 3)
    board({"class/hwmon/hwmon5/oc3_event_cnt": 13})
    assert (sensors.throttling(), sensors.throttling()) == (["over-current throttling"], [])


@pytest.mark.parametrize(("bits", "reasons"), [("0x50000", []), ("0x50005", ["under-voltage", "throttled"])])
def test_a_pi_is_throttled_by_what_holds_now_and_not_since_boot(bits, reasons, board):
    assert board({}, vcgencmd=f"throttled={bits}").throttling() == reasons


def test_an_intel_counter_may_wrap_and_a_slowdown_counts_once(board):
    package, count = "class/powercap/intel-rapl:0", "devices/system/cpu/cpu0/thermal_throttle/core_throttle_count"
    counters = {f"{package}/name": "package-0", f"{package}/max_energy_range_uj": 10**7}
    sensors, energy = board(counters | {f"{package}/energy_uj": 9 * 10**6, count: 7}), Energy()
    with sensors.metering(energy):
        board({f"{package}/energy_uj": 2 * 10**6, count: 8})
    assert (energy.joules, sensors.throttling(), sensors.throttling()) == (3, ["thermal throttling"], [])


def test_a_paced_profile_keeps_its_pace_and_plots_the_heat(cli, board, bundle_of, tmp_path, monkeypatch):
    board(JETSON, vcgencmd="throttled=0x4")
    monkeypatch.chdir(tmp_path)
    profile = json.loads(cli("profile", bundle_of(), "--fps", 20, "--duration", "1s", "--json").stdout)
    assert 0 < profile["calls"] <= 20
    assert [point["temperature_c"] for point in profile["timeline"]] == [48.5] * 4
    assert "the device was held back: throttled" in profile["warnings"]
    assert cv2.imread("sustained.png").shape[1] == pytest.approx(1500, abs=50)
    assert "one bundle" in cli("profile", bundle_of(), bundle_of(), "--fps", 5, code=1).stderr
