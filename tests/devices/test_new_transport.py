"""A new transport is one module and one row: with no other change, every command reaches it."""

import json

import pytest

from edgeplant import EdgeplantError
from edgeplant.devices.device import resolve_device
from edgeplant.devices.transports import TRANSPORTS
from tests.support.dummy_transport import ROW

DEVICE = ["--device", "pigeon://north%20loft"]


@pytest.fixture(autouse=True)
def _with_the_row(monkeypatch):
    monkeypatch.setitem(TRANSPORTS, ROW.scheme, ROW)


def test_it_is_checked_and_profiled_with_no_memory_or_cpu_use(cli, bundle_of):
    assert "pigeon://north loft is north loft, with Feather." in cli("devices", "check", DEVICE[1]).stdout
    profile = json.loads(cli("profile", bundle_of(), *DEVICE, "--json").stdout)
    assert (profile["device"]["cpu"], profile["peak_rss_bytes"], profile["cpu_percent"]) == ("Beak", None, None)
    table = cli("profile", bundle_of(), *DEVICE).stdout
    assert "1.000 / 2.000 / 3.000" in table
    assert "peak memory" not in table and "% of a core" not in table


def test_an_export_is_made_for_it_and_tried_on_it(cli, run, tmp_path):
    cli("export", run.folder, "--out", tmp_path / "bundle", *DEVICE, "--precision", "fp32")
    provenance = json.loads((tmp_path / "bundle" / "manifest.json").read_text())["provenance"]
    assert provenance["on_device"]["device"]["cpu"] == "Beak"


def test_what_it_cannot_do_is_refused_with_its_own_remedy(cli, bundle_of, leaves):
    assert "Scoring is too heavy for a pigeon. Use a van." in cli("eval", bundle_of(), leaves, *DEVICE, code=1).stderr
    assert "deploy is too heavy for a pigeon." in cli("deploy", bundle_of(), "--force", *DEVICE, code=1).stderr


def test_a_device_file_may_hold_its_address_and_a_wrong_one_lists_its_form(tmp_path):
    (tmp_path / "bird.yaml").write_text("address: PIGEON://loft")
    assert str(resolve_device(tmp_path / "bird.yaml").address) == "pigeon://loft"
    (tmp_path / "bird.yaml").write_text("address: pigeon")
    with pytest.raises(EdgeplantError, match=r"is local, ssh://USER@HOST:PORT, .* or pigeon://LOFT"):
        resolve_device(tmp_path / "bird.yaml")
