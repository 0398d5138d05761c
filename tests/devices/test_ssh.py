"""Commands against a real sshd."""

import json
import shlex
import shutil
import subprocess
import threading
from pathlib import Path
from urllib.parse import quote

import pytest

import edgeplant
from edgeplant import EdgeplantError, workflows
from edgeplant.runtime.agent.lock import device_lock
from edgeplant.runtime.errors import DeviceError
from edgeplant.runtime.files import sha256_of
from tests.support.base_install import base_install
from tests.support.bundle_edits import edited, with_other_answers
from tests.support.scenes import held, leaf, write_video
from tests.support.stand_ins import write_script


def test_check_says_what_is_there_and_how_to_install_the_rest(cli, server):
    absent = subprocess.run([server.home / "env/bin/python", "-I", "-c", "import torch"], capture_output=True)
    assert b"No module named" in absent.stderr
    report = json.loads(cli("devices", "check", server.address, "--json").stdout)
    assert (report["engines"], report["sensors"]["temperature_c"]) == (["tensorrt", "onnxruntime"], 48.5)
    assert report["packages"]["openvino"]["install"].endswith("/env/bin/python3' -m pip install openvino")
    result = cli("devices", "check", f"intel-gpu@{server.address}", code=1)
    assert "x86-" in result.stdout
    assert "pip install openvino" in result.stderr


def test_a_profile_takes_one_connection_and_carries_the_devices_own_facts(server, bundle_of, tmp_path):
    odd, logins = shutil.copytree(bundle_of(), tmp_path / "-it's a $(bundle)"), server.logins()
    done = base_install(
        "profile", odd, bundle_of(precision="fp32"), "--device", server.address, "--duration", 0.3, "--json"
    )
    first, _ = json.loads(done.stdout)
    assert server.logins() == logins + 1
    assert (first["device"]["address"], first["device"]["temperature_c"]["max"]) == (server.address, 48.5)
    assert first["energy_mj"] == pytest.approx(6000 / first["fps"])  # 5 V at 1.2 A
    assert first["answer_difference"] < 1e-3
    assert server.cache.stat().st_mode & 0o777 == 0o700
    assert not any((server.cache / "work").iterdir())


def test_files_are_sent_once_mended_and_kept_under_the_cap(server, bundle_of, tmp_path):
    def cached(bundle, cap_mb=100):
        workflows.profile(bundle, 0.05, device=f"{server.address}?folder={tmp_path}/a b;c&cache_mb={cap_mb}")
        return {path.name: path for path in tmp_path.glob("a b;c/files/*")}

    model = cached(bundle_of())[sha256_of(bundle_of() / "model.onnx")]
    (references := model.with_name(sha256_of(bundle_of() / "references.npz"))).write_text("damaged")
    kept = model.rename(tmp_path / "kept")
    model.hardlink_to(kept)
    assert cached(bundle_of())[model.name].samefile(kept)
    assert sha256_of(references) == references.name
    assert sum(path.stat().st_size for path in cached(bundle_of(precision="fp32"), 0.75).values()) <= 750_000
    assert not model.exists()
    with pytest.raises(DeviceError, match="cache_mb"):
        cached(bundle_of(), 0.01)


def test_eval_on_the_device_gives_the_hosts_score(server, bundle_of, leaves):
    there, here = (workflows.evaluate(bundle_of(), leaves, device=device) for device in (server.address, None))
    assert (there.score.metrics, there.scored_on) == (here.score.metrics, server.address)
    assert there.score.loss == pytest.approx(here.score.loss, rel=1e-3)


def test_export_takes_an_engine_that_the_device_has_and_is_checked_there(cli, server, run, tmp_path):
    device = ["--device", f"jetson-orin-nano@{server.address}?python=~/env/bin/python"]
    result = cli("export", run.folder, "--out", tmp_path / "b", *device, "--max-drop", 10)
    assert "tensorrt, int8" in result.stdout
    assert "with the same answers" in result.stdout
    assert all(words in result.stderr for words in ("stands in", "Building the TensorRT plan"))
    assert "127.0.0.1" not in (tmp_path / "b" / "manifest.json").read_text()
    assert (
        "takes only"
        in cli("export", run.folder, "--out", tmp_path / "c", *device, "--engine", "openvino", code=1).stderr
    )


