"""Labelled leaf photos and a device in; the fastest, smallest model that still diagnoses well out.

`edgeplant.load` runs a bundle and needs only the base install. Training, export and search are the
functions of `edgeplant.workflows`.
"""

from __future__ import annotations

from collections.abc import Iterable
from os import PathLike
from typing import TYPE_CHECKING, Any

from edgeplant.runtime.errors import EdgeplantError, PhotoError

if TYPE_CHECKING:
    from edgeplant.runtime.bundle import Bundle
    from edgeplant.runtime.results import Result

__all__ = ["EdgeplantError", "PhotoError", "__version__", "load", "to_dataframe"]
__version__ = "0.1.0"


def load(bundle: str | PathLike[str], threads: int | None = None, provider: str | None = None) -> Bundle:
    """Open a bundle folder, ready to `predict`.

    `threads` defaults to a deployment's own, or else to the physical cores that we may use, up to 4.
    `provider` runs an OpenVINO bundle on the `GPU` or `NPU`.
    """
    from edgeplant.runtime.bundle import Bundle
    from edgeplant.runtime.engines import Options

    return Bundle(bundle, threads, Options(provider=provider, remember=True))


def to_dataframe(results: Result | Iterable[Result | PhotoError], boxes: bool = False) -> Any:
    """A pandas DataFrame with the rows of `predict --csv`, or with `boxes` a row for each box."""
    from edgeplant.runtime.tables import dataframe

    return dataframe(results, boxes)
