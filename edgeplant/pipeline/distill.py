"""A teacher's network, loaded with the means to show it its student's batches."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from torch import Tensor

from edgeplant.compress.techniques.distillation import Teacher, enlarged
from edgeplant.data.names import normalize_name
from edgeplant.pipeline.model_io import TrainedModel, load_parent
from edgeplant.pipeline.parents import Parent
from edgeplant.pipeline.photos import PreparedData
from edgeplant.pipeline.teacher import teacher_of
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.products import Product
from edgeplant.store.recipe import Recipe

# From the student's batch, its photos' indices and its augmentation's seed to the teacher's batch.
_TeacherInputs = Callable[[Tensor, np.ndarray, int], Tensor]


def load_teacher(recipe: Recipe, prepared: PreparedData, sees_batches: bool = True) -> Teacher:
    """Load the teacher of a recipe that distils. It refuses one that cannot teach on these photos.

    Without `sees_batches` no photo is decoded for it, and the caller gives it other `inputs`.
    """
    task = prepared.task
    source = teacher_of(recipe, task.name, prepared.dataset.classes)
    assert source is not None
    finds_objects = Product.BOXES in source.postprocess.produces
    trained = _at_students_size(source, recipe) if finds_objects else load_parent(source)
    multi_label = Product.SEVERAL_LABELS in trained.postprocess.produces
    if multi_label != (Product.SEVERAL_LABELS in task.postprocess(prepared.dataset, trained.network).produces):
        kind = "multi-label" if multi_label else "not multi-label"
        raise EdgeplantError(f"The teacher {source.path} is {kind}, unlike this data.")
    if finds_objects or not sees_batches:
        inputs: _TeacherInputs = _students_batch
    elif task.draws_whole_photos:
        inputs = _same_photos(trained, recipe, prepared)
    else:
        inputs = _enlarged_crops(trained, source, recipe, prepared)
    known = [normalize_name(name) for name in source.classes]
    class_ids = [known.index(normalize_name(name)) for name in prepared.dataset.classes]
    blends = task.draws_whole_photos and recipe.train.augment
    return Teacher(trained.network, class_ids, inputs, multi_label, blends=blends, finds_objects=finds_objects)


def _at_students_size(source: Parent, recipe: Recipe) -> TrainedModel:
    _check_light(source, recipe)
    return load_parent(source, source.recipe.model.model_copy(update={"imgsz": recipe.model.imgsz}))


def _check_light(source: Parent, recipe: Recipe) -> None:
    if source.recipe.model.light != recipe.model.light:
        raise EdgeplantError(f"The teacher {source.path} corrects the light otherwise. Give both the same corrections.")


def _students_batch(batch: Tensor, indices: np.ndarray, seed: int) -> Tensor:
    return batch


def _same_photos(teacher: TrainedModel, recipe: Recipe, prepared: PreparedData) -> _TeacherInputs:
    """The teacher sees the student's photos with the same augmentation, through its own preprocessing."""
    task = prepared.task
    if task.preprocess(recipe.model) == teacher.preprocess:
        return _students_batch
    prepared.cache.preload(prepared.dataset.split("train"), [teacher.preprocess])
    pixels = prepared.pixels(teacher.preprocess)
    spec = task.make_train_spec(prepared.dataset, pixels, teacher.preprocess, recipe.train, recipe.model)
    return lambda batch, indices, seed: spec.batch(indices, seed)[0]


def _enlarged_crops(teacher: TrainedModel, source: Parent, recipe: Recipe, prepared: PreparedData) -> _TeacherInputs:
    """The teacher sees the student's crops, at the scale that it was trained at."""
    _check_light(source, recipe)
    teacher_window = teacher.preprocess.layout(prepared.photo_size_wh).windows[0]
    student_window = prepared.task.preprocess(recipe.model).layout(prepared.photo_size_wh).windows[0]
    scale = teacher_window.scale[0] / student_window.scale[0]

    def inputs(batch: Tensor, indices: np.ndarray, seed: int) -> Tensor:
        _, height, width, _ = batch.shape
        if teacher.network.crop_wh is None and (width, height) != teacher.preprocess.size_wh:
            raise EdgeplantError(
                f"The teacher {source.path} takes one input size. Give it as --imgsz, with train.crop=none."
            )
        return enlarged(batch, scale)

    return inputs
