import numpy as np

from edgeplant.metrics.label_noise import Item, check_labels
from tests.support.pictures import sample


def judged(labels, features, splits=None, multi_label=False):
    samples = [
        sample(f"x/{n}.jpg", labels=each, split=splits[n] if splits else "train") for n, each in enumerate(labels)
    ]
    return check_labels([Item(each) for each in samples], features, [[each] for each in samples], multi_label)


def test_a_missing_and_a_spurious_label_among_several_are_found():
    truth = np.random.default_rng(0).random((80, 2)) < 0.5
    truth[:2] = True, False
    labels = [tuple(name for name, there in zip("ab", row, strict=True) if there) for row in truth]
    labels[:2] = ("rare",), ("a", "b")
    check = judged(labels, np.tile(truth, 100).astype(float), multi_label=True)
    assert {each.item.sample.name: each.suggested for each in check.suspects} == {
        "x/0.jpg": ("a", "rare"),
        "x/1.jpg": ("a",),
    }
    assert "rare" in check.note


def test_test_labels_do_not_sway_the_verdict_on_train():
    random = np.random.default_rng(0)
    features = random.normal(np.arange(160)[:, None] % 2, 3, (160, 60))
    labels, splits = [("ab"[n % 2],) for n in range(160)], ["train"] * 80 + ["test"] * 80
    checks = (judged(labels[:80] + test, features, splits) for test in (labels[80:], labels[80:][::-1]))
    one, other = (
        [(each.item.sample.name, each.label_probability) for each in check.suspects if each.item.sample.split != "test"]
        for check in checks
    )
    assert one and one == other


def test_too_few_photos_are_said_to_be_unchecked():
    check = judged([("a",)] * 9 + [("b",)] * 4, np.eye(13))
    assert not check.checked and "not checked" in check.note
