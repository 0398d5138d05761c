"""A user's own Ultralytics checkpoint as the start of a training or a search."""

import json

import numpy as np
import pytest
import torch

import edgeplant
from edgeplant import EdgeplantError, workflows
from edgeplant.pipeline.parents import read_parent
from edgeplant.tasks.objects import vendor
from tests.tasks.objects.test_peers import photos, write_checkpoint


@pytest.fixture(scope="module")
def single_class(tmp_path_factory):
    """As Ultralytics names it with `single_cls`."""
    return write_checkpoint(tmp_path_factory.mktemp("theirs") / "best.pt", "yolov8n", names=["item"])


def test_a_checkpoint_of_one_class_is_exported_scored_and_taken_as_a_run_with_no_label_map(
    single_class, spots, tmp_path
):
    settings = {"export.precision": "fp32", "model.imgsz": "160x96", "export.conf": 0.1}
    workflows.export(single_class, tmp_path / "direct", settings, spots)
    lines = sum(len(file.read_text().splitlines()) for file in (spots / "labels/test").iterdir())
    (row,) = workflows.evaluate(tmp_path / "direct", spots).score.per_class
    assert (row.name, row.objects) == ("item", lines)

    run = workflows.train(spots, tmp_path / "run", settings | {"train.init": single_class, "train.mode": "unchanged"})
    workflows.export(run.folder, tmp_path / "from-run")
    direct, from_run = (edgeplant.load(tmp_path / name).predict(photos()[0]).boxes for name in ("direct", "from-run"))
    assert len(direct) > 0
    np.testing.assert_allclose(from_run.xyxy, direct.xyxy, atol=0.01)


def test_a_checkpoint_with_layers_of_its_own_is_refused_as_a_start(tmp_path):
    torch.save({"model": vendor.tasks.DetectionModel("yolov8n-p2.yaml", nc=2, verbose=False)}, tmp_path / "best.pt")
    with pytest.raises(EdgeplantError, match="`edgeplant export` takes it"):
        read_parent(tmp_path / "best.pt")


def test_a_checkpoints_own_width_is_found(tmp_path):
    definition = vendor.tasks.yaml_model_load("yolo11n.yaml")
    definition["scales"]["n"] = [0.5, 0.125, 1024]
    torch.save({"model": vendor.tasks.DetectionModel(definition, nc=2, verbose=False)}, tmp_path / "best.pt")
    model = read_parent(tmp_path / "best.pt").recipe.model
    assert (model.name, model.width, model.depth) == ("yolo11n", 0.5, 1)


@pytest.mark.slow
@pytest.mark.usefixtures("guessers_count")
def test_a_search_from_a_checkpoint_has_it_as_the_reference_and_trains_smaller_ones(single_class, spots, tmp_path, cli):
    limits = ["--trials", 3, "--epochs", 1, "--engine", "onnxruntime", "--tolerance", 100, "--max-drop", 100]
    study = json.loads(cli("search", spots, "--init", single_class, "--out", tmp_path, *limits, "--json").stdout)
    trials = [json.loads(line) for line in (tmp_path / "trials.jsonl").read_text().splitlines()]
    assert study["reference"]["trial"] == 1
    assert [trial["settings"]["train.mode"] for trial in trials] == ["unchanged", "unchanged", "finetune"]
    assert trials[2]["state"] == "complete" and trials[2]["parameters"] < trials[0]["parameters"]
    assert "The model that the search was given." in (tmp_path / "report.html").read_text()
