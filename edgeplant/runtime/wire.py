"""A Result as JSON and back, whole, for scoring on a host what a device answered. Unlike a pickle it runs no code."""

from __future__ import annotations

import base64
from dataclasses import fields
from typing import Any

import numpy as np

from edgeplant.runtime.masks import Mask
from edgeplant.runtime.results import Boxes, Result
from edgeplant.runtime.segments import ClassMap, Segments, Severity

_DATACLASSES: dict[str, Any] = {kind.__name__: kind for kind in (Result, Boxes, Mask, Segments, ClassMap, Severity)}


def pack(value: Any) -> Any:
    """Turn a Result, or a part of one, into values that JSON can hold."""
    if isinstance(value, np.ndarray | np.generic):
        return {"kind": "array", "of": [base64.b64encode(value.tobytes()).decode(), value.dtype.str, value.shape]}
    name = type(value).__name__
    if name in _DATACLASSES:
        # A keyword-only field, such as a result's photo, is no part of the answer.
        return {"kind": name, "of": [pack(getattr(value, field.name)) for field in fields(value) if not field.kw_only]}
    if isinstance(value, dict):
        return {"kind": "dict", "of": value}
    if isinstance(value, tuple | list):
        return [pack(item) for item in value]
    return value


def unpack(value: Any) -> Any:
    """Rebuild what `pack` was given. Lists come back as tuples."""
    if isinstance(value, list):
        return tuple(unpack(item) for item in value)
    if not isinstance(value, dict):
        return value
    if value["kind"] == "array":
        data, dtype, shape = value["of"]
        array = np.frombuffer(base64.b64decode(data), dtype).reshape(shape)
        return array[()]  # a scalar again, if it has no axes
    if value["kind"] == "dict":
        return value["of"]
    return _DATACLASSES[value["kind"]](*unpack(value["of"]))
