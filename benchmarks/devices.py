"""Our timing against itself over SSH, and against OpenVINO's benchmark_app.

    python -m benchmarks.devices ssh://USER@127.0.0.1 BUNDLE...

The address must lead to this very machine, and the bundles be for OpenVINO. Run it on a quiet machine.
The three take turns. benchmark_app gets our settings and one synchronous request. It reads the engine's own clock, with
no Python between its calls, so it is a few hundredths of a millisecond ahead.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from urllib.parse import quote

from edgeplant import workflows
from edgeplant.runtime.machine import default_threads

ROUNDS, SECONDS = 15, 1


def benchmark_app_ms(bundle: Path) -> float:
    """One request at a time, with the settings of our engine."""
    settings = {
        "INFERENCE_NUM_THREADS": default_threads(),
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,
    }
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        print(json.dumps({"CPU": settings}), file=file, flush=True)
        flags = [
            "-m",
            bundle / "model.xml",
            "-hint",
            "latency",
            "-api",
            "sync",
            "-t",
            str(SECONDS),
            "-load_config",
            file.name,
        ]
        output = subprocess.check_output([Path(sys.executable).with_name("benchmark_app"), *flags], text=True)
    value, unit = re.findall(r"Median:\s+([\d.]+) (\w+)", output)[0]
    return float(value) / {"ms": 1, "us": 1000}[unit]


def compare(address: str, bundle: Path) -> dict[str, object]:
    """The three take turns, and each round gives a ratio."""
    device, rounds = f"{address}?python={quote(sys.executable)}", []
    workflows.profile(bundle, 0.1, device=device)  # which sends the runtime and the bundle
    for turn in range(ROUNDS):
        own = {}
        for side in (["local", "ssh", "peer"] * 2)[turn % 3 :][:3]:
            if side == "peer":
                own["benchmark_app_ms"] = benchmark_app_ms(bundle)
                continue
            start = time.perf_counter()
            (profile,) = workflows.profile(bundle, SECONDS, device=device if side == "ssh" else None)
            own[f"{side}_overhead_s"] = time.perf_counter() - start - SECONDS
            own[f"{side}_ms"], own[f"{side}_engine_ms"] = profile.latency_ms["p50"], profile.engine_ms["p50"]
        ratios = {
            "ssh_over_local": own["ssh_ms"] / own["local_ms"],
            "ours_over_peer": own["local_engine_ms"] / own["benchmark_app_ms"],
        }
        rounds.append(own | ratios)
    columns = {key: [each[key] for each in rounds] for key in sorted(rounds[0])}
    return {
        "bundle": str(bundle),
        **{key: [median(values), min(values), max(values)] for key, values in columns.items()},
    }


if __name__ == "__main__":
    for name in sys.argv[2:]:
        print(json.dumps(compare(sys.argv[1], Path(name))))
