"""The part of the self-test that needs torch: training on this machine, and real exports checked on the device."""

from __future__ import annotations

import logging
import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from edgeplant.compress import missing_for
from edgeplant.data.synthetic import CLASSES, draw_dataset
from edgeplant.devices.link import Link
from edgeplant.pipeline.export.job import export_model
from edgeplant.pipeline.model_io import new_network
from edgeplant.pipeline.training_job import train_model
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.selftest.report import UNCHECKED, Report, SkipCheckError
from edgeplant.runtime.selftest.running import TIMING_S
from edgeplant.store.model_settings import TrainSettings
from edgeplant.store.recipe import Recipe
from edgeplant.tasks.base import Task, TwoStageTask
from edgeplant.tasks.registry import TASKS, get_task
from edgeplant.training.hardware import Hardware, choose_hardware, unused_gpu_advice
from edgeplant.training.step import Stepper

log = logging.getLogger("edgeplant")
_SIDE = 64
_STEP_SETTINGS = {"model.pretrained": False, "model.imgsz": _SIDE, "train.batch_size": 2}
# A classifier that learns the drawn leaves in seconds.
_CLASSIFIER = {
    "model.pretrained": False,
    "model.stages": 1,
    "model.imgsz": 32,
    "train.lr": 0.004,
    "train.batch_size": 16,
    "train.epochs": 12,
}
_LEAVES_PER_CLASS = {"train": 30, "val": 10}
_LEAST_ACCURACY = 0.6  # of its four classes


def check_training(report: Report, link: Link, engine_variants: Sequence[tuple[str, str]]) -> None:
    """Take a step with each task's default model. Then train a classifier, and check its exports on the device."""
    hardware = None
    with report.checking("start torch") as check:
        report.facts["torch"] = {"version": str(torch.__version__), "cuda": torch.version.cuda}
        hardware = choose_hardware(TrainSettings())
        check.detail = " ".join(filter(None, [f"It trains on {hardware.description}.", unused_gpu_advice()]))
    if hardware is None:
        return
    for task in map(get_task, TASKS):
        if not isinstance(task, TwoStageTask):  # whose two networks are other tasks'
            with report.checking(f"train a step of {task.name}") as check:
                check.detail = _take_a_step(task, hardware)

    with tempfile.TemporaryDirectory() as scratch:
        run = None
        with report.checking("train a classifier") as check:
            draw_dataset(Path(scratch, "leaves"), _LEAVES_PER_CLASS)
            with _without_progress():
                run = train_model(Path(scratch, "leaves"), Path(scratch, "run"), _CLASSIFIER)
            accuracy = run.unexported_val.metrics["accuracy"]
            check.detail = f"It gets {accuracy:.0%} of drawn leaves right."
            if not accuracy >= _LEAST_ACCURACY:
                raise EdgeplantError(f"{check.detail} It should get {_LEAST_ACCURACY:.0%} at least.")
        if run is None:
            return
        for engine, precision in engine_variants:
            with report.checking(f"export it to {engine} in {precision}") as check:
                difference = _export(run.folder, Path(scratch, f"{engine}-{precision}"), engine, precision, link)
                if difference is None:
                    check.outcome = UNCHECKED
                else:
                    check.detail = f"The device's answers agree, to {difference:.2%}."


def _take_a_step(task: Task, hardware: Hardware) -> str:
    """Train the task's default model on one batch of noise, and return that model's name."""
    recipe = Recipe().changed({"task": task.name, **_STEP_SETTINGS})
    recipe = recipe.with_defaults(task.defaults(recipe))
    try:
        network = new_network(task, recipe, CLASSES)
    except EdgeplantError as error:
        if isinstance(error.__cause__, ModuleNotFoundError):  # an extra that the user may not want
            raise SkipCheckError(error) from error
        raise
    batch_size = recipe.train.batch_size
    loss, targets = task.dummy_loss_and_targets(batch_size, (_SIDE, _SIDE))
    stepper = Stepper(network.train(), loss, recipe.train, hardware)
    value = stepper.step(torch.randint(256, (batch_size, _SIDE, _SIDE, 3), dtype=torch.uint8), targets, 0.5).item()
    if not math.isfinite(value) or not all(weight.isfinite().all() for weight in network.parameters()):
        raise EdgeplantError(f"A step of {recipe.model.name} gives numbers that are not finite. Try --no-amp.")
    return recipe.model.name


def _export(run: Path, bundle: Path, engine: str, precision: str, link: Link) -> float | None:
    """Export the run, and return how far the device's outputs are from the host's, if the link can tell."""
    if refusal := missing_for(engine, precision):
        raise SkipCheckError(f"On the host: {refusal}")
    with _without_progress():
        export_model(run, bundle, {"export.engine": engine, "export.precision": precision}, data=None, device=None)
    (profile,) = link.measure([bundle], link.device.plan(seconds=TIMING_S, cool_s=0))
    return profile.answer_difference


@contextmanager
def _without_progress() -> Iterator[None]:
    """Keep a training's epochs and an export's notes out from between the checks."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
