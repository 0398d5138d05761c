"""Scoring a run or a bundle on one split of a dataset. Only a run needs torch."""

from __future__ import annotations

import logging
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from edgeplant.data.dataset import Dataset, Skipped
from edgeplant.data.load import log_skipped
from edgeplant.data.model_classes import in_model_classes
from edgeplant.data.unlabelled import read_unlabelled
from edgeplant.devices.device import Device
from edgeplant.devices.link import Link, link_to
from edgeplant.metrics.transfer import SideBySide
from edgeplant.pipeline.data import view_for_model, warn_of_leak
from edgeplant.pipeline.eval_model import EvalModel, open_bundle, open_model, open_staged
from edgeplant.pipeline.evaluation import Evaluation, write_evaluation
from edgeplant.pipeline.export.staged import StagedBundle
from edgeplant.pipeline.own_data import read_for_scoring
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.outputs import check_out
from edgeplant.runtime.photos import placed_photos
from edgeplant.runtime.results import Result
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.writing import staged_folder
from edgeplant.tasks import get_task

log = logging.getLogger("edgeplant")


def evaluate_model(
    folder: Path, settings: DataSettings, split: str, out: Path | None, device: Device | None, not_leaves: Path | None
) -> Evaluation:
    """Score the model in `folder` on the dataset that `settings` describe, and write the result to `out`, if given."""
    with ExitStack() as stack:
        if device is None:
            model = open_model(folder)
        else:
            model = open_bundle(folder, stack.enter_context(closing(link_to(device))))
        unsure_counts = _count_unsure(model, not_leaves) if not_leaves else None
        dataset = read_for_scoring(model, settings)
        inputs = [folder, *dataset.inputs]
        if not_leaves is not None:
            inputs.append(not_leaves)
        if out is not None:
            check_out(out, inputs)
        evaluation = score_split(model, split_for(model, dataset, settings, split), split)
    evaluation = replace(evaluation, not_leaves=unsure_counts)
    if model.own_val and not model.owns(dataset):
        evaluation = replace(evaluation, beside=SideBySide(model.own_val, evaluation.score))
    if out is not None:
        with staged_folder(out, inputs) as staging:
            write_evaluation(evaluation, staging)
    return evaluation


def split_for(model: EvalModel, dataset: Dataset, settings: DataSettings, split: str) -> Dataset:
    """Give the dataset its splits. A model's own is split as it was, or its train photos would turn up in test."""
    if split == "all":
        return dataset
    from edgeplant.data.splits import assign_splits

    if model.owns(dataset):
        given = settings.model_dump(include=settings.model_fields_set & model.split_settings.keys())
        settings = DataSettings.model_validate(model.split_settings | given)
    return assign_splits(dataset, settings).with_splits(model.splits)


def score_split(model: EvalModel, dataset: Dataset, split: str) -> Evaluation:
    """Score the model on one split, in its own classes. Photos that cannot be read are skipped, with a warning."""
    if not dataset.split(split):
        found = ", ".join(dataset.split_sizes())
        raise EdgeplantError(f"{dataset.root} has no {split} photos. Give --split one of: {found}, all.")
    task = get_task(model.task)
    already_logged = len(dataset.skipped)
    dataset = view_for_model(task, replace(dataset, samples=dataset.split(split)), model.classes)
    # A vote's view calls a leaf without lesions healthy, whatever the model's name for that class is.
    dataset = in_model_classes(dataset, model.classes, any_healthy=bool(task.parts))
    samples = []
    results = []
    skipped = list(dataset.skipped)
    for sample, answer in model.answers(dataset.samples):
        if isinstance(answer, Skipped):
            skipped.append(answer)
        else:
            samples.append(sample)
            results.append(answer)
    log_skipped(skipped[already_logged:])
    if not samples:
        raise EdgeplantError(f"No {split} photo of {dataset.root} can be scored: {skipped[-1].reason}.")

    warn_of_leak(samples, model.trained_on.digests, "photos")
    field_val = model.trained_on.field_val or frozenset()
    if fitted := sum(sample.digest in field_val for sample in samples):
        log.warning("The model's confidence is fitted on %d of these photos, which flatters its calibration.", fitted)
    answers = [task.apply_thresholds(result, model.postprocess) for result in results]
    trained_on = frozenset(sample.name for sample in samples if sample.digest in model.trained_on.digests)
    return Evaluation(
        score=task.score(results, samples, model.postprocess),
        split=split,
        exported=model.exported,
        trained_on=len(trained_on),
        skipped=tuple(skipped),
        dropped=dict(dataset.dropped),
        rows=tuple(zip(samples, answers, strict=True)),
        scored_on=model.scored_on,
        unthresholded=tuple(results),
        trained_on_names=trained_on,
    )


def score_staged(bundle: StagedBundle, dataset: Dataset, split: str, link: Link | None = None) -> Evaluation:
    """Score a bundle whose manifest is not yet saved, on this machine or on the device at the end of `link`."""
    if link is None:
        return score_split(open_staged(bundle), dataset, split)
    with bundle.scratch_copy(bundle.folder.name) as copy:
        return score_split(open_bundle(copy, link), dataset, split)


def _count_unsure(model: EvalModel, folder: Path) -> tuple[int, int]:
    """Return how many of a folder's readable photos come out `unsure`, and how many there are."""
    if model.postprocess.unsure_below is None:
        raise EdgeplantError("--not-leaves needs a classifier's bundle that may abstain. Export one with --max-error.")
    samples, skipped = read_unlabelled(folder, [photo for photo, _ in placed_photos([folder])])
    answers = [answer for _, answer in model.answers(samples)]
    log_skipped([*skipped, *(answer for answer in answers if isinstance(answer, Skipped))])
    unsure = [bool(answer.unsure) for answer in answers if isinstance(answer, Result)]
    if not unsure:
        raise EdgeplantError(f"No photo of {folder} can be read. Give --not-leaves a folder of photos.")
    return sum(unsure), len(unsure)
