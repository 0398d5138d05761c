from dataclasses import replace

import pytest

from edgeplant.data import checks
from edgeplant.data.dataset import Shape
from tests.support.pictures import dataset_of, sample


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("Soyabean leaf", "Soybean leaf", True),
        ("Tomato___Leaf_Mold", "tomato leaf mould", True),
        ("leaf rust", "rust leaf", True),
        ("leafspot", "leaf-spot", True),
        ("mite", "mites", True),
        ("healthy", "haelthy", True),
        ("early blight", "late blight", False),
        ("Potato leaf", "Tomato leaf", False),
        ("healthy", "unhealthy", False),
        ("symptomatic", "asymptomatic", False),
        ("stage1", "stage2", False),
        ("1.2", "2.1", False),
        ("pea", "pear", False),
        ("Apple leaf", "Apple rust leaf", False),
    ],
)
def test_similar_names(one, other, alike):
    assert bool(checks.similar_names([one, other])) == alike


def test_bad_boxes_allow_for_rounding():
    boxes = [(-0.5, 0, 97, 96), (-5, 0, 50, 50), (96, 0, 120, 50), (10, 10, 10, 50)]
    photo = sample("a/1.jpg", shapes=tuple(Shape("a", box) for box in boxes))
    problems = [box.problem for box in checks.bad_boxes(dataset_of([photo], "shapes"))]
    assert problems == ["reaches 5 px outside the photo", "lies wholly outside the photo", "has no area"]


def test_thin_classes():
    counts = {("fine", "train"): 10, ("fine", "val"): 1, ("rare", "train"): 9, ("rare", "val"): 1, ("new", "val"): 20}
    samples = [sample(f"{label}/{n}.jpg", split=split) for (label, split), size in counts.items() for n in range(size)]
    dataset = replace(dataset_of(samples), classes=("fine", "rare", "new", "unused"))
    assert {thin.name: thin.problem for thin in checks.thin_classes(dataset)} == {
        "rare": "fewer than 10 photos in train",
        "new": "missing from train",
        "unused": "never used",
    }
