"""`evaluate`: the score of a run or a bundle on one split."""

from __future__ import annotations

import heapq
import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeplant.data.dataset import Dataset, Sample, Skipped
from edgeplant.data.label_map import orient_label_map
from edgeplant.data.load import load_dataset, log_skipped
from edgeplant.data.unlabelled import read_unlabelled
from edgeplant.devices.device import Device, resolve_device
from edgeplant.devices.link import link_to
from edgeplant.metrics.confidence import reliability
from edgeplant.metrics.intervals import wilson
from edgeplant.metrics.transfer import SideBySide
from edgeplant.pipeline.data import leak_warning, with_splits
from edgeplant.pipeline.eval_model import EvalModel, open_bundle, open_model
from edgeplant.pipeline.inference import in_model_classes
from edgeplant.report.confidence import Mistake, mistakes_picture, reliability_plots
from edgeplant.report.plots import score_picture
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import write_atomic, write_csv, write_document
from edgeplant.runtime.outputs import check_out
from edgeplant.runtime.photos import placed_photos
from edgeplant.runtime.results import Result
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.recipe import refuse_other_keys, resolve_recipe
from edgeplant.store.score import Reliability, Score
from edgeplant.store.study import MISTAKES
from edgeplant.store.writing import staged_folder
from edgeplant.tasks import get_task

log = logging.getLogger("edgeplant")
EVALUATION_VERSION = 1
RELIABILITY, MOST_MISTAKES = "reliability.png", 12


@dataclass(frozen=True)
class Evaluation:
    score: Score
    split: str
    exported: bool  # False for a run, whose torch weights are not what ships
    trained_on: int  # scored photos that the model was trained on
    skipped: tuple[Skipped, ...]
    dropped: Mapping[str, int]  # labels that a label map dropped or the model lacks, by class
    rows: tuple[tuple[Sample, Result], ...]  # each photo, labelled in the model's classes, and its answer
    scored_on: str | None = None  # the device, or the stand-in for it; None: this machine, as it runs the model
    beside: SideBySide | None = None  # where the photos are not from the model's own dataset
    not_leaves: tuple[int, int] | None = None  # of photos that show no leaf: how many are `unsure`, and all

    @property
    def reliability(self) -> Reliability | None:
        """For a classifier with one label to a photo."""
        if self.score.task != "classify" or self.score.confusion is None:
            return None
        sure, right, unsure = zip(*((r.confidence, s.labels == r.labels, r.unsure) for s, r in self.rows), strict=True)
        return reliability(np.array(sure), np.array(right), None if unsure[0] is None else np.array(unsure))

    @property
    def mistakes(self) -> list[Mistake]:
        """The most confident few."""
        found = ((sample, answer, get_task(self.score.task).mistake(answer, sample)) for sample, answer in self.rows)
        every = (Mistake(sample, answer, *claim) for sample, answer, claim in found if claim)
        return heapq.nlargest(MOST_MISTAKES, every, key=lambda each: each.confidence)

    def to_dict(self) -> dict[str, Any]:
        unsure, strangers = self.not_leaves or (0, 0)
        extras = {
            "split": self.split,
            "exported": self.exported,
            "trained_on": self.trained_on,
            "scored_on": self.scored_on,
            "in_domain": self.beside and self.beside.to_dict(),
            "reliability": (own := self.reliability) and asdict(own),
            "mistakes": [
                {"image": m.sample.name, "true": m.sample.labels, "predicted": m.said, "confidence": m.confidence}
                for m in self.mistakes
            ],
            "not_leaves": self.not_leaves
            and {"images": strangers, "unsure": unsure / strangers, "interval": wilson(unsure, strangers)},
        }
        return {**self.score.to_dict(), **extras, "skipped": list(map(asdict, self.skipped)), "dropped": self.dropped}


def evaluate(
    model: str | Path,
    data: str | Path,
    split: str = "test",
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    device: str | Path | Device | None = None,
    not_leaves: str | Path | None = None,
) -> Evaluation:
    """Score a run or a bundle on a split of DATA, or on `all` of it. `out` gets a picture and tables.

    With `device`, each photo is sent there, and decoded, preprocessed and answered by the runtime there.
    `not_leaves` is a folder of photos that should all come out `unsure`.
    """
    refuse_other_keys(overrides, "eval", ("data",))
    folder, settings = Path(model).expanduser(), resolve_recipe(data, overrides).data
    with ExitStack() as stack:
        if device is None:
            eval_model = open_model(folder)
        else:
            eval_model = open_bundle(folder, stack.enter_context(closing(link_to(resolve_device(device)))))
        strangers = None if not_leaves is None else _unsure_of(eval_model, Path(not_leaves).expanduser())
        dataset = load_dataset(orient_label_map(settings, eval_model.classes), make_split=False)
        if out is not None:
            check_out(Path(out), [folder, *dataset.inputs, *([Path(not_leaves).expanduser()] if not_leaves else [])])
        evaluation = score_split(eval_model, split_for(eval_model, dataset, settings, split), split)
    beside = (
        SideBySide(eval_model.own_val, evaluation.score)
        if eval_model.own_val and not eval_model.owns(dataset)
        else None
    )
    evaluation = replace(evaluation, beside=beside, not_leaves=strangers)
    if out is not None:
        with staged_folder(Path(out), [folder, *dataset.inputs]) as staging:
            _write(evaluation, staging)
    return evaluation


