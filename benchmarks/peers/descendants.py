"""A search for the descendants of a user's YOLOv8n, against Ultralytics' own INT8 export of it.

    EDGEPLANT_DATA=FOLDER python -m benchmarks.peers.descendants

docs/benchmarks.md has the method and the figures. The checkpoint, the study and the exports are kept in
benchmarks/work/peers/ and used again; remove them to start anew.
"""

import json
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers import levelled, material, models, races
from edgeplant import workflows
from edgeplant.data.dataset import Sample
from edgeplant.metrics.detection import judge, weighted_maps
from edgeplant.pipeline.evaluation import Evaluation
from edgeplant.runtime.decode import SCORING_CONFIDENCE
from edgeplant.runtime.machine import usable_cpus
from edgeplant.runtime.manifest import read_manifest
from edgeplant.runtime.results import Boxes, Result

STUDY, BUDGET = material.WORK / "descendants", "30m"
OURS = "edgeplant's winner"
_RESAMPLES = 2000


def search() -> Path:
    """The winner's bundle. It is timed at Ultralytics' confidence, so that both sides have as many boxes to make."""
    if not (STUDY / "best").exists():
        settings = {"train.init": levelled.train(), "search.budget": BUDGET, "export.conf": models.CONFIDENCE}
        workflows.search(material.frames(), STUDY, settings)
    return STUDY / "best"


def race(winner: Path) -> dict[str, Any]:
    sizes_wh = (levelled.SHAPED, read_manifest(winner).models[0].preprocess.size_wh)
    theirs = {
        "Ultralytics, {}x{}".format(*size_wh): (models.theirs("openvino", size_wh, weights=levelled.BEST), size_wh)
        for size_wh in sizes_wh
    }
    evaluation = workflows.evaluate(winner, material.frames())
    with races.started(theirs, SCORING_CONFIDENCE) as sides:
        results = {name: _results(side("answers")["rows"], evaluation) for name, side in sides.items()}
    results[OURS] = list(evaluation.unthresholded)
    maps = {name: _resampled_map50(own, [sample for sample, _ in evaluation.rows]) for name, own in results.items()}

    with races.started({**theirs, OURS: (winner, None)}) as sides:
        turns = {name: lambda n, side=side: side("turn", start=5 * n, count=5) for name, side in sides.items()}
        times = races.in_turns(turns, 40)
    whole_ms = {name: np.array([turn["whole_ms"] for turn in own]) for name, own in times.items()}
    return {
        name: {
            "whole_ms": np.median(whole_ms[name]),
            "engine_ms": np.median([turn["engine_ms"] for turn in times[name]]),
            "winner_as_fast_by_quartile": np.percentile(whole_ms[name] / whole_ms[OURS], (25, 50, 75)).tolist(),
            "test_map50": maps[name][0],
            "winner_ahead_interval": np.percentile(maps[OURS][1:] - maps[name][1:], (2.5, 97.5)).tolist(),
        }
        for name in times
    }


def _results(rows_by_frame: list[list[list[float]]], evaluation: Evaluation) -> list[Result]:
    """Ultralytics' boxes as our results, so that one scorer judges both sides."""
    classes = evaluation.unthresholded[0].classes
    arrays = (np.reshape(rows, (-1, 5)) for rows in rows_by_frame)
    return [Result.of_boxes(Boxes(rows[:, :4], rows[:, 4], np.zeros(len(rows), int)), classes) for rows in arrays]


def _resampled_map50(results: list[Result], samples: list[Sample]) -> np.ndarray:
    """mAP50 over the frames, and then over resamples of them that are the same for each side."""
    draws = np.random.default_rng(0).multinomial(len(samples), np.full(len(samples), 1 / len(samples)), _RESAMPLES)
    return weighted_maps(judge(results, samples), np.vstack([np.ones(len(samples)), draws]))[:, 0]


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("edgeplant").setLevel(logging.INFO)
    os.sched_setaffinity(0, usable_cpus()[: races.THREADS])  # Ultralytics has no setting for its engines' threads
    print(json.dumps(race(search()), indent=2))
