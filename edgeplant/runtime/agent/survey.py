"""What a device is, which engines work on it, and the lines that install the rest."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import json
import shlex
import sys
import sysconfig
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from edgeplant.runtime import machine
from edgeplant.runtime.child import Child, Message, OnNews, module_command, take_stdout
from edgeplant.runtime.device_info import PackageReport
from edgeplant.runtime.engines import precisions_here, runtime_module
from edgeplant.runtime.engines.spec import Package
from edgeplant.runtime.engines.table import BASE_PACKAGES, ENGINES, by_preference
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.runtime.sensors import Sensors

_IMPORT_TIMEOUT_S = 45.0
_JETPACK_RELEASE = Path("/etc/nv_tegra_release")
# The base packages go by their import names and the engines by their own, the preferred first.
_SURVEYED = {
    **{package.import_name: package for package in BASE_PACKAGES},
    **{spec.name: spec.package for spec in by_preference()},
}


def survey(on_news: OnNews) -> Message:
    """Describe this `machine`, its `packages` and its `sensors`. `on_news` gets a sign of life on the way."""
    with ThreadPoolExecutor(1 + len(ENGINES)) as pool:
        reports = dict(zip(_SURVEYED, pool.map(_package_report, _SURVEYED), strict=True))
    on_news({})
    return {
        "machine": replace(machine.machine_info(), executable=sys.executable).to_dict(),
        "packages": {name: report.to_dict() for name, report in reports.items()},
        "sensors": Sensors().report().to_dict(),
    }


def require_packages(engines: Iterable[str]) -> None:
    """Raise DeviceError, with the lines that install them, if this Python lacks packages that the engines need."""
    # An unknown engine is left for the bundle's loader to refuse.
    needed = [*BASE_PACKAGES, *(ENGINES[name].package for name in engines if name in ENGINES)]
    missing = [package for package in needed if importlib.util.find_spec(package.import_name) is None]
    if not missing:
        return
    names = ", ".join(package.import_name for package in missing)
    if lines := [line for line in map(install_line, missing) if line]:
        remedy = f"There, run: {'; '.join(lines)}"
    else:
        remedy = "It cannot run on this device: export for another --engine."
    raise DeviceError(f"{sys.executable} lacks {names}. {remedy}")


def install_line(package: Package) -> str | None:
    """The shell line that installs a package here, or None where this kind of device cannot have it."""
    if "com.termux" in sys.prefix:
        return f"pkg install {package.termux}" if package.termux else None
    if package.jetpack and _JETPACK_RELEASE.exists():
        return f"sudo apt install {package.jetpack}"
    if package.driver_files and not any(Path(name).exists() for name in package.driver_files):
        return None
    python = shlex.quote(sys.executable)
    if sys.prefix == sys.base_prefix and Path(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED").exists():
        return (
            f"{python} -m venv --system-site-packages ~/edgeplant-env"
            f" && ~/edgeplant-env/bin/pip install {package.pip_name}"
            "  # then set python: ~/edgeplant-env/bin/python"
        )
    return f"{python} -m pip install {package.pip_name}"


def _package_report(name: str) -> PackageReport:
    package = _SURVEYED[name]
    if importlib.util.find_spec(package.import_name) is None:
        line = install_line(package)
        problem = "not installed" if line else "not installed, and not for this hardware"
        return PackageReport(problem=problem, install=line)
    try:
        # In a process of its own, since a wheel for another CPU dies on import.
        with closing(Child(module_command(__name__), f"import of {package.import_name}")) as child:
            return PackageReport(**child.ask({"package": name}, _IMPORT_TIMEOUT_S))
    except EdgeplantError as error:
        if "libnvdla_compiler" in str(error):  # TensorRT needs it, and some JetPack 6 systems come without it
            return PackageReport(problem=str(error), install="sudo apt install nvidia-l4t-dla-compiler")
        return PackageReport(problem=str(error), install=install_line(package))


def _probe(name: str) -> PackageReport:
    """Import a package, and ask it for its version and an engine for its providers and precisions."""
    package = _SURVEYED[name]
    version = getattr(importlib.import_module(package.import_name), "__version__", None)
    if version is None:
        version = importlib.metadata.version(package.pip_name)
    report = PackageReport(version=str(version).partition("-")[0])
    if name not in ENGINES:
        return report
    spec = ENGINES[name]
    return replace(report, providers=runtime_module(spec).providers(), precisions=precisions_here(spec))


if __name__ == "__main__":
    answer = take_stdout()
    request = json.loads(sys.stdin.readline())
    answer(_probe(request["package"]).to_dict())
