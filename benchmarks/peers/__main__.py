"""Run the races, or only those that are named, and write their tables and plot into docs/benchmarks.md.

    EDGEPLANT_DATA=FOLDER python -m benchmarks.peers [RACE...]

Run it on a quiet Linux machine. Models and each race's latest figures are kept in benchmarks/work/peers/.
"""

import json
import logging
import os
import sys

from benchmarks.peers import material, races, search_time, tables
from edgeplant.runtime.machine import usable_cpus

RACES = races.RACES | {"search": search_time.profile}

if unknown := set(sys.argv[1:]) - RACES.keys():
    sys.exit(f"There is no race {unknown.pop()}. Choose from: {', '.join(RACES)}.")
logging.basicConfig(format="%(message)s")
logging.getLogger("edgeplant").setLevel(logging.INFO)
material.train()
os.sched_setaffinity(0, usable_cpus()[: races.THREADS])  # Ultralytics has no setting for its engines' threads
for name in sys.argv[1:] or RACES:
    (material.WORK / f"{name}.json").write_text(json.dumps(RACES[name]()))
files = {name: material.WORK / f"{name}.json" for name in RACES}
tables.write({name: json.loads(file.read_text()) for name, file in files.items() if file.exists()}, races.THREADS)
