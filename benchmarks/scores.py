"""The forms that scores and studies take in results.json."""

from pathlib import Path

import numpy as np

from benchmarks import Figures
from edgeplant.metrics.intervals import wilson
from edgeplant.store.score import Score
from edgeplant.store.study import read_study


def accuracy(is_right: np.ndarray) -> Figures:
    return {"value": float(is_right.mean()), "interval": wilson(int(is_right.sum()), len(is_right))}


def estimate(score: Score, metric: str) -> Figures:
    return {"value": score.metrics[metric], "interval": score.intervals[metric]}


def describe_study(folder: Path) -> Figures:
    study = read_study(folder)
    if study.winner_summary is None:
        raise RuntimeError(f"The search in {folder} has no winner.")
    return {
        "model": study.winner_summary.description,
        "bytes": study.winner_summary.size_bytes,
        "minutes": study.seconds / 60,
        "trials": len(study.trials),
    }
