"""`instances` on labels that outline both leaves and lesions."""

import cv2
import numpy as np
import pytest

import edgeplant
from edgeplant import EdgeplantError, workflows
from edgeplant.data.load import load_dataset
from edgeplant.pipeline.data import view_for_model
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.results import Boxes, Result
from edgeplant.store.recipe import Recipe, resolve_recipe
from edgeplant.tasks import get_task

pytestmark = pytest.mark.long

INSTANCES = get_task("instances")


def rule(classes, **settings):
    recipe = Recipe().changed({f"severity.{key}": value for key, value in settings.items()})
    return INSTANCES.postprocess_overrides(recipe, classes).get("severity")


def test_the_rule_follows_the_classes_names_or_the_recipe():
    assert rule(("rust", "mildew")) is None
    by_name = rule(("rust", "Leaf", "healthy patch"))
    assert (by_name.leaf, by_name.lesions) == ((1,), (0,))
    given = rule(("blade", "stem", "spot"), leaf="blade", lesions="spot")
    assert (given.leaf, given.lesions) == ((0,), (2,))
    with pytest.raises(EdgeplantError, match=r"Set severity\.leaf"):
        rule(("blade", "spot"), lesions="spot")


@pytest.fixture
def masks(tmp_path):
    """A lesion lies right across one leaf, and another leaf has none."""
    mask = np.zeros((60, 100), np.uint8)
    mask[10:50, 10:60] = mask[10:30, 70:90] = 1
    mask[10:50, 30:40] = 2
    for kind, pixels in (("images", np.full((60, 100, 3), 90, np.uint8)), ("masks", mask)):
        (tmp_path / kind).mkdir()
        cv2.imwrite(str(tmp_path / kind / "a.png"), pixels)
    (tmp_path / "classes.txt").write_text("background\nleaf\nrust\n")
    return load_dataset(resolve_recipe(tmp_path).data, make_split=False)


def test_a_model_of_lesions_alone_is_not_asked_for_a_masks_leaves(masks):
    dataset = view_for_model(INSTANCES, masks, ("rust",))
    assert (dataset.classes, [shape.label for shape in dataset.samples[0].shapes]) == (("rust",), ["rust"])


def test_a_masks_leaf_that_a_lesion_cuts_in_two_is_one_leaf(masks):
    dataset = INSTANCES.view(masks)
    post = Postprocess("yolo", confidence=0.5, severity=rule(dataset.classes))
    nothing = Result.of_boxes(Boxes.of_masks([], np.empty(0), np.empty(0, int)), dataset.classes, None, post.severity)
    assert [leaf.severity for leaf in INSTANCES.truth(dataset.samples[0], nothing).leaves] == [0.2, 0]
    assert INSTANCES.score([nothing], dataset.samples, post).metrics["severity_mae"] == pytest.approx(400 / 2400)


def test_a_bundle_keeps_the_rule_and_the_suppression_that_its_export_was_given(run_of, spots, tmp_path):
    settings = {"severity.leaf": "mildew", "export.iou": 0.35, "export.nms_across_classes": True}
    workflows.export(run_of("instances").folder, tmp_path, settings | {"export.precision": "fp32"})
    bundle = edgeplant.load(tmp_path)
    post = bundle.manifest.models[0].postprocess
    assert (post.nms_iou, post.nms_across_classes) == (0.35, True)
    documents = [bundle.predict(path).to_dict() for path in (spots / "images/test").iterdir()]
    boxes = [box for document in documents for box in document["boxes"]]
    assert {(box["label"], "severity" in box) for box in boxes} == {("mildew", True), ("rust", False)}
