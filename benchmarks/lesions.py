"""A search for a segmenter of coffee leaves and their lesions, beside a rule on colours."""

from benchmarks import WORK, Figures, dataset_folder
from benchmarks.colour_rule import ColourRule
from benchmarks.scores import describe_study, estimate
from edgeplant import workflows
from edgeplant.data.class_maps import class_map
from edgeplant.data.load import load_dataset
from edgeplant.metrics.segmentation import score_pixels
from edgeplant.runtime.manifest import read_manifest
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.segments import ClassMap
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.score import Score

MINUTES = 15
STUDY = WORK / "coffee-lesions"


def prepare() -> None:
    if not (STUDY / "best").exists():
        workflows.search(dataset_folder("coffee-lesions"), STUDY, {"search.budget": f"{MINUTES}m"}, overwrite=True)


def _pixel_scores(score: Score) -> Figures:
    return {metric: estimate(score, metric) for metric in ("lesion_iou", "miou", "severity_mae")}


def _colour_rule_score() -> Score:
    manifest = read_manifest(STUDY / "best")
    classes = manifest.classes
    dataset = load_dataset(resolve_recipe(dataset_folder("coffee-lesions")).data)
    masked = ((read_photo(sample.path), class_map(sample, classes).pixels()) for sample in dataset.split("train"))
    rule = ColourRule(masked, len(classes))
    test = dataset.split("test")
    found = [ClassMap.of(rule.segment(read_photo(sample.path))) for sample in test]
    truths = [class_map(sample, classes) for sample in test]
    return score_pixels(found, truths, classes, manifest.models[0].postprocess.severity)


def measure() -> Figures:
    score = workflows.evaluate(STUDY / "best", dataset_folder("coffee-lesions")).score
    (profile,) = workflows.profile(STUDY / "best", seconds=3, threads=1)
    return {
        "photos": score.images,
        "winner": describe_study(STUDY) | _pixel_scores(score) | {"ms": profile.latency_ms["p50"]},
        "colour_rule": _pixel_scores(_colour_rule_score()),
    }
