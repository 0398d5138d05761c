"""The worker's messages, and a real worker behind the subprocess executor. Ray's is in test_long_searches.py."""

import json
from pathlib import Path

import pytest

from edgeplant.data.load import load_dataset
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.run import read_run
from edgeplant.tuning.budget import Budget
from edgeplant.tuning.executors import TrainingFailure, TrainingOrder, messages
from edgeplant.tuning.executors.client import WorkerContext
from edgeplant.tuning.executors.local import SubprocessClient, SubprocessExecutor
from edgeplant.tuning.stopping import Curve
from edgeplant.tuning.work_folder import WorkFolder


@pytest.fixture(scope="module")
def executor(leaves, tiny, tmp_path_factory):
    recipe = resolve_recipe(leaves, tiny | {"task": "classify", "model.imgsz": 16})
    work = WorkFolder(tmp_path_factory.mktemp("work"))
    worker = SubprocessClient(WorkerContext(work, recipe, load_dataset(recipe.data), Budget(600), lambda: None))
    yield SubprocessExecutor(worker)
    worker.stop()


def test_a_request_survives_json():
    request = messages.Train({"model.stages": None}, Path("run"), (Curve([0.5], 3, 10, 20),))
    assert messages.decode_request(json.loads(json.dumps(messages.encode_request(request)))) == request


def test_a_training_lands_in_the_folder_that_its_result_is_asked_for(executor, tmp_path):
    report = executor.submit(TrainingOrder({"train.epochs": 2}, (), 120)).result(tmp_path / "run")
    assert (report.stopped, report.epochs, len(report.errors)) == (False, 2, 2)
    assert report.val_loss == read_run(tmp_path / "run").unexported_val.loss


def test_a_training_far_behind_a_cheaper_rival_is_stopped_at_two_fifths_of_its_epochs(executor, tmp_path):
    perfect = Curve([0.0] * 10, epochs=10, parameters=1, flops=1)
    report = executor.submit(TrainingOrder({"train.epochs": 10, "train.lr": 1e-9}, (perfect,), 120)).result(
        tmp_path / "r"
    )
    assert (report.stopped, report.epochs, report.val_loss) == (True, 4, None)


def test_a_refused_training_is_a_failure_with_its_reason(executor, tmp_path):
    outcome = executor.submit(TrainingOrder({"model.stages": 9}, (), 120)).result(tmp_path / "run")
    assert outcome == TrainingFailure("resnet18 has 4 stages, so model.stages cannot be 9.")
