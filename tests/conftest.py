import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI provides everything that tests need, so there a skip is a failure. Only a GPU may be absent."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("EDGEPLANT_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set EDGEPLANT_DATA to the folder of real datasets")
    return Path(folder).resolve()


@pytest.fixture
def cli():
    """Run a command in this process and check its exit code."""
    from click.testing import CliRunner

    from edgeplant.cli import main

    def run(*arguments, code=0):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run
