"""The commands, flags, functions and modules that were released are all still there."""

import importlib
import importlib.util
import subprocess
import sys

import pytest

from tests.support.released import for_each

# What the released manual names, beyond the functions and classes that interface.txt lists.
NAMED_IN_THE_MANUAL = ["edgeplant.cli", "edgeplant.field", "edgeplant.runtime", "edgeplant.workflows"]
# What is run by name on a device: by a systemd unit, by hand, and by the agent in whichever release it rolls back to.
RUN_ON_DEVICES = ["edgeplant.field.__main__", "edgeplant.runtime.__main__", "edgeplant.runtime.benchmark"]


@for_each("listed", "interface.txt")
def test_nothing_is_gone_from_the_interface(listed):
    script = listed.parents[1] / "interface.py"
    done = subprocess.run([sys.executable, script, listed], capture_output=True, text=True, timeout=300)
    assert done.stdout.strip() == ""
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("module", NAMED_IN_THE_MANUAL)
def test_a_module_that_the_released_manual_names_imports(module):
    importlib.import_module(module)


@pytest.mark.parametrize("module", RUN_ON_DEVICES)
def test_a_module_that_devices_run_is_there(module):
    assert importlib.util.find_spec(module) is not None  # importing a __main__ would run it
