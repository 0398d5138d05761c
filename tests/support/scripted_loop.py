"""The field loop as a program of its own, with the classifier `by_tint`, so that a test can kill it."""

import json
import logging
import subprocess
import sys
import time
from pathlib import Path

from edgeplant import EdgeplantError
from edgeplant.field.running import run_until_signalled
from tests.support.scripted import by_tint

ROOT = Path(__file__).resolve().parents[2]


def start_loop(bundle, python=sys.executable, popen=None, **arguments):
    """Start it. The file `clock_file` holds the seconds by which the system's clock seems to have been set."""
    command = [python, "-m", __name__, json.dumps({"bundle": bundle, **arguments}, default=str)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=ROOT, **pipes | (popen or {}))


def main(bundle, clock_file=None, most_file_bytes=None, **arguments):
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    if clock_file:
        true_time = time.time
        time.time = lambda: true_time() + float(Path(clock_file).read_text())
    model = by_tint(bundle)
    if most_file_bytes:
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (most_file_bytes, resource.RLIM_INFINITY))
    try:
        run_until_signalled(bundle=model, **arguments)
    except EdgeplantError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
