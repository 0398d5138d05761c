"""The first code that runs on a device: it unpacks our runtime there if need be, and starts the agent from it.

It is sent as text, and never imported. Any Python 3.6 can read it, if only to say that it is too old.
"""

import base64
import io
import json
import os
import runpy
import stat
import sys
import tempfile
import zipfile
from pathlib import Path


def say(**message: object) -> None:
    print("edgeplant " + json.dumps(message), flush=True)


def fail(problem: str) -> None:
    say(error=problem, device=True)
    sys.exit()


request = json.loads(sys.stdin.readline())
if sys.version_info < (3, 10):  # noqa: UP036
    fail(f"{sys.executable} is Python {sys.version.split()[0]}; 3.10 is needed. Set python in the device file.")
cache = request["folder"] or os.environ.get("EDGEPLANT_CACHE") or "~/.cache/edgeplant"
root = Path(cache).expanduser().absolute()
runtime = root / "runtimes" / request["runtime"]
try:
    for folder in (root, runtime.parent):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if folder.stat().st_uid != os.getuid() or folder.stat().st_mode & stat.S_IWOTH:
            fail(f"Others can write to {folder}, from which code is run. Set another folder in the device file.")
    if not runtime.is_dir():
        say(missing=True)
        with tempfile.TemporaryDirectory(dir=runtime.parent) as work:
            archive = base64.b64decode(json.loads(sys.stdin.readline())["zip"])
            unpacked = Path(work, "runtime")
            zipfile.ZipFile(io.BytesIO(archive)).extractall(str(unpacked))
            os.sync()
            unpacked.rename(runtime)
    os.utime(runtime)
except OSError as error:
    if not runtime.is_dir():  # or else another connection was first
        fail(f"Cannot write to {root}: {error.strerror}. Free some space, or set another folder in the device file.")
say(missing=False)
os.environ["EDGEPLANT_CACHE"] = str(root)
sys.path[:] = [str(runtime), *filter(None, sys.path)]
runpy.run_module("edgeplant.runtime.agent", run_name="__main__")
