"""Addresses and device files."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeplant import EdgeplantError, workflows
from edgeplant.devices.device import Address, resolve_device

NAMES = st.from_regex(r"[A-Za-z0-9][A-Za-z0-9._-]{0,12}", fullmatch=True)


@given(NAMES | st.just("fe80::1"), st.none() | NAMES | st.just("a@b.org"), st.none() | st.integers(1, 65535))
def test_an_address_reads_back_as_it_prints(host, user, port):
    address = Address("ssh", host, user, port)
    assert resolve_device(str(address)).address == resolve_device(f"raspberry-pi-5@{address}").address == address


@given(st.text(max_size=20))
def test_no_address_can_pass_ssh_an_option_or_a_shell_a_command(text):
    try:
        address = Address.parse(f"ssh://{text}")
    except EdgeplantError:
        return
    for name in filter(None, (address.host, address.user)):
        assert not name.startswith("-")
        assert set(name).isdisjoint(" \t\n'\"`$;|&<>()\\")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("ssh://-oProxyCommand=x", "cannot be a host's"),
        ("ssh://pi:secret@127.0.0.1", "takes no password"),
        ("ssh://127.0.0.1:99999", "ssh://USER@HOST:PORT"),
        ("http://127.0.0.1", "ssh://USER@HOST:PORT"),
        ("pi:secret@127.0.0.1", "ssh://USER@HOST:PORT"),
        ("rasberry-pi-5", "Did you mean 'raspberry-pi-5'"),
        ("local?thread=2", "Did you mean 'threads'"),
    ],
)
def test_a_mistake_is_named(given, message):
    with pytest.raises(EdgeplantError, match=message) as raised:
        resolve_device(given)
    assert "secret" not in str(raised.value)


def test_a_file_is_read_as_people_type_it_and_what_follows_the_address_wins(tmp_path):
    text = "\ufeffAddress: SSH://Pi@Robot-1\r\n\r\nEngines: OpenVINO\r\n"
    text += "build-timeout: 1h\r\nthreads: 2\r\nperf_test: bin/p\r\n"
    (path := tmp_path / "my@robot.yaml").write_bytes(text.encode())
    device = resolve_device(path)
    assert (device.address, device.engines, device.build_timeout) == (
        Address("ssh", "Robot-1", "Pi"),
        ("openvino",),
        3600,
    )
    assert device.perf_test == tmp_path / "bin" / "p"
    assert resolve_device(f"{path}@local?threads=3").plan().threads == 3


def test_every_shipped_file_is_listed_and_reaches_no_other_machine_unasked(cli, bundle_of):
    rows = json.loads(cli("devices", "list", "--json").stdout)
    assert len(rows) == 11
    assert {row["address"] for row in rows} == {None, "local", "adb", "browser"}
    assert "raspberry-pi-4@ssh://USER@HOST" in cli("profile", bundle_of(), "--device", "raspberry-pi-4", code=1).stderr


@pytest.mark.parametrize("engine", ["onnxruntime", "openvino"])
def test_an_export_for_a_pi_has_its_preset_and_is_scored_without_this_cpus_overflow(engine, run, tmp_path, monkeypatch):
    for module in ("presets", "conversion"):
        monkeypatch.setattr(f"edgeplant.compress.{module}.cpu_kind", lambda: "x86-avx2")
    manifest = workflows.export(run.folder, tmp_path, {"export.engine": engine}, device="raspberry-pi-5")
    assert (manifest.provenance["calibration"]["reduce_range"], manifest.provenance["stand_in"]) == (False, engine)
    assert manifest.gate["agreement"] > 0.9