def test_deploy_switches_only_to_what_passed_and_rolls_back(cli, server, bundle_of, leaves, tmp_path):
    device, current = ["--device", server.address], server.home / "edgeplant-deployed" / "current"
    passed = {
        precision: edited(bundle_of(precision=precision), tmp_path / precision, gate={"passed": True})
        for precision in ("fp32", "int8")
    }
    assert "no earlier" in cli("deploy", "--rollback", *device, code=1).stderr
    assert (
        "--force"
        in cli("deploy", edited(bundle_of(), tmp_path / "failed", gate={"passed": False}), *device, code=1).stderr
    )
    cli("deploy", tmp_path / "failed", *device, "--force")
    for precision in ("fp32", "int8", "int8"):
        cli("deploy", passed[precision], *device)
    assert "disagree" in cli("deploy", with_other_answers(passed["fp32"], tmp_path / "wrong"), *device, code=1).stderr
    assert edgeplant.load(current / "bundle").manifest.precision == "int8"
    assert len(list(current.parent.glob("releases/*"))) == 2
    cli("deploy", "--rollback", *device)
    by_hand = [server.home / "env/bin/python", "-m", "edgeplant.runtime", "bundle", "--duration", "0.1s"]
    assert json.loads(subprocess.check_output(by_hand, cwd=current))["precision"] == "fp32"


def test_deploy_writes_a_service_that_runs_with_no_more_than_the_engine(cli, server, bundle_of, tmp_path, monkeypatch):
    home, video = tmp_path / '100% "a" $HOME', write_video(tmp_path / "row.avi", held(leaf("rust"), 12))
    device = ["--force", "--device", f"{server.address}?deploy_to={quote(str(home))}"]
    assert "--service" in cli("deploy", bundle_of(), *device, "--max-fps", 2, code=2).stderr
    assert "no class" in cli("deploy", bundle_of(), *device, "--service", "--healthy", "fine", code=1).stderr
    assert not (home / "current").exists()
    monkeypatch.setenv("EDGEPLANT_TOKEN", token := "a-secret-of-some-length")
    asked = ["--service", "--source", video, "--serve", "0", "--json"]
    printed = cli("deploy", bundle_of(), *device, *asked).stdout
    unit, settings = (Path(json.loads(printed)["service"][key]) for key in ("unit", "settings"))
    assert token not in printed + unit.read_text()
    assert token in settings.read_text() and settings.stat().st_mode & 0o777 == 0o600
    command = unit.read_text().partition("ExecStart=")[2].partition("\n")[0].replace("%%", "%").replace("$$", "$")
    (line,) = subprocess.check_output(shlex.split(command), cwd=home / "current").splitlines()
    assert json.loads(line)["label"] == "rust" and (home / "field-log" / "field.sqlite").is_file()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda server: server.stop(), "cannot be reached"),
        (lambda server: server.configure(key="stranger"), "refused your key"),
        (lambda server: server.configure(known="nobody"), "host key of .* is not known"),
        (lambda server: "?python=-no such 'python", "cannot run -no such 'python"),
        (lambda server: "?folder=/tmp", "Others can write to /tmp"),
    ],
)
def test_a_device_that_cannot_be_used_gives_one_message(fault, message, server, bundle_of):
    with pytest.raises(DeviceError, match=message):
        workflows.profile(bundle_of(), 0.1, device=server.address + (fault(server) or ""))


def test_a_missing_engine_and_a_failed_write_are_the_devices_faults(server, bundle_of, tmp_path):
    with pytest.raises(DeviceError, match=r"lacks openvino.* -m pip install openvino"):
        workflows.profile(bundle_of("openvino"), 0.1, device=server.address)
    cramped = write_script(tmp_path / "python", '#!/bin/sh\nulimit -f 100\nexec python3 "$@"\n')
    with pytest.raises(DeviceError, match="Free some space"):
        workflows.profile(bundle_of(), 0.1, device=f"{server.address}?python={cramped}&folder={tmp_path}/cache")
    assert not [*tmp_path.glob("cache/work/*"), *tmp_path.glob(f"cache/files/{sha256_of(bundle_of() / 'model.onnx')}")]


@pytest.mark.parametrize(
    ("code", "message"),
    [("import time; time.sleep(99)", "stopped after 1 s"), ("import os; os.abort()", "killed by signal 6")],
)
def test_a_runner_that_hangs_or_crashes_is_the_models_fault(code, message, server, bundle_of, tmp_path):
    (tmp_path / "onnxruntime.py").write_text(code)
    python = write_script(tmp_path / "python", f'#!/bin/sh\nPYTHONPATH={tmp_path} exec python3 "$@"\n')
    with pytest.raises(EdgeplantError, match=message) as raised:
        workflows.profile(bundle_of(), 0.1, device=f"{server.address}?python={python}&timeout=1s")
    assert not isinstance(raised.value, DeviceError)


def test_a_measurement_waits_while_another_has_the_device(server, bundle_of, caplog):
    caplog.set_level("INFO", "edgeplant")
    waiting = threading.Thread(target=workflows.profile, args=(bundle_of(), 0.05), kwargs={"device": server.address})
    with device_lock(lambda _: None, 600):
        waiting.start()
        while waiting.is_alive() and "Waiting for another" not in caplog.text:
            waiting.join(0.05)
        assert waiting.is_alive()
    waiting.join()
