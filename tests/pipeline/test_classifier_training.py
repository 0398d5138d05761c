"""Logistic probes, cached frozen stages, and distilling on a pool of unlabelled photos."""

import shutil

import pytest
import safetensors.torch
import torch

import edgeplant
from edgeplant import EdgeplantError, workflows
from edgeplant.data.synthetic import draw_dataset
from edgeplant.pipeline.data import read_for_training
from edgeplant.pipeline.factory import pipeline_for
from edgeplant.store.recipe import resolve_recipe
from edgeplant.training.activations import FrozenOutputs
from edgeplant.training.hardware import choose_hardware
from edgeplant.training.loop import TrainerCallbacks

RANDOM = {"model.name": "resnet10t", "model.pretrained": False, "model.imgsz": 32, "train.amp": False}
PLAIN = {"export.precision": "fp32", "confidence.temperature": False}


@pytest.fixture
def photos_seen(monkeypatch):
    """How many photos went through frozen layers, for each batch."""
    counts = []
    compute = FrozenOutputs._compute
    monkeypatch.setattr(
        FrozenOutputs, "_compute", lambda own, inputs: counts.append(len(inputs)) or compute(own, inputs)
    )
    return counts


@pytest.fixture
def train(leaves, tmp_path):
    """Train with one trainer, as a search does."""
    base = resolve_recipe(leaves, RANDOM)
    trainer = pipeline_for(*read_for_training(base), tmp_path).trainer

    def run(name, settings, **others):
        return trainer.train(base.changed(settings), tmp_path / name, choose_hardware(base.train), **others)

    return run


def test_a_logistic_probe_exports_with_the_score_that_it_had(leaves, tmp_path):
    run = workflows.train(leaves, tmp_path / "run", RANDOM | {"train.mode": "logistic", "model.stages": 1})
    assert len(run.history) == 1 and run.unexported_val.metrics["accuracy"] > 0.5  # chance is 0.25
    exported = workflows.export(run.folder, tmp_path / "bundle", PLAIN).scores["val"]
    assert exported["loss"] == pytest.approx(run.unexported_val.loss, abs=0.005)


def test_dinov2_takes_a_logistic_head_exports_and_is_explained(leaves, tmp_path):
    settings = {"model.name": "dinov2-small", "model.stages": 1, "model.imgsz": 28, "train.mode": "logistic"}
    run = workflows.train(leaves, tmp_path / "run", RANDOM | settings)
    workflows.export(run.folder, tmp_path / "bundle", PLAIN)
    photo = next(leaves.glob("val/rust/*"))
    (explanation,) = workflows.explain(run.folder, [photo], tmp_path / "heat")
    probabilities = edgeplant.load(tmp_path / "bundle").predict(photo).probabilities
    assert probabilities == pytest.approx(explanation.result.probabilities, abs=1e-3)
    assert explanation.heat.max() == pytest.approx(1, abs=1e-3)


def test_one_pass_serves_the_probes_of_every_depth(train, photos_seen):
    whole = train("whole", {"train.mode": "logistic"})
    assert sum(photos_seen) == 120 + 40
    cut = train("cut", {"train.mode": "logistic", "model.stages": 2})
    assert sum(photos_seen) == 120 + 40
    assert cut.run.unexported_val.loss == pytest.approx(whole.shallower[2].loss, abs=1e-3)


def test_a_probe_takes_a_balanced_sample_of_large_data(train, photos_seen):
    train("sample", {"train.mode": "logistic", "train.limit": 20})
    assert sum(photos_seen) == 20 + 40


@pytest.mark.parametrize("cache_mb", [4096, 0])
def test_frozen_stages_see_each_flip_of_a_photo_once_if_there_is_room(train, photos_seen, cache_mb):
    settings = {"model.stages": 2, "train.freeze": 1, "train.epochs": 8, "train.lr": 0.01, "train.cache_mb": cache_mb}
    run = train("frozen", settings).run
    assert run.history[-1].train_loss < run.history[0].train_loss
    assert sum(photos_seen) <= 4 * 120 + 40 if cache_mb else sum(photos_seen) > 8 * 120
    assert workflows.evaluate(run.folder, run.recipe.data.root, "val").score.loss == pytest.approx(
        run.unexported_val.loss, abs=0.01
    )


def test_frozen_stages_keep_their_weights(leaves, tmp_path):
    start = workflows.train(leaves, tmp_path / "start", RANDOM | {"model.stages": 2, "train.epochs": 1})
    later = workflows.train(
        leaves, tmp_path / "later", {"train.init": start.folder, "train.freeze": 1, "train.epochs": 1}
    )
    before, after = (safetensors.torch.load_file(each.folder / "weights.safetensors") for each in (start, later))
    changed = {name.split(".")[1] for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"layer2", "weight", "bias"}  # the last two are the head's


def test_a_pool_teaches_what_few_labels_cannot_and_the_teacher_sees_each_photo_once(run, leaves, tmp_path, photos_seen):
    draw_dataset(tmp_path / "drawn", {"train": 40}, seed=5)
    pool = tmp_path / "drawn" / "train"
    shutil.copy(next(leaves.glob("test/rust/*")), pool / "leaked.jpg")
    settings = {"model.pretrained": False, "model.stages": 1, "model.imgsz": 32, "train.lr": 0.004, "train.amp": False}
    settings |= {"train.epochs": 25, "train.limit": 8, "train.patience": 0, "train.batch_size": 8}
    alone = workflows.train(leaves, tmp_path / "alone", settings)
    taught = workflows.train(leaves, tmp_path / "taught", settings | {"train.teacher": run.folder, "train.pool": pool})
    assert sum(photos_seen) == 8 + 160
    assert taught.unexported_val.loss < alone.unexported_val.loss
    assert len(taught.trained_on() - run.trained_on()) == 160
    assert str(pool) not in str(workflows.export(taught.folder, tmp_path / "bundle").provenance)


def test_a_training_whose_time_runs_out_keeps_its_best_epoch(train):
    epochs = []
    callbacks = TrainerCallbacks(after_epoch=lambda *_: epochs.append(1), is_out_of_time=lambda: len(epochs) >= 3)
    run = train("cut", {"model.stages": 1, "train.epochs": 50}, callbacks=callbacks).run
    assert len(run.history) == 3
    assert run.unexported_val.loss == pytest.approx(min(epoch.val_loss for epoch in run.history), abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.mode": "logistic", "train.epochs": 5}, "fitted in one pass"),
        ({"train.mode": "logistic", "model.prune": 0.5}, "trains no layer"),
        ({"train.freeze": 1, "model.prune": 0.5}, "have to train again"),
        ({"train.freeze": 5}, "has 4 stages"),
        ({"train.pool": "."}, "needs a --teacher"),
        ({"train.pool_limit": 5}, "Give --pool"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(settings, message, leaves, tmp_path):
    with pytest.raises(EdgeplantError, match=message):
        workflows.train(leaves, tmp_path / "run", RANDOM | settings)
