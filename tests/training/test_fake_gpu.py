"""Training, adapting and a search's trial on a fake GPU, where a tensor on the wrong device is an error."""

import pickle

import pytest
import torch

from edgeplant import workflows
from edgeplant.pipeline.data import read_for_training
from edgeplant.runtime.manifest import read_manifest
from edgeplant.store.recipe import resolve_recipe
from edgeplant.tasks.classify import train_spec
from edgeplant.tasks.registry import get_task
from edgeplant.training import hardware
from edgeplant.tuning.executors import messages
from edgeplant.tuning.executors.worker import Worker
from tests.support.fake_gpu import GPU, FakeGpu
from tests.support.spots import SMALL, write_spots

BRIEF = {"train.epochs": 1, "train.limit": 16}


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(hardware, "_cpu", lambda amp: hardware.Hardware(GPU, None, "a fake GPU"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    with FakeGpu() as fake:
        yield fake
    assert fake.operations > 0


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    return write_spots(tmp_path_factory.mktemp("fake-gpu") / "spots", [(96, 64)], (8, 3, 1))


def test_it_refuses_what_a_real_gpu_refuses(gpu):
    there, here = torch.ones(2).to(GPU), torch.ones(2)
    assert (there[torch.tensor([0])] * torch.tensor(2)).device == torch.zeros_like(there).device == GPU
    assert (there.cpu() + here).numpy().tolist() == [2, 2]
    for mistake in (lambda: there + here, lambda: torch.cat([here, there * 2]), lambda: here[there.long()]):
        with pytest.raises(RuntimeError, match="same device"):
            mistake()
    with pytest.raises(TypeError, match="numpy"):
        there.numpy()


def test_class_weights_that_are_left_on_the_cpu_are_caught(gpu, leaves, tiny, tmp_path, monkeypatch):
    cross_entropy = train_spec.functional.cross_entropy

    def forgetful(logits, targets, weight):
        return cross_entropy(logits, targets, weight=torch.ones(targets.shape[1]))

    monkeypatch.setattr(train_spec.functional, "cross_entropy", forgetful)
    with pytest.raises(RuntimeError, match="same device"):
        workflows.train(leaves, tmp_path / "run", tiny | BRIEF)


@pytest.mark.parametrize(
    "settings", [{"train.imbalance": "weights"}, {"train.mode": "linear-probe"}, {"train.mode": "logistic"}], ids=str
)
def test_a_classifier_trains(settings, gpu, leaves, tiny, tmp_path):
    common = {key: value for key, value in tiny.items() if key.startswith("model.")}
    assert len(workflows.train(leaves, tmp_path / "run", common | BRIEF | settings).history) == 1


@pytest.mark.parametrize(
    ("task", "name"), [("detect", "yolo-resnet10t"), ("instances", "yolo-resnet10t-seg"), ("segment", "unet-resnet10t")]
)
def test_the_other_tasks_train_and_adapt(task, name, gpu, spots, tmp_path, monkeypatch):
    monkeypatch.setattr(type(get_task(task)), "is_known_to_export", lambda *_: True)  # a trial export is the CPU's work
    run = workflows.train(spots, tmp_path / "run", SMALL | {"task": task, "model.name": name, "train.epochs": 1})
    target = write_spots(tmp_path / "target", [(80, 64)], (16, 1, 1)) / "images" / "train"
    assert workflows.adapt(run.folder, target, tmp_path / "adapted", {"adapt.epochs": 1}).adaptation


@pytest.mark.parametrize("method", [None, "bn", "dann"])
def test_a_classifier_adapts(method, run, dusk, gpu, tmp_path):
    settings = {"adapt.method": method} if method else {}
    if method != "bn":
        settings["adapt.epochs"] = 1
    assert workflows.adapt(run.folder, dusk, tmp_path / "adapted", settings).adaptation


def test_a_searchs_trial_is_timed_trained_and_exported(run, gpu, leaves, tiny, tmp_path):
    recipe = resolve_recipe(leaves, tiny | BRIEF | {"task": "classify"})
    (tmp_path / "job").write_bytes(pickle.dumps((recipe, read_for_training(recipe)[1])))
    candidate = {"train.epochs": 2, "train.qat": True, "train.teacher": str(run.folder), "train.distill": 0.5}
    worker = Worker()
    for request in (
        messages.Start(tmp_path / "job", tmp_path / "scratch"),
        messages.TimeEpoch({}),
        messages.Train(candidate, tmp_path / "run"),
        messages.Export(candidate, tmp_path / "run", tmp_path / "bundle"),
    ):
        assert worker.reply_to(request).problem is None, request
    assert read_manifest(tmp_path / "bundle").precision == "int8"
