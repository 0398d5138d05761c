"""Reading and validating a device file. Its keys and their defaults are the fields of `Device`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, get_type_hints

from pydantic import BeforeValidator, Field, create_model

from edgeplant.devices.device import Device
from edgeplant.runtime.units import parse_duration
from edgeplant.store.model_settings import CpuKind, EngineName, SizeWH
from edgeplant.store.section import AnyCase, FileOrName, FilePath, OneOrMore, Section, validate
from edgeplant.store.text import read_yaml

FORMAT_VERSION = 1
_Seconds = Annotated[float, BeforeValidator(parse_duration)]

# The keys that are written otherwise, or checked more strictly, than the type of their field says.
_TYPES_IN_FILE: dict[str, Any] = {
    "address": str,
    "engines": Annotated[tuple[Annotated[EngineName, AnyCase], ...], Field(min_length=1), OneOrMore],
    "threads": Annotated[int, Field(ge=1)],
    "camera": SizeWH,
    "cpu_kind": Annotated[CpuKind, AnyCase],
    "calibration": Annotated[str, FileOrName],
    "cache_mb": Annotated[float, Field(gt=0)],
    "cool_timeout": _Seconds,
    "timeout": _Seconds,
    "build_timeout": _Seconds,
    "wait_timeout": _Seconds,
    "perf_test": FilePath,
}


def _file_model() -> type[Section]:
    """Build the model of a device file, in which a key that is left out is None."""
    keys: dict[str, Any] = {"format_version": (int, Field(default=FORMAT_VERSION, ge=1, le=FORMAT_VERSION))}
    for key, field_type in get_type_hints(Device).items():
        if key != "name":  # a device is named after its file
            keys[key] = (_TYPES_IN_FILE.get(key, field_type) | None, None)
    return create_model("DeviceFile", __base__=Section, **keys)


_DeviceFile = _file_model()


def read_device_file(path: Path | None, changes: dict[str, str]) -> dict[str, Any]:
    """Return the values that a file sets, overridden by the `changes` that were typed after its address."""
    sections = []
    if path:
        sections.append(validate(_DeviceFile, read_yaml(path), path, path.parent))
    sections.append(validate(_DeviceFile, changes, "--device"))
    values = {key: value for section in sections for key, value in section if value is not None}
    del values["format_version"]
    return values
