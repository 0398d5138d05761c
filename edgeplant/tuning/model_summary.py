"""A trial as a study shows it beside the others: its model in words, its scores and its costs."""

from __future__ import annotations

from dataclasses import replace

from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.profile import Profile
from edgeplant.store.recipe import Recipe
from edgeplant.store.summaries import ModelSummary
from edgeplant.store.trial import Trial
from edgeplant.tasks import get_task
from edgeplant.tuning.epoch_costs import Architecture
from edgeplant.tuning.held_out import Tested
from edgeplant.tuning.variables import candidate_recipe

# The settings that `describe_model` tells, or is silent on only at their usual value.
DESCRIBED_KEYS = (
    "model.name",
    "model.stages",
    "model.imgsz",
    "model.tile",
    "model.width",
    "model.depth",
    "model.prune",
    "train.mode",
    "train.freeze",
    "train.distill",
    "classifier.name",
    "classifier.stages",
    "classifier.imgsz",
    "export.engine",
    "export.precision",
)
_HEAD_ONLY_MODES = ("linear-probe", "logistic")


def summarize(trial: Trial, recipe: Recipe, metric: str, timing: Profile | None, tested: Tested | None) -> ModelSummary:
    """Sum up a complete trial. `timing` is its second one, if it was timed in turns with the finalists."""
    profile = trial.profile if timing is None else timing
    assert trial.score is not None and trial.profile is not None and profile is not None
    summary = ModelSummary(
        trial=trial.number,
        description=describe_model(candidate_recipe(recipe, trial.settings)),
        val=trial.score.metrics[metric],
        val_images=trial.score.images,
        val_interval=trial.score.intervals.get(metric),
        latency_ms=profile.latency_ms["p50"],
        size_bytes=trial.profile.size_bytes,
        timed_with_winner=timing is not None,
    )
    if tested is None:
        return summary
    summary = replace(
        summary,
        test=tested.score.metrics[metric],
        test_images=tested.score.images,
        test_interval=tested.score.intervals.get(metric),
    )
    if tested.without_copies is None:
        return summary
    return replace(
        summary,
        test_without_copies=tested.without_copies.metrics[metric],
        test_without_copies_images=tested.without_copies.images,
        test_without_copies_interval=tested.without_copies.intervals.get(metric),
    )


def describe_model(recipe: Recipe) -> str:
    """Such as `resnet18 to stage 2 at 64 px, 1 frozen stage, pruned by 50%, INT8 on OpenVINO`."""
    model = recipe.model
    train = recipe.train
    parts = [f"{Architecture.of(model)} at {describe_size(model.imgsz)}"]
    if model.tile:
        parts.append(f"on tiles of {describe_size(model.tile)}")
    if (model.width, model.depth) != (1, 1):
        parts.append(f"width {model.width:g}, depth {model.depth:g}")
    if train.mode in _HEAD_ONLY_MODES:
        parts.append("frozen with a linear head")
    elif train.freeze:
        parts.append("1 frozen stage" if train.freeze == 1 else f"{train.freeze} frozen stages")
    if model.prune:
        parts.append(f"pruned by {model.prune:.0%}")
    if train.mode == "unchanged":
        parts.append("with the weights that it came with")
    elif train.distill or (train.teacher and train.distill is None):
        parts.append("distilled")
    if recipe.task and get_task(recipe.task).parts:
        classifier = Architecture(recipe.classifier.name, recipe.classifier.stages)
        parts.append(f"with {classifier} on crops of {describe_size(recipe.classifier.imgsz)}")
    parts.append(f"{recipe.export.precision.upper()} on {ENGINES[recipe.export.engine].title}")
    return ", ".join(parts)


def describe_size(size_wh: tuple[int, int]) -> str:
    width, height = size_wh
    return f"{width} px" if width == height else f"{width}x{height} px"
