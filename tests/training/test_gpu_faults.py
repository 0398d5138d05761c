"""What goes wrong only on a GPU, against stand-ins: too little memory, old cards, and tensors left behind."""

import numpy as np
import pytest
import torch
from torch import nn

from edgeplant import EdgeplantError
from edgeplant.compress.techniques.qat import quantization_aware
from edgeplant.store.model_settings import TrainSettings
from edgeplant.training.hardware import Hardware, choose_hardware
from edgeplant.training.loop import TrainSpec, fit
from edgeplant.training.memory import map_batches
from edgeplant.training.network import Network
from tests.support.scores import make_score


class Cramped(Network):
    def __init__(self, room, error):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1))
        self.room = room
        self.error = error

    def forward(self, pixels):
        if len(pixels) > self.room:
            raise self.error
        return self.gain * pixels.flatten(1)[:, :1]


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("GET was unable to find an engine to execute this computation"),
    ],
)
def test_scoring_goes_on_in_smaller_batches_and_loses_no_photo(error):
    photos = [np.full((2, 2, 3), value, np.uint8) for value in range(37)]
    assert [logits.item() for (logits,) in Cramped(3, error).infer(photos)] == list(range(37))
    with pytest.raises(EdgeplantError, match="--imgsz"):
        list(Cramped(0, error).infer(photos))


def test_another_error_is_not_taken_for_a_lack_of_memory():
    with pytest.raises(RuntimeError, match="shapes"):
        list(map_batches(Cramped(0, RuntimeError("shapes differ")), [1, 2], 2))


@pytest.fixture
def card(monkeypatch):
    def plug_in(name, capability):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a", "sm_120", "compute_120"])
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: name)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)

    return plug_in


def test_a_card_that_torch_has_no_kernels_for_is_passed_over_with_advice(card, caplog):
    card("NVIDIA GeForce GTX 1080", (6, 1))
    assert choose_hardware(TrainSettings()).device.type == "cpu"
    assert "compute capability 6.1" in caplog.text
    with pytest.raises(EdgeplantError, match="too old"):
        choose_hardware(TrainSettings(gpu=0))


@pytest.mark.parametrize(
    ("name", "capability", "dtype"),
    [
        ("NVIDIA GeForce GTX 1660 Ti", (7, 5), None),
        ("Quadro T1000", (7, 5), None),
        ("Tesla T4", (7, 5), torch.float16),
        ("NVIDIA RTX A2000", (8, 6), torch.bfloat16),
    ],
)
def test_mixed_precision_is_used_only_where_it_is_safe(card, name, capability, dtype):
    card(name, capability)
    assert choose_hardware(TrainSettings()).amp_dtype == dtype


def test_one_batch_that_overflows_in_float16_does_not_end_the_training():
    val = make_score()

    def train(overflowing):
        def batch(indices, seed):
            return torch.ones(2, 1), (torch.full((2, 1), np.inf if indices[0] in overflowing else 1.0),)

        spec = TrainSpec(lambda _: np.arange(6), batch, lambda net, x, y: (net(x).float() - y).square().mean())
        half = Hardware(torch.device("cpu"), torch.float16, "")
        return fit(nn.Linear(1, 1), spec, lambda _: val, TrainSettings(epochs=1, batch_size=2), half, seed=0)

    assert np.isfinite(train(overflowing={2})[0].train_loss)
    with pytest.raises(EdgeplantError, match="--no-amp"):
        train(overflowing={0, 2, 4})


def test_quantization_aware_training_follows_its_network_to_another_device():
    network = nn.Conv2d(3, 4, 1)
    with quantization_aware(network):
        network(torch.ones(2, 3, 2, 2))
        assert network.to("meta")(torch.ones(2, 3, 2, 2, device="meta")).device.type == "meta"
