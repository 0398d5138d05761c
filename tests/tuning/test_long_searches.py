"""Searches that are killed, extended, spread over devices, or spread over a cluster."""

import json
import shutil
import subprocess
import sys

import pytest

import edgeplant
from edgeplant import EdgeplantError, workflows
from edgeplant.runtime.errors import DeviceError
from edgeplant.store import study as studies
from edgeplant.store.study import read_study, read_trials
from edgeplant.tuning import loop, selection
from tests.support.recipes import write_recipe
from tests.support.scenes import until


@pytest.mark.usefixtures("guessers_count")
@pytest.mark.long
def test_a_search_goes_on_after_a_kill_and_a_full_disk_and_is_extended(leaves, tmp_path, monkeypatch):
    space = {"model.imgsz": [16, 20, 24], "model.prune": [0, 0.5], "train.distill": [0.7], "export.precision": ["fp32"]}
    recipe, out = write_recipe(tmp_path, leaves, space, epochs=2), tmp_path / "study"
    with subprocess.Popen(
        [sys.executable, "-m", "edgeplant", "search", recipe, "--out", out, "--trials", "4"]
    ) as search:
        until(lambda: (out / studies.LOG).exists() and read_trials(out), 120)
        with pytest.raises(EdgeplantError, match="Another search is running"):
            workflows.search(recipe, out)
        search.kill()
    before = read_trials(out)

    def cut_short(folder, _):
        with (folder / studies.LOG).open("a") as file:
            file.write('{"format_version": 1, "num')
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(DeviceError, match=r"disk is full.*same command resumes"):
        patch.setattr(loop, "append_trial", cut_short)
        workflows.search(recipe, out, {"search.trials": 5})
    study = workflows.search(recipe, out, {"search.trials": len(before) + 1})
    assert json.dumps(read_study(out).summary()) == json.dumps(study.summary())
    assert read_trials(out)[:-1] == before and study.seconds > sum(trial.seconds for trial in study.trials)
    assert workflows.search(recipe, out, {"search.trials": len(before) + 1}).seconds == study.seconds

    longer = workflows.search(recipe, out, {"search.trials": 6, "search.max_disk_mb": 0})
    assert [trial.state for trial in longer.trials] == ["complete"] * 6
    assert len({(trial.settings["model.imgsz"], trial.settings["model.prune"]) for trial in longer.trials}) == 6
    assert all(trial.training["teacher"] for trial in longer.trials[1:])
    assert any(trial.training["parent"] for trial in longer.trials)
    kept = {int(path.name.removeprefix("bundle-")) for path in out.glob("work/bundle-*")}
    fastest = selection.fastest_usable(read_trials(out), longer.recipe.search)
    assert len(kept - {longer.reference.trial, fastest.number}) <= 4
    out = out.rename(tmp_path / "moved")
    again = workflows.train(out / "best.yaml", tmp_path / "again")
    assert again.unexported_val.loss == pytest.approx(longer.trial(longer.winner).training["val_loss"], rel=1e-3)
    with pytest.raises(EdgeplantError, match=r"train.lr was 0.004 and is now 0.1"):
        workflows.search(recipe, out, {"train.lr": 0.1})


@pytest.mark.slow
@pytest.mark.usefixtures("guessers_count")
def test_two_devices_share_the_training_and_each_has_its_winner(cli, leaves, tmp_path):
    second = shutil.copytree(leaves / "test", tmp_path / "second" / "val")
    recipe, out = (
        write_recipe(tmp_path, leaves, {"model.imgsz": [16, 32], "export.engine": ["onnxruntime", "openvino"]}, 2),
        tmp_path / "study",
    )
    devices = [word for engine in ("onnxruntime", "openvino") for word in ("--device", f"local?engines={engine}")]
    asked = ["--algorithm", "qd", "--objective", "parameters", "--transfer", second.parent, "--precision", "fp32"]
    printed, study = cli("search", recipe, "--out", out, *devices, *asked).stdout, read_study(out)
    assert len(study.trials) == 4 and len({trial.trained_in for trial in study.trials}) == 2
    for name, engine in zip(study.devices, ("onnxruntime", "openvino"), strict=True):
        part = study.on(name)
        assert edgeplant.load(part.folder / "best").manifest.engine == engine and f"Winner on {name}" in printed
        assert part.trial(part.winner).transfer == part.test.metrics["accuracy"]  # the same photos
        assert "Heat map" in (part.folder / "report.html").read_text() and list(part.folder.glob("niches/*"))
    assert 'href="devices/local-2/report.html"' in (out / "report.html").read_text()


def in_a_network_of_its_own(*arguments):
    """Ray's daemons see loopback and nothing else."""
    wrapper = ["unshare", "--user", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not all(map(shutil.which, ("unshare", "ip"))) or subprocess.run([*wrapper, "true"]).returncode:
        pytest.skip("it needs unshare with network namespaces, and iproute2")
    command = [*wrapper, "sh", "-c", 'ip link set lo up && "$@"', "-", sys.executable, "-m", "tests.tuning.ray_scenes"]
    done = subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1]), done.stderr


@pytest.mark.slow
def test_two_ray_nodes_with_no_shared_disk_and_a_worker_killed_in_mid_trial(leaves, tmp_path):
    data = shutil.copytree(leaves, tmp_path / "private" / "data")
    # In five epochs, no training is stopped early.
    recipe = write_recipe(data.parent, data, {"model.imgsz": [16, 24, 32], "export.precision": ["fp32"]}, epochs=5)
    seen, said = in_a_network_of_its_own("nodes", recipe)
    assert seen["nodes"] == 2 and seen["killed"] and "Its training starts again" in said
    study = read_study(data.parent / "study")
    assert [trial.state for trial in study.trials] == ["complete"] * 3
    assert "edgeplant-ray" not in (study.folder / "best.yaml").read_text()


@pytest.mark.slow
@pytest.mark.long
def test_a_local_ray_listens_on_loopback_alone(leaves, tmp_path):
    seen, _ = in_a_network_of_its_own("local", write_recipe(tmp_path, leaves, {"model.imgsz": [16, 24]}, epochs=2))
    assert seen["hosts"] and all(host.endswith(("127.0.0.1", "::1")) for host in seen["hosts"])
    assert read_study(tmp_path / "study").winner
