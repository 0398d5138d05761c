import subprocess
from pathlib import Path

import click
import pytest

from edgeplant.cli import main
from edgeplant.report.winner_commands import uses_of_winner
from tests.support.scores import make_profile


def commands(name="study", device=None, **profile):
    study = Path("/home/grower") / name
    return [
        command for use in uses_of_winner(study, study, make_profile(**profile), device) for command in use.commands
    ]


def words_in_a_shell(command):
    script = f"edgeplant() {{ printf '%s\\0' \"$@\"; }}; {command}"
    return subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout.split("\0")[:-1]


def parsed(words):
    command = main
    while isinstance(command, click.Group):
        command = command.get_command(click.Context(command), words.pop(0))
    return command.make_context("edgeplant", words).params


@pytest.mark.parametrize("name", ["study", "Ana's $HOME; study *", "--help", "~", "試験 1"])
def test_a_shell_and_the_command_line_read_each_command_as_it_is_meant(name):
    device = "ssh://pi@robot?threads=2&camera=640x480"
    predict, field, deploy, export, app = (parsed(words_in_a_shell(each)) for each in commands(name, device))
    assert predict["bundle"] == field["bundle"] == deploy["bundle"] == Path(name, "best")
    assert deploy["device"] == device
    assert Path(name, "run") in export.values()
    assert app["bundle"] == export["out"]


def test_a_winner_that_no_browser_can_run_is_exported_again_in_a_precision_that_one_can():
    export = "edgeplant export study/run --engine onnxruntime --out phone-model"
    assert commands(engine="openvino")[3:] == [export, "edgeplant app phone-model --out app"]
    assert commands(engine="tensorrt", precision="fp16")[3] == f"{export} --precision fp32"
    assert commands(engine="onnxruntime")[3:] == ["edgeplant app study/best --out app"]


@pytest.mark.parametrize("device", ["/home/grower/my pi.yaml@ssh://pi@robot", "ssh://pi@robot?folder=/opt/work"])
def test_a_device_with_a_path_is_left_for_the_reader_to_fill_in(device):
    assert commands(device=device)[2] == "edgeplant deploy study/best --device DEVICE"
