"""The contract of every row of TASKS. A new one needs an example here."""

import json
from dataclasses import replace
from typing import get_args

import pytest
import torch

from edgeplant import EdgeplantError
from edgeplant.data.load import load_dataset
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.products import Product
from edgeplant.runtime.stage import Stage
from edgeplant.store.recipe import Recipe, TaskName
from edgeplant.store.score import Score
from edgeplant.store.search_settings import Metric
from edgeplant.store.shipped import shipped
from edgeplant.tasks import TASKS, TwoStageTask, get_task
from edgeplant.tasks.classify.network import Classifier
from edgeplant.tasks.settings import foreign_keys
from tests.support.spotted_leaves import write_leaves

TINY = {"model.pretrained": False, "model.stages": 1, "model.imgsz": 64}
TINY_CLASSIFIER = {"classifier.name": "resnet10t", "classifier.stages": 1, "classifier.imgsz": 16}
# For each task: a dataset's fixture and a model's name, for every kind of answer that it can give.
EXAMPLES = {
    "classify": [("leaves", "resnet10t"), ("spotted", "resnet10t")],
    "detect": [("spotted", "yolo-resnet10t")],
    "instances": [("spotted", "yolo-resnet10t-seg")],
    "segment": [("spotted", "unet-resnet10t")],
    "joint": [("spotted", "resnet10t"), ("spotted", "yolo-resnet10t")],
    "lesion-vote": [("spotted", "unet-resnet10t"), ("spotted", "yolo-resnet10t"), ("spotted", "yolo-resnet10t-seg")],
}
# A changed value for each key is the first of these that it takes.
VALUES = (True, False, 2, 0.3, 96, "area", "openvino", "fp16", "field", "bn", "other")
VALUES += ("dinov2-small", "crop", "letterbox", "bilinear", "bgr", (0.5, 0.5, 0.5))

every_task = pytest.mark.parametrize("name", TASKS)


@pytest.fixture(scope="module")
def spotted(tmp_path_factory):
    return write_leaves(tmp_path_factory.mktemp("drawn") / "spotted")


def default_recipe(task, given=None):
    recipe = Recipe().changed(given or {})
    return recipe.with_defaults(task.defaults(recipe))


def with_another_value(recipe, key):
    for value in VALUES:
        try:
            changed = recipe.changed({key: value})
        except EdgeplantError:
            continue
        if changed.flat()[key] != Recipe().flat()[key]:
            return changed
    pytest.fail(f"VALUES has no other value for {key}")


def untrained_stage(task, recipe, dataset):
    network = task.network(recipe.model, len(dataset.classes))
    post = replace(task.postprocess(dataset, network), **task.postprocess_overrides(recipe, dataset.classes))
    assert task.is_explainable(recipe.model) == isinstance(network, Classifier)
    return Stage(dataset.classes, task.preprocess(recipe.model), post, network.infer)


def untrained_model(task, recipe, dataset, folder):
    """A function from a photo to its result, and the decoding of its first network."""
    torch.manual_seed(0)
    if not task.parts:
        stage = untrained_stage(task, recipe, dataset)
        return stage, stage.postprocess
    recipes = task.recipes(recipe)
    assert tuple(recipes) == task.parts
    stages = [
        untrained_stage(get_task(own.task), own, task.dataset_of(part, recipe, dataset, folder))
        for part, own in recipes.items()
    ]
    return recipe.vote.rule().between(stages), stages[0].postprocess


def test_a_recipe_can_name_every_task_and_every_metric_and_no_other():
    assert set(get_args(TaskName)) == set(TASKS)
    assert set(get_args(Metric)) == {metric for name in TASKS for metric in get_task(name).metrics}


@every_task
def test_a_task_has_its_rows_name_a_default_space_and_defaults_that_it_accepts(name):
    task = get_task(name)
    assert task.name == name
    assert name in shipped("recipes/spaces")
    assert bool(task.parts) == isinstance(task, TwoStageTask)
    task.check(default_recipe(task))


@every_task
def test_a_task_accepts_only_keys_that_exist(name):
    for start in get_task(name).accepts:
        assert any(key.startswith(start) for key in Recipe().flat()), start


@every_task
def test_the_keys_of_other_tasks_are_refused(name):
    task = get_task(name)
    recipe = default_recipe(task)
    keys = foreign_keys(task)
    assert keys
    for key in keys:
        with pytest.raises(EdgeplantError, match=f"{key} does not apply"):
            task.check(with_another_value(recipe, key))


def test_a_key_is_not_taken_for_another_that_starts_alike():
    detect = get_task("detect")
    detect.check(default_recipe(detect, {"model.name": "yolo-resnet18", "train.crop_teacher": "dinov2-small"}))
    assert "train.crop" in foreign_keys(detect)
    assert "train.crop_teacher" in foreign_keys(get_task("segment"))


def test_a_key_that_one_task_comes_to_accept_is_refused_by_all_the_others(monkeypatch):
    owner, *others = map(get_task, TASKS)
    monkeypatch.setattr(owner, "accepts", (*owner.accepts, "train.hsv_jitter"))
    owner.check(default_recipe(owner, {"train.hsv_jitter": 0.5}))
    for task in others:
        with pytest.raises(EdgeplantError, match=r"train\.hsv_jitter does not apply"):
            task.check(default_recipe(task, {"train.hsv_jitter": 0.5}))


@every_task
def test_a_task_declares_what_its_models_give_and_how_they_are_scored(name, request, tmp_path):
    task = get_task(name)
    for data, model in EXAMPLES[name]:
        settings = {**TINY, "model.name": model, "data.root": request.getfixturevalue(data)}
        if task.parts:
            settings |= TINY_CLASSIFIER
        recipe = default_recipe(task, settings)
        task.check(recipe)
        dataset = task.view(load_dataset(recipe.data))
        predict, post = untrained_model(task, recipe, dataset, tmp_path)
        samples = dataset.split("val")[:4]
        results = [predict(read_photo(sample.path)) for sample in samples]

        produces = task.produces(recipe.model, dataset)
        assert {result.produces for result in results} == {produces}
        assert post.produces <= produces
        assert task.latency_depends_on_weights(recipe.model) == (Product.BOXES in produces)
        assert task.agree(results[0], results[0])
        assert task.similarity(results[0], results[0]) == 1

        score = task.score(results, samples, post)
        assert (score.task, score.main_metric) == (name, task.main_metric(dataset))
        assert score.main_metric in task.metrics
        assert set(task.metrics) <= set(score.intervals)
        assert score.product in produces | {Product.SEVERAL_LABELS}  # a detector may be scored on its labels alone
        stored = Score.from_dict(json.loads(json.dumps(score.to_dict())))
        assert (stored.product, stored.picture) == (score.product, score.picture)
        assert stored.class_table()["class"] == list(results[0].classes)
