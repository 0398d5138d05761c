"""A stand-in for adb and for the programs on its phone, by the name that it is called by. The shell is a real one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

PROPERTIES = "[ro.build.version.release]: [14]\n[ro.product.cpu.abi]: [arm64-v8a]\n[ro.product.model]: [Stand-in 8]"
THERMAL = """IsStatusOverride: false
Thermal Status: 1
Cached temperatures:
\tTemperature{mValue=99.0, mType=0, mName=CPU0, mStatus=0}
HAL Ready: true
Current temperatures from HAL:
\tTemperature{mValue=41.5, mType=0, mName=CPU0, mStatus=0}
\tTemperature{mValue=3900.0, mType=6, mName=vbat, mStatus=0}
Current cooling devices from HAL:
\tCoolingDevice{mValue=77, mType=0, mName=fan}"""

program, arguments, fault = Path(sys.argv[0]).name, sys.argv[1:], os.environ.get("FAULT", "")
if program == "adb":
    serial, (command, *rest) = (arguments[1], arguments[2:]) if arguments[0] == "-s" else ("one", arguments)
    if fault.startswith("adb: "):
        sys.exit(fault)
    elif command == "shell":
        sys.exit(subprocess.run(["sh", "-c", " ".join(rest)]).returncode)
    print(shutil.copyfile(*rest) if command == "push" else {"get-state": "device", "get-serialno": serial}[command])
elif program == "perf_test":
    if fault == "crash":
        sys.exit("Failed to create the session")
    *flags, model, table = arguments
    assert flags[:3] == ["-I", "-m", "times"] and Path(model).read_bytes()[:1] == b"\x08"
    assert flags[flags.index("-C") + 1] == "optimization.disable_specified_optimizers|WeightBiasQuantization"
    seconds = {"cpu": 0.004, "xnnpack": 0.002}[flags[flags.index("-e") + 1]]
    with Path(table).open("a") as file:  # its first runs are slow
        file.writelines(
            f"a,b,{seconds + (run < 3)},52428800,40,{run}\n" for run in range(int(flags[flags.index("-r") + 1]))
        )
else:
    print({"getprop": PROPERTIES, "dumpsys": THERMAL}[program])
