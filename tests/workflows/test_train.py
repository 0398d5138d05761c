import json
import shutil
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch

from edgeplant import EdgeplantError, workflows
from edgeplant.pipeline.data import read_for_training
from edgeplant.pipeline.model_io import new_network
from edgeplant.runtime import preprocess
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.run import read_run
from edgeplant.tasks import get_task
from edgeplant.training import loop

FLAGS = ["--no-pretrained", "--stages", 1, "--imgsz", 32, "--gpu", "none"]


def weights(run):
    return (run.folder / "weights.safetensors").read_bytes()


@pytest.fixture
def short(tiny):
    return tiny | {"train.epochs": 3, "train.gpu": "none"}


def test_a_run_learns_and_holds_its_record(run):
    files = {"run.json", "recipe.yaml", "splits.json", "weights.safetensors", "history.csv", "curves.png"}
    assert {path.name for path in run.folder.iterdir()} == files
    assert run.unexported_val.metrics["accuracy"] > 0.6
    assert run.unexported_val.loss == pytest.approx(min(epoch.val_loss for epoch in run.history), abs=1e-3)
    assert {split: len(photos) for split, photos in run.splits().items()} == {"train": 120, "val": 40, "test": 40}
    assert json.dumps(read_run(run.folder).summary()) == json.dumps(run.summary())


