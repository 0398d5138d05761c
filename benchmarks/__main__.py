"""Measure every headline figure into benchmarks/results.json, and write the README's figures and the benchmarks page.

First each part trains and searches on a core of its own. Then the parts are scored and timed, one at a time.
A run that was stopped carries on from what it left in benchmarks/work/.
"""

import argparse
import importlib
import json
import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from importlib.metadata import version
from queue import SimpleQueue

from benchmarks import WORK, Figures, pages
from edgeplant.runtime.machine import default_threads, machine_info, usable_cpus

# Each is a module with `prepare` and `measure`. The longest come first, so that the cores finish together.
PARTS = {
    "ultralytics": "benchmarks.peers.races",
    "classifiers": "benchmarks.classifiers",
    "lesions": "benchmarks.lesions",
    "detection": "benchmarks.detection",
    "int8": "benchmarks.int8",
    "adaptation": "benchmarks.adaptation",
    "suggest": "benchmarks.suggest",
    "browser": "benchmarks.browser",
}
PACKAGES = ("edgeplant", "ultralytics-opencv-headless", "openvino", "nncf", "onnxruntime", "torch")
FIGURES = WORK / "figures"


def prepare_all() -> None:
    free_cores: SimpleQueue[int] = SimpleQueue()
    for core in usable_cpus()[: default_threads()]:
        free_cores.put(core)

    def prepare(part: str) -> None:
        core = free_cores.get()
        command = ["taskset", "--cpu-list", str(core), sys.executable, "-m", "benchmarks", "--prepare", part]
        try:
            subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
        finally:
            free_cores.put(core)

    with ThreadPoolExecutor(default_threads()) as pool:
        list(pool.map(prepare, PARTS))


def measured(part: str) -> Figures:
    """Each part has a process of its own, so that none inherits another's threads or settings."""
    file = FIGURES / f"{part}.json"
    if not file.exists():
        subprocess.run([sys.executable, "-m", "benchmarks", "--measure", part], check=True)
    return json.loads(file.read_text(), parse_float=lambda text: float(f"{float(text):.5g}"))


def describe_run() -> Figures:
    machine = machine_info()
    return {
        "date": date.today().isoformat(),
        "cpu": machine.cpu,
        "cpu_kind": machine.cpu_kind,
        "cores": len(usable_cpus()),
        "versions": {package: version(package) for package in PACKAGES},
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    step = parser.add_mutually_exclusive_group()
    step.add_argument("--prepare", choices=PARTS, help="only make this part's models")
    step.add_argument("--measure", choices=PARTS, help="only measure this part, into benchmarks/work/figures/")
    arguments = parser.parse_args()
    if "EDGEPLANT_DATA" not in os.environ:
        parser.error("Set EDGEPLANT_DATA to the folder with the datasets that docs/benchmarks.md lists.")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("edgeplant").setLevel(logging.INFO)

    if arguments.prepare:
        importlib.import_module(PARTS[arguments.prepare]).prepare()
    elif arguments.measure:
        figures = importlib.import_module(PARTS[arguments.measure]).measure()
        FIGURES.mkdir(parents=True, exist_ok=True)
        (FIGURES / f"{arguments.measure}.json").write_text(json.dumps(figures, indent=2))
    else:
        prepare_all()
        results = {"run": describe_run(), **{part: measured(part) for part in PARTS}}
        pages.RESULTS.write_text(json.dumps(results, indent=2) + "\n")
        pages.write()


if __name__ == "__main__":
    main()
