"""A vote of the winners on coffee-lesions and coffee-symptoms, beside a classifier of whole leaves.

    EDGEPLANT_DATA=FOLDER python -m benchmarks.vote

It scores the test leaves of coffee-leaves on which one stress predominates. An unclassifiable leaf counts as wrong, and
so does one of a class that the model lacks, which `eval` would leave out.
"""

import numpy as np

import edgeplant
from benchmarks import WORK, classifiers, dataset_folder, lesions
from edgeplant import workflows
from edgeplant.data.load import load_dataset
from edgeplant.store.recipe import resolve_recipe

FOLDER = WORK / "coffee-leaves"
VOTE, WHOLE_LEAF = FOLDER / "vote", FOLDER / "whole-leaf"
WHOLE_LEAF_SETTINGS = {"model.stages": 3, "model.imgsz": "256x128", "train.epochs": 8, "export.engine": "openvino"}


def main() -> None:
    labels = dataset_folder("coffee-leaves") / "predominant.csv"
    if not VOTE.exists():
        lesions.prepare()
        workflows.compose(lesions.STUDY / "best", classifiers.study_of(classifiers.LESION_CROPS) / "best", VOTE)
    if not WHOLE_LEAF.exists():
        workflows.export(workflows.train(labels, FOLDER / "run", WHOLE_LEAF_SETTINGS).folder, WHOLE_LEAF)

    leaves = load_dataset(resolve_recipe(labels).data).split("test")
    bundles = [VOTE, WHOLE_LEAF]
    for bundle, profile in zip(bundles, workflows.profile(bundles, 3, frame_wh=leaves[0].size_wh), strict=True):
        model = edgeplant.load(bundle)
        accuracy = np.mean([model.predict(leaf.path).label == leaf.labels[0] for leaf in leaves])
        print(f"{bundle.name}: {accuracy:.1%} of {len(leaves)} leaves right, in {profile.latency_ms['p50']:.2f} ms")


if __name__ == "__main__":
    main()