def test_the_seed_decides_the_weights_and_a_resumed_run_equals_an_unbroken_one(leaves, short, tmp_path, monkeypatch):
    whole = workflows.train(leaves, tmp_path / "whole", short)
    for other in ({"seed": 1}, {"train.augment": False}, {"train.optimizer": "sgd"}):
        assert weights(workflows.train(leaves, tmp_path / next(iter(other)), short | other)) != weights(whole)

    train_epoch, trained = loop._train_epoch, []

    def interrupted_once(*arguments):
        trained.append(arguments[4])
        if trained == [1, 2]:
            raise KeyboardInterrupt
        return train_epoch(*arguments)

    monkeypatch.setattr(loop, "_train_epoch", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        workflows.train(leaves, tmp_path / "broken", short)
    with pytest.raises(EdgeplantError, match="not finished"):
        read_run(tmp_path / "broken")
    with pytest.raises(EdgeplantError, match=r"train.lr was 0.004 and is now 0.1"):
        workflows.train(leaves, tmp_path / "broken", short | {"train.lr": 0.1})
    assert weights(workflows.train(leaves, tmp_path / "broken", short)) == weights(whole)
    assert trained == [1, 2, 2, 3]


def test_training_stops_when_val_loss_does_not_improve(leaves, short, tmp_path):
    frozen = {"train.mode": "linear-probe", "train.lr": 1e-30, "train.epochs": 20, "train.patience": 2}
    run = workflows.train(leaves, tmp_path / "run", short | frozen)
    assert (len(run.history), run.best_epoch) == (3, 1)


def test_a_linear_probe_changes_only_the_head(leaves, short, tmp_path):
    run = workflows.train(leaves, tmp_path / "run", short | {"train.mode": "linear-probe"})
    before = new_network(get_task("classify"), run.recipe, run.classes).state_dict()
    after = safetensors.torch.load(weights(run))
    assert {name for name in before if not torch.equal(before[name], after[name])} == {"head.weight", "head.bias"}


def test_each_photo_is_decoded_once_and_a_full_cache_changes_no_result(leaves, short, tmp_path, monkeypatch, caplog):
    read_photo, reads = preprocess.read_photo, []
    monkeypatch.setattr(preprocess, "read_photo", lambda path, side: reads.append(path) or read_photo(path, side))
    cached = workflows.train(leaves, tmp_path / "cached", short)
    assert Counter(reads) == Counter([*leaves.glob("train/*/*"), *leaves.glob("val/*/*")])
    assert weights(workflows.train(leaves, tmp_path / "filed", short | {"train.cache_mb": 0})) == weights(cached)
    assert set(Counter(reads).values()) == {2}
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    assert weights(workflows.train(leaves, tmp_path / "bare", short | {"train.cache_mb": 0})) == weights(cached)
    assert "train.cache_mb" in caplog.text


def test_oversampling_draws_classes_equally(leaves):
    recipe = resolve_recipe(leaves, {"train.imbalance": "oversample"})
    task, dataset = read_for_training(recipe)
    rare = [sample for sample in dataset.split("train") if sample.labels == ("rust",)][3:]
    dataset = replace(dataset, samples=tuple(sample for sample in dataset.samples if sample not in rare))
    spec = task.make_train_spec(dataset, None, task.preprocess(recipe.model), recipe.train, recipe.model)
    train, rng = dataset.split("train"), np.random.default_rng(0)
    drawn = [train[index].labels for _ in range(30) for index in spec.draw(rng)]
    assert drawn.count(("rust",)) / len(drawn) == pytest.approx(0.25, abs=0.03)


def test_unreadable_photos_are_listed_and_an_unsplit_folder_is_split_and_recorded(cli, leaves, tmp_path):
    data = shutil.copytree(leaves / "train", tmp_path / "data")
    (data / "rust" / "notes.jpg").write_text("not a photo")
    (data / "rust" / "cut.jpg").write_bytes(next(data.glob("mildew/*")).read_bytes()[:1500])
    before = sorted(data.rglob("*"))
    ratios = "data.split={train: 0.6, val: 0.2, test: 0.2}"
    result = cli("train", data, "--out", tmp_path / "run", *FLAGS, "--epochs", 1, "--set", ratios, "--json")
    provenance = json.loads(result.stdout)["provenance"]
    assert {entry["name"] for entry in provenance["skipped"]} == {"rust/notes.jpg", "rust/cut.jpg"}
    assert all(text in result.stderr for text in ("notes.jpg", "cut.jpg", "on the CPU"))
    assert provenance["photos"] == pytest.approx({"train": 72, "val": 24, "test": 24}, abs=4)
    assert sorted(data.rglob("*")) == before

    workflows.export(tmp_path / "run", tmp_path / "bundle", {"export.precision": "fp32"})
    scored = json.loads(cli("eval", tmp_path / "bundle", data, "--json").stdout)
    assert (scored["images"], scored["trained_on"]) == (provenance["photos"]["test"], 0)


def test_folds_hold_out_every_train_and_val_photo_once(cli, leaves, tmp_path):
    command = ["train", leaves, "--out", tmp_path / "cv", *FLAGS, "--epochs", 2, "--folds", 3]
    result = json.loads(cli(*command, "--json").stdout)
    runs = [read_run(tmp_path / "cv" / f"fold-{fold}") for fold in (1, 2, 3)]
    held_out = sorted(name for run in runs for name in run.splits()["val"])
    assert held_out == sorted(
        p.relative_to(leaves).as_posix() for p in leaves.glob("*/*/*") if "test" not in p.parts[-3]
    )
    assert all(run.best_epoch == 2 and not run.splits()["test"] for run in runs)
    scores = [run.unexported_val.metrics["accuracy"] for run in runs]
    assert (result["mean"]["accuracy"], result["std"]["accuracy"]) == pytest.approx(
        (np.mean(scores), np.std(scores, ddof=1))
    )
    assert "standard deviation" in cli(*command).stdout


def test_an_output_folder_may_not_be_used_or_touch_the_dataset(cli, leaves, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    for out, message in ((tmp_path, "not empty"), (leaves / "run", "overlaps"), (leaves.parent, "overlaps")):
        assert message in cli("train", leaves, "--out", out, *FLAGS, code=1).stderr
    assert not (leaves / "run").exists()


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--set", "train.epohcs=3"], 1, "Did you mean 'epochs'"),
        (["--set", "search.budget=1m"], 1, "does not apply to train"),
        (["--task", "detect"], 1, "this task needs boxes"),
        (["--task", "segment"], 1, "this task needs polygons or masks"),
        (["--task", "lesion-vote"], 1, "edgeplant compose"),
        (["--optimizer", "sgd", "--lr", 1e30], 1, "diverged"),
        (["--imgsz", "big"], 2, "such as 224"),
        (["--set", "epochs"], 2, "KEY=VALUE"),
    ],
)
def test_mistakes_get_one_message(flags, code, message, cli, leaves, tmp_path):
    assert message in cli("train", leaves, "--out", tmp_path / "run", *FLAGS, *flags, code=code).stderr
