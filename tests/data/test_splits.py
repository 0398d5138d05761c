import os
from collections import Counter, defaultdict
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgeplant import EdgeplantError
from edgeplant.data import splits
from edgeplant.data.duplicates import Duplicates
from edgeplant.data.groups import assign_groups
from edgeplant.data.load import load_dataset
from edgeplant.data.splits import assign_folds, assign_splits, deal_folds, position
from edgeplant.store.data_settings import DataSettings
from tests.support.pictures import dataset_of, sample, save, texture


def split_of(samples, **settings):
    """Name -> split, for photos that are all different."""
    dataset = assign_splits(dataset_of(samples), DataSettings(**settings), Duplicates((), ()))
    return {each.name: each.split for each in dataset.samples}


def numbered(folder, count, **fields):
    return [sample(f"{folder}/IMG_{number:04}.jpg", **fields) for number in range(count)]


def sides(split, key):
    found = defaultdict(set)
    for name, side in split.items():
        found[key(name)].add(side)
    return list(found.values())


@pytest.mark.parametrize(("ratios", "tenths"), [((0.8, 0.1, 0.1), (8, 1, 1)), ((0.7, 0.3, 0), (7, 3, 0))])
def test_numbered_photos_split_exactly_in_each_class(ratios, tenths):
    settings = dict(zip(("train", "val", "test"), ratios, strict=True))
    split = split_of(numbered("rust", 100) + numbered("miner", 20), split=settings)
    counts = Counter((name.partition("/")[0], side) for name, side in split.items())
    assert [counts["rust", side] for side in settings] == [10 * share for share in tenths]
    assert [counts["miner", side] for side in settings] == [2 * share for share in tenths]


@pytest.mark.parametrize("step", [2, 5, 8, 10, 13, 34, 100, 1000])
def test_no_numbering_splits_worse_than_by_lot(step):
    """As when one camera's numbers are dealt in turn among classes, or every Nth frame of a video is kept."""
    held_out = [sum(position(f"class{k}/IMG_{n * step}") >= 0.8 for n in range(50)) for k in range(100)]
    assert np.mean(held_out) == pytest.approx(10, abs=1)
    assert np.std(held_out) <= 1.25 * (50 * 0.2 * 0.8) ** 0.5


def test_positions_never_change():
    """Every stored run relies on them. The value is from sha256sum."""
    assert position("rust/leaf") == pytest.approx(0x076A6FB05DC1 / 2**48)


@given(st.sets(st.text("ab/_.0123456789\u00e9", min_size=1, max_size=8), max_size=40), st.randoms())
def test_a_photo_keeps_its_split_as_the_dataset_grows(names, random):
    base = numbered("rust", 10)  # with these, nothing has to be borrowed
    added = [sample(f"rust/{name}.jpg", labels=("rust",)) for name in sorted(names)]
    before = split_of(base + added[::2])
    grown = base + added
    random.shuffle(grown)
    assert before.items() <= split_of(grown).items()


@given(st.lists(st.integers(1, 8), min_size=1, max_size=5), st.text("abc", max_size=5))
def test_small_classes_reach_every_split_that_they_can(sizes, salt):
    split = split_of([sample(f"c{k}/{n}{salt}{n}x.jpg") for k, size in enumerate(sizes) for n in range(size)])
    for size, found in zip(sizes, sides(split, lambda name: name.partition("/")[0]), strict=True):
        assert found >= ({"train", "val", "test"} if size >= 3 else {"train"})


def test_val_is_carved_from_train_and_test_is_left_alone():
    train, test = numbered("train/rust", 100, split="train"), numbered("test/rust", 7, split="test")
    split = split_of(train + test, split={"train": 0.4, "val": 0.1, "test": 0.5})
    assert Counter(split.values()) == {"train": 80, "val": 20, "test": 7}
    assert {split[each.name] for each in test} == {"test"}


@pytest.mark.parametrize("brought", [("train", "val"), ("train", "val", "test"), ("test",)])
def test_a_given_split_is_kept_without_decoding(brought, caplog):
    samples = [each for split in brought for each in numbered(f"{split}/rust", 12, split=split)]
    with mock.patch.object(splits, "find_duplicates", side_effect=AssertionError):
        dataset = assign_splits(dataset_of(samples), DataSettings(group_by=r"IMG_(\d{3})"))
    assert [each.split for each in dataset.samples] == [each.split for each in samples]
    assert not dataset.own_split
    assert "brings its own split" in caplog.text


