"""For tests of an engine that `edgeplant[all]` does not install."""

import importlib.util

import pytest

from edgeplant.runtime.engines.table import ENGINES


def skip_without(engine):
    """Skip the test if the engine is one that runs on this machine, and its package is missing."""
    spec = ENGINES.get(engine)
    if spec and spec.host_stand_in is None and importlib.util.find_spec(spec.package.import_name) is None:
        pytest.skip(f'{spec.title} needs: pip install "{spec.package.requirement}"')
