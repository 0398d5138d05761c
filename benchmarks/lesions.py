"""A segmenter's search on coffee-lesions, and the vote on coffee-leaves. docs/benchmarks.md has method and figures.

    EDGEPLANT_DATA=FOLDER python benchmarks/lesions.py

Run it on a quiet machine, after `benchmarks/search.py coffee-symptoms`, whose winner it needs. Studies and bundles are
kept in benchmarks/work/ and used again; remove them to start anew.
"""

import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import edgeplant
from edgeplant import workflows
from edgeplant.data.dataset import Sample
from edgeplant.data.load import load_dataset
from edgeplant.metrics.intervals import wilson
from edgeplant.runtime.vote import Vote
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.study import read_study

DATA, WORK = Path(os.environ["EDGEPLANT_DATA"]), Path(__file__).parent / "work"
LEAVES, SYMPTOMS = DATA / "coffee-leaves" / "predominant.csv", WORK / "coffee-symptoms" / "coffee-symptoms-0"
SEGMENTER = WORK / "coffee-lesions" / "study"
WHOLE_LEAF = {"model.stages": 3, "model.imgsz": "256x128", "train.epochs": 8, "export.engine": "openvino"}
DISEASES = ("cercospora", "miner", "phoma", "rust")
FOUND_CROPS = {
    "model.name": "mobilenetv2_100",
    "model.stages": 3,
    "model.imgsz": 64,
    "train.epochs": 7,
    "train.imbalance": "none",
    "export.precision": "fp32",
}


def segmenter() -> dict[str, object]:
    if not SEGMENTER.exists():
        workflows.search(DATA / "coffee-lesions", SEGMENTER, {"search.budget": "20m"})
    study = read_study(SEGMENTER)
    assert study.test and study.winner
    winner = study.trial(study.winner)
    return {
        "test": {"photos": study.test.images, "metrics": study.test.metrics, "intervals": study.test.intervals},
        "winner": {**winner.settings, "latency_ms": winner.latency_ms, "size_mb": winner.size_mb},
        "search": {"seconds": study.seconds, "trials": len(study.trials), "notes": study.notes},
    }


def trained(name: str, data: Path, overrides: dict[str, object]) -> Path:
    if not (bundle := WORK / "coffee-leaves" / name).exists():
        workflows.export(workflows.train(data, bundle.with_name(f"{name}-run"), overrides).folder, bundle)
    return bundle


def composed(name: str, classifier: Path, weight: str = "evidence") -> Path:
    if not (bundle := WORK / "coffee-leaves" / name).exists():
        workflows.compose(SEGMENTER / "best", classifier, bundle, Vote(weight))
    return bundle


def diagnosis(bundle: Path, leaves: Sequence[Sample]) -> dict[str, object]:
    """On every leaf, where `eval` would leave out those of a class that the model lacks."""
    model = edgeplant.load(bundle)
    pairs = [(model.predict(leaf.path).label, leaf.labels[0]) for leaf in leaves]
    right, sick = sum(said == true for said, true in pairs), [pair for pair in pairs if pair[1] in DISEASES]
    return {
        "photos": len(pairs),
        "right": right,
        "interval": wilson(right, len(pairs)),
        "unclassifiable": sum(said == "unclassifiable" for said, _ in pairs),
        "diseased": len(sick),
        "diseased_right": sum(said == true for said, true in sick),
    }


def votes() -> dict[str, object]:
    if not (crops := WORK / "coffee-leaves" / "found-crops").exists():
        workflows.crops(LEAVES, crops, finder=SEGMENTER / "best")
    taught_by_finder = trained("found", crops, FOUND_CROPS)
    bundles = [
        composed("vote", SYMPTOMS / "best"),
        composed("vote-by-count", SYMPTOMS / "best", "count"),
        composed("vote-on-found-crops", taught_by_finder),
        trained("whole-leaf", LEAVES, WHOLE_LEAF),
    ]
    leaves = load_dataset(resolve_recipe(LEAVES).data).split("test")
    return {
        bundle.name: diagnosis(bundle, leaves)
        | {"latency_ms": profile.latency_ms["p50"], "lesions": profile.lesions, "size_bytes": profile.size_bytes}
        for bundle, profile in zip(bundles, workflows.profile(bundles, 3, frame_wh=leaves[0].size_wh), strict=True)
    }


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("edgeplant").setLevel(logging.INFO)
    print(json.dumps({"coffee-lesions": segmenter(), "coffee-leaves": votes()}, indent=2))
