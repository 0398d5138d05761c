"""What the command line says of errors that are not edgeplant's own."""

from unittest import mock

import pytest

from edgeplant import workflows


@pytest.mark.parametrize(
    ("text", "said"),
    [("CUDA out of memory. Tried to allocate 20.00 MiB", "--gpu none"), ("shapes differ", "Unexpected RuntimeError")],
)
def test_only_a_gpus_lack_of_memory_gets_its_remedy(text, said, cli):
    with mock.patch.object(workflows, "list_devices", side_effect=RuntimeError(text)):
        assert said in cli("devices", "list", code=1).stderr
