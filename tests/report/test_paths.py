"""A page gives away no path of the machine that wrote it."""

from pathlib import Path

import pytest
import yaml

from edgeplant.report.paths import recipe_without_paths, without_paths
from edgeplant.store.recipe import Recipe


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/a b/study/work/run-3 is not a run.", "study/work/run-3 is not a run."),
        ("No such file: '/tmp/x1/model.onnx' (in /opt/lib/a.so)", "No such file: 'model.onnx' (in a.so)"),
        ("ssh://pi@robot?python=/home/pi/venv/bin/python", "ssh://pi@robot?python=python"),
        (r"C:\Users\me\leaves is empty", "leaves is empty"),
        ("1/2 of work/run-3, 3 / 4, https://host/a/b", "1/2 of work/run-3, 3 / 4, https://host/a/b"),
    ],
)
def test_absolute_paths_are_cut_and_other_slashes_stay(text, expected):
    assert without_paths(text, [Path("/home/a b/study")]) == expected


def test_a_recipe_keeps_the_last_name_of_each_path():
    recipe = Recipe().changed({"data.root": "/home/a b/my leaves", "train.init": "/runs/first"})
    shown = yaml.safe_load(recipe_without_paths(recipe))
    assert (shown["data"]["root"], shown["train"]["init"]) == ("my leaves", "first")
