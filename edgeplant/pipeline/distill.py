"""A recipe's teacher: found, checked against the student, and joined to its lesson."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from edgeplant.compress.techniques.distillation import Teacher, distilling, enlarged
from edgeplant.data.names import normalize_name
from edgeplant.pipeline.data import PreparedData
from edgeplant.pipeline.model_io import load_run
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Run, read_run
from edgeplant.store.study import run_for
from edgeplant.training.loop import TrainSpec

DEFAULT_SHARE = 0.7


def teacher_of(recipe: Recipe, task: str, classes: Sequence[str]) -> Run | None:
    """None where nothing is distilled. A study stands for its most accurate run."""
    folder: Path | None = recipe.train.teacher
    if folder is None and recipe.train.distill:
        raise EdgeplantError("--distill needs a --teacher: a run, or a study.")
    if folder is None or recipe.train.distill == 0:
        return None
    run = read_run(run_for(folder))
    if run.task != task:
        raise EdgeplantError(f"The teacher {folder} is for the task {run.task}, and not {task}. Choose another.")
    if lacking := [name for name in classes if normalize_name(name) not in map(normalize_name, run.classes)]:
        raise EdgeplantError(f"The teacher {folder} does not know {', '.join(lacking)}. Choose another.")
    return run


def taught(spec: TrainSpec, run: Run, recipe: Recipe, prepared: PreparedData) -> TrainSpec:
    task, dataset, trained = prepared.task, prepared.dataset, load_run(run)
    own, theirs = task.preprocess(recipe.model), trained.preprocess
    several = trained.postprocess.kind == "sigmoid"
    if several != (task.postprocess(dataset, trained.network).kind == "sigmoid"):
        raise EdgeplantError(f"The teacher {run.folder} is {'' if several else 'not '}multi-label, unlike this data.")
    if not task.draws_whole_photos and run.recipe.model.light != recipe.model.light:
        raise EdgeplantError(f"The teacher {run.folder} corrects the light otherwise. Give both the same corrections.")
    same_photos = None
    if own != theirs and task.draws_whole_photos:
        prepared.cache.preload(dataset.split("train"), [theirs])
        same_photos = task.make_train_spec(dataset, prepared.pixels(theirs), theirs, recipe.train)
    photo_wh = prepared.photo_size_wh
    scale = theirs.layout(photo_wh).windows[0].scale[0] / own.layout(photo_wh).windows[0].scale[0]

    def inputs(batch: Tensor, indices: np.ndarray, seed: int) -> Tensor:
        if task.draws_whole_photos:
            return same_photos.batch(indices, seed)[0] if same_photos else batch
        if trained.network.crop_wh is None and tuple(batch.shape[2:0:-1]) != theirs.size_wh:
            raise EdgeplantError(
                f"The teacher {run.folder} takes one input size. Give it as --imgsz, with train.crop=none."
            )
        return enlarged(batch, scale)

    known = [normalize_name(name) for name in run.classes]
    teacher = Teacher(
        trained.network,
        [known.index(normalize_name(name)) for name in dataset.classes],
        inputs,
        several,
        task.draws_whole_photos and recipe.train.augment,
    )
    return distilling(spec, teacher, recipe.train.distill or DEFAULT_SHARE, recipe.train.temperature)