def test_copies_follow_the_original_and_damaged_photos_are_listed(tmp_path, caplog):
    for number in range(30):
        save(tmp_path / "a" / f"rust/{number}.jpg", texture(number))
    before = {each.name: each.split for each in load_dataset(DataSettings(root=tmp_path / "a")).samples}
    root = (tmp_path / "a").rename(tmp_path / "moved")
    for number in range(30):
        save(root / f"miner/{number} copy.jpg", texture(number)[::-1], quality=60)
    os.truncate(save(root / "rust/cut.png", texture(99)), 500)

    dataset = load_dataset(DataSettings(root=root))
    after = {each.name: each.split for each in dataset.samples}
    assert dataset.own_split and before.items() <= after.items()
    assert all(after[f"miner/{number} copy.jpg"] == after[f"rust/{number}.jpg"] for number in range(30))
    assert [entry.name for entry in dataset.skipped] == ["rust/cut.png"] and "rust/cut.png" in caplog.text


@pytest.mark.parametrize(
    ("template", "group_by"),
    [
        ("rust/leaf{g}x_{n}.jpg", r"^leaf(\d+)"),
        ("rust/leaf{g}x/{n}.jpg", "Folder"),
        ("rust/leaf{g}x/{n}.jpg", r"/(leaf\d+)"),
        ("rust/leaf{g}x_jpg.rf.{n}abcdef.jpg", None),
    ],
)
def test_groups_stay_on_one_side(template, group_by):
    samples = [sample(template.format(g=g, n=n), labels=("rust",)) for g in range(20) for n in range(5)]
    split = split_of(samples, group_by=group_by)
    assert all(len(found) == 1 for found in sides(split, lambda name: name.partition("x")[0]))
    assert Counter(split.values()) == {"train": 80, "val": 10, "test": 10}


def test_bursts_are_found_by_exif_time(tmp_path, caplog):
    times = ["23:59:50", "23:59:58", "23:59:20", "23:58:00", None]
    (tmp_path / "rust").mkdir()
    for number, time in enumerate(times):
        exif = Image.Exif()
        exif.get_ifd(0x8769)[0x9003] = f"2024:05:01 {time}" if time else "0000:00:00 00:00:00"
        Image.new("RGB", (8, 8)).save(tmp_path / f"rust/{number}.jpg", exif=exif)
    dataset = dataset_of([sample(f"rust/{number}.jpg", tmp_path) for number in range(5)])

    def starts(group_by):
        return [each.group and each.group[-8:] for each in assign_groups(dataset, group_by).samples]

    assert starts("time") == ["23:59:50", "23:59:50", "23:59:20", "23:58:00", None]
    assert starts("time:30s") == ["23:59:20", "23:59:20", "23:59:20", "23:58:00", None]
    assert "1 of 5 photos have no EXIF time" in caplog.text


@pytest.mark.parametrize(
    ("group_by", "message"),
    [
        ("folder", "the folders are the classes"),
        ("folders", "do not match"),
        ("IMG", "fall in one group"),
        ("(", "not a regular expression"),
        ("time", "no EXIF time"),
        ("time:soon", "expected a duration"),
    ],
)
def test_a_grouping_that_cannot_apply_is_refused(group_by, message):
    with pytest.raises(EdgeplantError, match=message):
        split_of(numbered("rust", 5) + numbered("miner", 5), group_by=group_by)


def test_folds_are_stratified_keep_groups_and_copies_whole_and_leave_test_out(tmp_path):
    samples = [
        sample(f"{label}/{label}{leaf}_{shot}.jpg", tmp_path, split="test" if leaf == 8 else ("train", "val")[shot])
        for label in ("rust", "miner")
        for leaf in range(9)
        for shot in range(2)
    ]
    for number, each in enumerate(samples):
        save(each.path, texture(number))
    save(tmp_path / "rust/rust5_0.jpg", texture(0)[:, ::-1])
    fold = assign_folds(dataset_of(samples), 4, DataSettings(group_by="^[a-z]+[0-9]"))
    assert set(fold) == {each.name for each in samples if each.split != "test"}
    assert all(len(found) == 1 for found in sides(fold, lambda name: name.partition("_")[0]))
    assert fold["rust/rust5_1.jpg"] == fold["rust/rust0_1.jpg"]
    assert list(Counter((name[0], number) for name, number in fold.items()).values()) == [4] * 8


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 9)), min_size=4, max_size=8), st.integers(2, 4))
def test_no_fold_is_empty(parts, k):
    parts = [[sample(f"{label}/{part}_{n}.jpg") for n in range(size)] for part, (label, size) in enumerate(parts)]
    assert set(deal_folds(parts, k).values()) == set(range(k))
    with pytest.raises(EdgeplantError, match="Cannot make 9 folds"):
        deal_folds(parts, 9)
