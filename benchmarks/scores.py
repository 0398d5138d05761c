"""The forms that scores and studies take in results.json."""

from pathlib import Path

import numpy as np

from benchmarks import Figures
from edgeplant.metrics.intervals import wilson
from edgeplant.store.score import Score
from edgeplant.store.study import read_study
from edgeplant.store.summaries import ModelSummary


def accuracy(is_right: np.ndarray) -> Figures:
    return {"value": float(is_right.mean()), "interval": wilson(int(is_right.sum()), len(is_right))}


def estimate(score: Score, metric: str) -> Figures:
    return {"value": score.metrics[metric], "interval": score.intervals[metric]}


def describe_model(summary: ModelSummary | None) -> Figures:
    if summary is None:
        raise RuntimeError("A search ended without a model.")
    return {"model": summary.description, "bytes": summary.size_bytes}


def describe_study(folder: Path) -> Figures:
    study = read_study(folder)
    return describe_model(study.winner_summary) | {"minutes": study.seconds / 60, "trials": len(study.trials)}
