import copy

import numpy as np
import pytest
import torch
from sklearn.utils.class_weight import compute_class_weight
from torch import nn

from edgeplant import EdgeplantError, workflows
from edgeplant.store.model_settings import TrainSettings
from edgeplant.tasks.classify.train_spec import make_loss
from edgeplant.training import hardware
from edgeplant.training.augment import augment, check_steps
from edgeplant.training.step import WARM_UP_SHARE, Stepper, cosine_schedule

CPU = hardware.Hardware(torch.device("cpu"), None, "the CPU")


def mse(network, inputs, targets):
    return nn.functional.mse_loss(network(inputs).float(), targets)


class SmallMemory(nn.Linear):
    """Stands in for a network on a GPU that holds only so many photos."""

    room = 1000

    def forward(self, inputs):
        if len(inputs) > self.room:
            raise torch.OutOfMemoryError
        return super().forward(inputs)


def test_a_batch_that_does_not_fit_is_split_and_learns_the_same(caplog):
    roomy = SmallMemory(5, 2)
    cramped = copy.deepcopy(roomy)
    cramped.room = 9
    inputs, targets = torch.randn(30, 5), torch.randn(30, 2)
    for network in (roomy, cramped):
        Stepper(network, mse, TrainSettings(optimizer="sgd", lr=1), CPU).step(inputs, (targets,), 0.5)
    torch.testing.assert_close(cramped.weight, roomy.weight)
    assert "7 photos at a time" in caplog.text
    cramped.room = 1
    with pytest.raises(EdgeplantError, match="--imgsz"):
        Stepper(cramped, mse, TrainSettings(), CPU).step(inputs, (targets,), 0.5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_learns(dtype):
    torch.manual_seed(0)
    network, inputs, seen = nn.Linear(5, 1), torch.randn(32, 5), set()
    network.register_forward_hook(lambda *call: seen.add(call[2].dtype))
    mixed = hardware.Hardware(torch.device("cpu"), dtype, "")
    stepper = Stepper(network, mse, TrainSettings(lr=0.1), mixed)
    losses = [stepper.step(inputs, (inputs[:, :1],), 0.1) for _ in range(60)]
    assert seen == {dtype}
    assert losses[-1] < losses[0] / 20


def test_the_schedule_is_torchs_cosine_after_a_warm_up():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    reference = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)
    for step in range(21):
        done = WARM_UP_SHARE + (1 - WARM_UP_SHARE) * step / 20
        assert cosine_schedule(done) == pytest.approx(reference.get_last_lr()[0], abs=1e-9)
        optimizer.step()
        reference.step()
    assert cosine_schedule(WARM_UP_SHARE / 2) == 0.5


def test_class_weights_are_scikit_learns_balanced_ones():
    labels = np.repeat([0, 1, 2], [50, 8, 2])
    truth, logits = np.eye(3, dtype=bool)[labels], torch.randn(60, 3)
    weights = torch.tensor(compute_class_weight("balanced", classes=np.arange(3), y=labels)).float()
    expected = nn.functional.cross_entropy(logits, torch.from_numpy(labels), weight=weights)
    torch.testing.assert_close(
        make_loss(truth, False, True)(nn.Identity(), logits, torch.from_numpy(truth).float()), expected
    )


def test_a_cpu_only_torch_beside_a_gpu_is_warned_of(monkeypatch, tmp_path, caplog):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA GeForce RTX 3060'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    assert hardware.choose_hardware(TrainSettings()).device.type == "cpu"
    assert "CPU-only" in caplog.text
    with pytest.raises(EdgeplantError, match=r"GPU 0 was asked for.*CPU-only"):
        hardware.choose_hardware(TrainSettings(gpu=0))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("amp", [True, False])
def test_training_on_a_gpu(amp, leaves, tiny, tmp_path):
    run = workflows.train(leaves, tmp_path / "run", tiny | {"train.epochs": 12, "train.gpu": 0, "train.amp": amp})
    assert ("mixed precision" in run.provenance["hardware"]) == amp
    assert run.unexported_val.metrics["accuracy"] > 0.6
    assert workflows.export(run.folder, tmp_path / "bundle", {"export.precision": "fp32"}).gate["passed"]


def test_a_recipes_pipeline_is_applied_and_keeps_the_input_size():
    image = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    flip = [{"OneOf": {"transforms": [{"HorizontalFlip": {"p": 1}}], "p": 1}}]
    assert np.array_equal(augment(flip, [image], 0)[0], image[:, ::-1])
    crop = [{"RandomCrop": {"height": 9, "width": 9}}]
    assert augment(crop, [image], 0).shape == (1, 20, 30, 3)
    assert np.array_equal(augment(crop, [image], 0), augment(crop, [image], 0))
    assert not np.array_equal(augment(crop, [image], 0), augment(crop, [image], 1))


def test_steps_draw_their_chances_apart():
    image = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    flipped = augment([{"HorizontalFlip": {}}, {"VerticalFlip": {}}], [image] * 40, seed=0)
    assert len(np.unique(flipped, axis=0)) == 4


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"HorizontalFlips": {}}, "Did you mean 'HorizontalFlip'"),
        ({"Rotate": {"limmit": 10}}, "limmit"),
        ({"Normalize": {}}, "normalises its own input"),
        ({"RandomCrop": {"height": 99, "width": 99}}, "RandomCrop"),
    ],
)
def test_a_bad_step_is_named_before_training(step, message):
    with pytest.raises(EdgeplantError, match=message):
        check_steps([step], (32, 32))