def _unsure_of(model: EvalModel, folder: Path) -> tuple[int, int]:
    if model.postprocess.unsure_below is None:
        raise EdgeplantError("--not-leaves needs a classifier's bundle that may abstain. Export one with --max-error.")
    samples, skipped = read_unlabelled(folder, [photo for photo, _ in placed_photos([folder])])
    answers = [answer for _, answer in model.answers(samples)]
    log_skipped([*skipped, *(answer for answer in answers if isinstance(answer, Skipped))])
    if not (unsure := [bool(answer.unsure) for answer in answers if isinstance(answer, Result)]):
        raise EdgeplantError(f"No photo of {folder} can be read. Give --not-leaves a folder of photos.")
    return sum(unsure), len(unsure)


def split_for(model: EvalModel, dataset: Dataset, settings: DataSettings, split: str) -> Dataset:
    """The dataset with its splits. A model's own is split as it was, or its train photos would turn up in test."""
    if split == "all":
        return dataset
    from edgeplant.data.splits import assign_splits

    if model.owns(dataset):
        given = settings.model_dump(include=settings.model_fields_set & model.split_settings.keys())
        settings = type(settings).model_validate(model.split_settings | given)
    return with_splits(assign_splits(dataset, settings), model.splits)


def score_split(model: EvalModel, dataset: Dataset, split: str) -> Evaluation:
    if not dataset.split(split):
        found = ", ".join(dataset.split_sizes())
        raise EdgeplantError(f"{dataset.root} has no {split} photos. Give --split one of: {found}, all.")
    task, before = get_task(model.task), len(dataset.skipped)
    dataset = in_model_classes(task.view(replace(dataset, samples=dataset.split(split))), model.classes)
    samples, results, skipped = [], [], list(dataset.skipped)
    for sample, answer in model.answers(dataset.samples):
        if isinstance(answer, Skipped):
            skipped.append(answer)
        else:
            samples.append(sample)
            results.append(answer)
    log_skipped(skipped[before:])
    if not samples:
        raise EdgeplantError(f"No {split} photo of {dataset.root} can be scored: {skipped[-1].reason}.")
    seen = sum(sample.digest in model.trained_on for sample in samples)
    if warning := leak_warning(samples, model.trained_on, "photos"):
        log.warning("%s", warning)
    if fitted := sum(sample.digest in model.field_val for sample in samples):
        log.warning("The model's confidence is fitted on %d of these photos, which flatters its calibration.", fitted)
    score = task.score(results, samples, model.postprocess)
    rows = tuple(zip(samples, (task.apply_thresholds(result, model.postprocess) for result in results), strict=True))
    return Evaluation(score, split, model.exported, seen, tuple(skipped), dict(dataset.dropped), rows, model.scored_on)


def _write(evaluation: Evaluation, folder: Path) -> None:
    score, table = evaluation.score, evaluation.score.class_table()
    write_document(folder / "score.json", EVALUATION_VERSION, evaluation.to_dict())
    write_atomic(folder / score.picture_file, score_picture(score, f"{evaluation.split}, {score.images} photos"))
    if own := evaluation.reliability:
        write_atomic(folder / RELIABILITY, reliability_plots(own, f"{evaluation.split}, {score.images} photos"))
    if mistakes := evaluation.mistakes:
        write_atomic(folder / MISTAKES, mistakes_picture(mistakes))
    write_csv(folder / "classes.csv", list(table), zip(*table.values(), strict=True))
    header = ["image", "true", "predicted", "confidence"]
    rows: list[list[Any]] = [
        [s.name, "; ".join(s.labels), "; ".join(r.labels) or r.label, r.confidence] for s, r in evaluation.rows
    ]
    if score.severity_over:
        header += [f"{side}_severity_over_{score.severity_over}" for side in ("true", "predicted")]
        for row, (sample, result) in zip(rows, evaluation.rows, strict=True):
            row += get_task(score.task).truth(sample, result).severity, result.severity
    if evaluation.rows[0][1].unsure is not None:
        header, rows = (
            [*header, "unsure"],
            [[*row, r.unsure] for row, (_, r) in zip(rows, evaluation.rows, strict=True)],
        )
    write_csv(folder / "predictions.csv", header, rows)
