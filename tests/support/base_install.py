"""Running the command line as the base install would."""

import subprocess
import sys

from edgeplant.runtime.errors import optional_packages

# Runs the command line as if no extra were installed, and reports its peak memory.
BASE_INSTALL = f"""
import atexit, sys
sys.modules.update(dict.fromkeys({list(optional_packages())}))
from edgeplant.cli import main
from edgeplant.runtime.machine import peak_rss_bytes
atexit.register(lambda: print("\\npeak", peak_rss_bytes(), file=sys.stderr))
main()
"""


def base_install(*arguments):
    return subprocess.run([sys.executable, "-c", BASE_INSTALL, *map(str, arguments)], capture_output=True, text=True)
