"""What goes into the estimate of an epoch's time."""

from types import SimpleNamespace

import pytest
import torch

from edgeplant.pipeline import cost_probe
from edgeplant.pipeline.data import read_for_training
from edgeplant.pipeline.factory import pipeline_for
from edgeplant.store.recipe import resolve_recipe
from edgeplant.tasks.classify import train_spec
from edgeplant.training import pace
from edgeplant.training.hardware import Hardware

TRAIN_PHOTOS, VAL_PHOTOS = 120, 40


@pytest.mark.parametrize(
    ("device", "step_s", "input_s"), [("cpu", 1.0, 1.0 + 2.0), ("cuda", 1.0, 2.0), ("cuda", 3.0, 3.0)]
)
def test_real_batches_add_to_a_cpus_steps_and_overlap_with_a_gpus(
    device, step_s, input_s, leaves, tiny, tmp_path, monkeypatch
):
    augment, augmented = train_spec.augment, []

    def counted(steps, photos, seed):
        augmented.extend(photos)
        return augment(steps, photos, seed)

    monkeypatch.setattr(train_spec, "augment", counted)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(cost_probe, "seconds_per_input", lambda *_: step_s)
    # A clock by which each photo's augmentation takes two seconds.
    monkeypatch.setattr(pace, "time", SimpleNamespace(perf_counter=lambda: 2.0 * len(augmented)))
    recipe = resolve_recipe(leaves, tiny)
    probe = pipeline_for(*read_for_training(recipe), tmp_path).probe
    cost = probe.epoch_cost(recipe, Hardware(torch.device(device), None, ""))
    assert cost.seconds == pytest.approx(TRAIN_PHOTOS * input_s + VAL_PHOTOS * 0.35 * step_s, abs=1)
