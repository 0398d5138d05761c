"""Stand-ins for a device's programs and for its /sys."""

import json
import os
import sys
from pathlib import Path

STAND_INS = Path(__file__).parents[1] / "devices" / "stand_ins"

JETSON = {
    "class/thermal/thermal_zone0/type": "cpu-thermal",
    "class/thermal/thermal_zone0/temp": 48500,
    "class/thermal/thermal_zone1/type": "PMIC-Die",
    "class/thermal/thermal_zone1/temp": 100000,
    "class/thermal/thermal_zone2/type": "gpu-thermal",  # whose temperature fails to read
    "class/hwmon/hwmon1/in1_label": "VDD_SOC",
    "class/hwmon/hwmon1/in2_label": "VDD_IN",
    "class/hwmon/hwmon1/in2_input": 5000,
    "class/hwmon/hwmon1/curr2_input": 1200,
}


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def write_sysfs(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def plug_in_phone(folder, monkeypatch):
    """Put a stand-in `adb` first on the PATH, and return the device file of its phone, whose names need quoting."""
    for name in ("adb", "getprop", "dumpsys", "built"):
        write_script(folder / "bin" / name, f"#!{sys.executable} -S\n{(STAND_INS / 'adb.py').read_text()}")
    monkeypatch.setenv("PATH", f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    settings = {
        "address": "adb://-a 'b",
        "perf_test": "bin/built",
        "folder": f"{folder}/it's $(a) phone",
        "provider": "XNNPACK",
    }
    (folder / "phone.yaml").write_text(json.dumps(settings))
    return folder / "phone.yaml"
