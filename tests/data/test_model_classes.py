from dataclasses import replace
from pathlib import Path

import pytest

from edgeplant import EdgeplantError
from edgeplant.data.dataset import MaskFile, Shape
from edgeplant.data.model_classes import in_model_classes
from edgeplant.data.subsets import limit_train
from tests.support.pictures import dataset_of, sample


def test_labels_take_the_models_spelling_and_photos_of_other_classes_are_skipped():
    dataset = in_model_classes(dataset_of([sample("rust/1.jpg"), sample("scab/2.jpg")]), ["blight", "Rust"])
    assert dataset.classes == ("blight", "Rust")
    assert [each.labels for each in dataset.samples] == [("Rust",)]
    assert [entry.name for entry in dataset.skipped] == ["scab/2.jpg"]
    assert dataset.dropped == {"scab": 1}


def test_no_shared_class_names_the_remedy():
    with pytest.raises(EdgeplantError, match=r"share no name\. Give --map FILE"):
        in_model_classes(dataset_of([sample("rust/1.jpg")]), ["scab"], remedy="--map")


def test_a_photo_with_only_a_leaf_stays_as_a_negative():
    leaf = sample("leaf/1.jpg", shapes=(Shape("leaf", (0, 0, 9, 9)),))
    dataset = in_model_classes(dataset_of([leaf, sample("rust/2.jpg")], "shapes"), ["rust"])
    assert [(each.labels, each.shapes) for each in dataset.samples] == [((), ()), (("rust",), ())]


def test_a_lesion_that_the_model_lacks_becomes_leaf_in_a_mask():
    mask = MaskFile(Path("1.png"), {0: "background", 1: "leaf", 2: "scab"})
    dataset = dataset_of([sample("1.jpg", labels=("leaf", "scab"), mask=mask)], "masks")
    (kept,) = in_model_classes(dataset, ["background", "Leaf", "rust"]).samples
    assert kept.mask.legend == {0: "background", 1: "Leaf", 2: "Leaf"}


def test_recorded_splits_return_to_the_photos_that_have_not_changed():
    same, edited = sample("a/1.jpg", split="val"), sample("a/2.jpg", split="val")
    recorded = dataset_of([same, edited]).split_lists()
    moved = dataset_of([replace(same, split="train"), replace(edited, split="train", digest="other")])
    assert [each.split for each in moved.with_splits(recorded).samples] == ["val", "train"]


def test_a_limit_thins_train_evenly_and_leaves_val_whole():
    names = [(split, f"{split}/{label}/{n}.jpg") for split in ("train", "val") for label in "ab" for n in range(3)]
    dataset = limit_train(dataset_of([sample(name, split=split) for split, name in names]), 2)
    assert [each.labels for each in dataset.split("train")] == [("a",), ("b",)]
    assert len(dataset.split("val")) == 6


def test_for_a_vote_a_healthy_class_that_the_model_lacks_becomes_its_own():
    dataset = dataset_of([sample("healthy/1.jpg"), sample("Tomato___healthy/2.jpg"), sample("unhealthy/3.jpg")])
    classes = ["rust", "Apple___healthy", "Tomato___healthy"]
    matched = in_model_classes(dataset, classes, any_healthy=True)
    assert [each.labels for each in matched.samples] == [("Apple___healthy",), ("Tomato___healthy",)]
    assert [each.labels for each in in_model_classes(dataset, classes).samples] == [("Tomato___healthy",)]
