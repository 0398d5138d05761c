"""`predict` and `explain` give iterators, and do their checks and their writing whether or not those are read."""

import shutil

import pytest

from edgeplant import EdgeplantError, workflows
from edgeplant.cli import adapting, running
from edgeplant.runtime.bundle import Bundle


@pytest.fixture
def photos(leaves, tmp_path):
    (tmp_path / "photos").mkdir()
    for photo in sorted(leaves.glob("test/rust/*"))[:3]:
        shutil.copy(photo, tmp_path / "photos")
    return tmp_path / "photos"


@pytest.fixture(params=["predict", "explain"])
def command(request, run, bundle_of):
    """The command's name, and a model for it."""
    return request.param, bundle_of() if request.param == "predict" else run.folder


def count(folder):
    return len(list(folder.glob("*.jpg")))


def test_the_arguments_are_checked_at_the_call(command, photos, tmp_path):
    name, model = command
    with pytest.raises(EdgeplantError, match="is not a"):
        getattr(workflows, name)(tmp_path / "missing", [photos], tmp_path / "out")
    with pytest.raises(EdgeplantError, match="overlaps"):
        getattr(workflows, name)(model, [photos], photos / "out")


def test_the_call_writes_the_overlays_and_still_gives_an_iterator(command, photos, tmp_path):
    name, model = command
    results = getattr(workflows, name)(model, [photos], tmp_path / "out")
    assert count(tmp_path / "out") == 3
    assert next(results).to_dict()["image"] == str(min(photos.iterdir()))
    assert len(list(results)) == 2 and count(tmp_path / "out") == 3


def test_with_nothing_to_write_predict_checks_at_once_and_answers_on_demand(bundle_of, photos, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    with pytest.raises(EdgeplantError, match="holds no"):
        workflows.predict(bundle_of(), [tmp_path / "empty"])
    monkeypatch.setattr(Bundle, "predict_each", lambda *_: pytest.fail("it ran before it was asked to"))
    workflows.predict(bundle_of(), [photos])


def test_the_command_prints_each_line_before_it_writes_the_next_overlay(command, photos, tmp_path, cli, monkeypatch):
    name, model = command
    written = []
    for module in (adapting, running):
        monkeypatch.setattr(module, "print_json", lambda _: written.append(count(tmp_path / "out")))
    cli(name, model, photos, "--overlays" if name == "predict" else "--out", tmp_path / "out", "--json")
    assert written == [1, 2, 3]
