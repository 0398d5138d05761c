"""The result of scoring a model on one split, and the tables and pictures that show it."""

from __future__ import annotations

import heapq
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgeplant.data.dataset import Sample, Skipped
from edgeplant.metrics.confidence import reliability
from edgeplant.metrics.intervals import wilson
from edgeplant.metrics.transfer import SideBySide
from edgeplant.report.confidence import Mistake, mistakes_picture, reliability_plots
from edgeplant.report.object_mistakes import object_cells
from edgeplant.report.plots import confusion_matrix, score_picture
from edgeplant.runtime.errors import require
from edgeplant.runtime.files import write_atomic, write_csv, write_document
from edgeplant.runtime.products import Product
from edgeplant.runtime.results import Result
from edgeplant.store.score import CONFUSION, Reliability, Score
from edgeplant.store.study import MISTAKES
from edgeplant.tasks import get_task

EVALUATION_VERSION = 1
SCORE = "score.json"
RELIABILITY = "reliability.png"
MOST_MISTAKES = 12


@dataclass(frozen=True)
class Evaluation:
    """A model's score on one split, with its answer for each photo."""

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
    unthresholded: tuple[Result, ...] = ()  # each row's result as the task scores it: with every box, however unsure
    trained_on_names: frozenset[str] = frozenset()  # the photos that `trained_on` counts

    def __repr__(self) -> str:
        return f"<Evaluation: {self.split} {self.score.describe()}>"

    @property
    def reliability(self) -> Reliability | None:
        """How well the confidence matches the accuracy. None unless the model gives one label to a photo."""
        if self.score.product is not Product.ONE_LABEL:
            return None
        confidence = np.array([answer.confidence for _, answer in self.rows])
        right = np.array([sample.labels == answer.labels for sample, answer in self.rows])
        unsure = np.array([answer.unsure for _, answer in self.rows]) if _may_abstain(self) else None
        return reliability(confidence, right, unsure)

    @property
    def mistakes(self) -> list[Mistake]:
        """The few wrong answers that are the most confident. Of a detector's, half are those that miss the most."""
        task = get_task(self.score.task)
        mistakes = []
        for sample, answer in self.rows:
            claim, missed = task.mistake(answer, sample), task.missed(answer, sample)
            if claim or missed:
                said, confidence = claim or ("nothing", 0.0)
                mistakes.append(Mistake(sample, answer, said, confidence, missed))
        mistakes.sort(key=lambda mistake: -mistake.confidence)
        surest, rest = mistakes[: MOST_MISTAKES // 2], mistakes[MOST_MISTAKES // 2 :]
        return surest + heapq.nlargest(MOST_MISTAKES // 2, rest, key=lambda mistake: mistake.missed or 0)

    def to_dataframe(self) -> Any:
        """A pandas DataFrame of predictions.csv: each photo with its truth and its answer."""
        return require("pandas").DataFrame(_prediction_table(self))

    def to_dict(self) -> dict[str, Any]:
        calibration = self.reliability
        not_leaves = None
        if self.not_leaves:
            unsure, images = self.not_leaves
            not_leaves = {"images": images, "unsure": unsure / images, "interval": wilson(unsure, images)}
        return {
            **self.score.to_dict(),
            "split": self.split,
            "exported": self.exported,
            "trained_on": self.trained_on,
            "scored_on": self.scored_on,
            "in_domain": self.beside.to_dict() if self.beside else None,
            "reliability": asdict(calibration) if calibration else None,
            "mistakes": [_mistake_to_dict(mistake) for mistake in self.mistakes],
            "not_leaves": not_leaves,
            "skipped": [asdict(entry) for entry in self.skipped],
            "dropped": self.dropped,
        }


def write_evaluation(evaluation: Evaluation, folder: Path) -> None:
    """Write the score, its pictures, and tables by class and by photo."""
    score = evaluation.score
    title = f"{evaluation.split}, {score.images} photos"
    write_document(folder / SCORE, EVALUATION_VERSION, evaluation.to_dict())
    write_atomic(folder / score.picture_file, score_picture(score, title))
    if score.product is Product.BOXES:
        write_atomic(folder / CONFUSION, confusion_matrix(score, title))
    if calibration := evaluation.reliability:
        write_atomic(folder / RELIABILITY, reliability_plots(calibration, title))
    if mistakes := evaluation.mistakes:
        write_atomic(folder / MISTAKES, mistakes_picture(mistakes))
    for name, columns in (("classes.csv", score.class_table()), ("predictions.csv", _prediction_table(evaluation))):
        write_csv(folder / name, list(columns), zip(*columns.values(), strict=True))


def _prediction_table(evaluation: Evaluation) -> dict[str, list[Any]]:
    """Return the columns of a table with a row for each photo, by their headings."""
    score = evaluation.score
    rows = evaluation.rows
    columns: dict[str, list[Any]] = {
        "image": [sample.name for sample, _ in rows],
        "true": ["; ".join(sample.labels) for sample, _ in rows],
        "predicted": ["; ".join(answer.labels) or answer.label for _, answer in rows],
        "confidence": [answer.confidence for _, answer in rows],
    }
    if score.product is Product.BOXES:
        cells = [object_cells(answer, sample) for sample, answer in rows]
        columns |= {heading: [row[heading] for row in cells] for heading in cells[0]}
    if score.severity_over is not None:
        task = get_task(score.task)
        heading = f"severity_over_{score.severity_over}"
        columns[f"true_{heading}"] = [task.truth(sample, answer).severity for sample, answer in rows]
        columns[f"predicted_{heading}"] = [answer.severity for _, answer in rows]
    if _may_abstain(evaluation):
        columns["unsure"] = [answer.unsure for _, answer in rows]
    columns["trained_on"] = [sample.name in evaluation.trained_on_names for sample, _ in rows]
    return columns


def _may_abstain(evaluation: Evaluation) -> bool:
    _, answer = evaluation.rows[0]
    return answer.unsure is not None


def _mistake_to_dict(mistake: Mistake) -> dict[str, Any]:
    return {
        "image": mistake.sample.name,
        "true": mistake.sample.labels,
        "predicted": mistake.said,
        "confidence": mistake.confidence,
        **({} if mistake.missed is None else {"missed": mistake.missed}),
    }
