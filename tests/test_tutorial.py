"""Runs the commands of docs/tutorial.md as they stand there, but for the substitutions below."""

import re
import shlex
from pathlib import Path

import cv2
import pytest

from edgeplant.data.synthetic import draw_dataset
from tests.support.scenes import held, leaf, rows, write_video
from tests.support.servers import free_port
from tests.support.sshd import _server, server  # noqa: F401  (fixtures)

TUTORIAL = (Path(__file__).resolve().parents[1] / "docs" / "tutorial.md").read_text(encoding="utf-8")
ROBOT = "ssh://pi@robot"
# A search ends by its work and not by the clock, and nothing is downloaded.
BRIEF = "--trials 1 --no-pretrained --model resnet18 --stages 1 --imgsz 32 --precision fp32"
BRIEF += " --epochs 25 --set train.lr=0.004 --set train.batch_size=16"  # enough to pass the gate
SUBSTITUTIONS = {
    "--budget 20m": f"--budget 20m {BRIEF}",
    "data audit": "data audit --no-label-check",
    "--duration 10s": "--duration 0.2s",
    "--source 0": "--source {video}",
    "--serve 8080": "--serve {port}",
}


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", TUTORIAL, re.MULTILINE | re.DOTALL)


def follow(cli, lines, folder):
    for line in lines:
        for theirs, ours in SUBSTITUTIONS.items():
            line = line.replace(theirs, ours.format(video=shlex.quote(str(folder / "walk.avi")), port=free_port()))
        program, *arguments = shlex.split(line)
        assert program == "edgeplant"
        assert all("@127.0.0.1:" in argument for argument in arguments if "://" in argument)
        cli(*arguments)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The reader's working folder."""
    draw_dataset(tmp_path, {"leaves": 20})
    (tmp_path / "new-photos").mkdir()
    cv2.imwrite(str(tmp_path / "new-photos" / "leaf.jpg"), leaf("rust"))
    write_video(tmp_path / "walk.avi", held(leaf("rust"), 20))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_from_photos_to_a_camera_and_on_to_the_robot(cli, folder, capsys, request):
    lines = "".join(blocks("sh")).splitlines()
    assert all(any(words in line for line in lines) for words in SUBSTITUTIONS)
    follow(cli, [line for line in lines if ROBOT not in line], folder)
    (program,) = blocks("python")
    exec(program, {})
    assert (folder / "leaves" / capsys.readouterr().out.split()[-2]).is_dir()
    assert len(rows(folder / "monday", "frames")) == 20
    named = re.findall(r"`((?:overview|audit|study|monday)/[\w.]+)`", TUTORIAL)
    assert len(named) > 5
    assert [name for name in named if not (folder / name).exists()] == []

    robot = request.getfixturevalue("server")  # only now, so that a machine without sshd runs the rest
    follow(cli, [line.replace(ROBOT, robot.address) for line in lines if ROBOT in line], folder)
    deployed = robot.home / "edgeplant-deployed"
    assert (deployed / "current" / "bundle" / "manifest.json").is_file()
    assert "walk.avi" in (deployed / "field.json").read_text()
