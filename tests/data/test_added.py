"""Photos with shapes, added to a dataset of masks."""

import json

import cv2
import numpy as np
import pytest

from edgeplant.data.class_maps import as_class_maps, class_map
from edgeplant.data.load import load_dataset
from edgeplant.data.objects import as_objects
from edgeplant.store.data_settings import DataSettings


@pytest.fixture
def joined(tmp_path):
    """In each mask a band of rust cuts the leaf in two. The added photo has one square of rust."""
    rng = np.random.default_rng(0)
    mask = np.zeros((64, 64), np.uint8)
    mask[8:56, 8:56] = 1
    mask[8:56, 28:36] = 2
    for split in ("train", "val"):
        for kind, pixels in (("images", rng.integers(256, size=(64, 64, 3), dtype=np.uint8)), ("masks", mask)):
            (tmp_path / "old" / kind / split).mkdir(parents=True)
            cv2.imwrite(str(tmp_path / "old" / kind / split / f"{split}.png"), pixels)
    (tmp_path / "old" / "classes.txt").write_text("background\nleaf\nrust\n")

    (tmp_path / "new").mkdir()
    cv2.imwrite(str(tmp_path / "new" / "a.png"), rng.integers(256, size=(64, 64, 3), dtype=np.uint8))
    square = {"label": "Rust", "shape_type": "polygon", "points": [[10, 10], [20, 10], [20, 20], [10, 20]]}
    record = {"shapes": [square], "imagePath": "a.png", "imageWidth": 64, "imageHeight": 64}
    (tmp_path / "new" / "a.json").write_text(json.dumps(record))
    return load_dataset(DataSettings(root=tmp_path / "old", added=[DataSettings(root=tmp_path / "new")]))


def labels_in_train(dataset):
    return [sorted(shape.label for shape in sample.shapes) for sample in dataset.split("train")]


def test_a_detector_still_finds_lesions_and_no_leaves(joined):
    objects = as_objects(joined, outlined=False)
    assert objects.classes == ("rust",)
    assert labels_in_train(objects) == [["rust"], ["rust"]]


def test_a_leaf_that_a_lesion_cuts_in_two_is_still_one_instance(joined):
    assert labels_in_train(as_objects(joined, outlined=True, whole_leaves=True)) == [["leaf", "rust"], ["rust"]]


def test_a_segmenter_has_the_pixels_of_both(joined):
    dataset = as_class_maps(joined)
    maps = [class_map(sample, dataset.classes).pixels() for sample in dataset.split("train")]
    assert [int((pixels == dataset.classes.index("rust")).sum()) for pixels in maps] == [48 * 8, 10 * 10]
