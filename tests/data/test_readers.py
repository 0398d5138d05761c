"""The contract that every reader keeps, and what holds across formats."""

import hashlib
import shutil
import unicodedata

import pytest

from edgeplant.data.load import load_dataset
from edgeplant.data.masks import instances
from edgeplant.data.readers import READERS
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.migrations import is_same_data
from edgeplant.store.data_settings import DataSettings, Format
from tests.support.dataset_files import (
    BOX,
    SIZE_WH,
    labelme_json,
    load,
    mask,
    photo,
    photos,
    voc_xml,
    write,
    write_dataset,
)

LABELS = {"a.jpg": "rust", "B 2.JPG": "brûlure", "葉é.png": "rust"}
every_format = pytest.mark.parametrize("name", READERS)


def labels_of(dataset):
    return {unicodedata.normalize("NFC", sample.path.name): sample.labels for sample in dataset.samples}


def test_the_recipe_names_every_format():
    assert set(Format.__args__) == set(READERS)


@every_format
def test_contract(name, tmp_path):
    write_dataset(name, tmp_path / "train", LABELS)
    write_dataset(name, tmp_path / "Valid", {"a.jpg": "brûlure"})
    for junk in (".DS_Store", "train/._a.jpg", "train/._a.txt", "Thumbs.db", "__MACOSX/train/a.jpg"):
        write(tmp_path / junk, b"\0\xff")
    for stray, text in (("README.txt", "Café"), ("meta.json", "{"), ("weather.csv", b"day,\xb0C"), ("x.xml", "<a")):
        write(tmp_path / stray, text)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    dataset = load(tmp_path)
    assert (dataset.format, dataset.skipped, dataset.unlabelled) == (name, (), ())
    assert dataset.classes == ("background",) * (name == "masks") + ("brûlure", "rust")
    expected = {("val", "a.jpg", ("brûlure",)), *(("train", file, (label,)) for file, label in LABELS.items())}
    assert {(sample.split, sample.path.name, sample.labels) for sample in dataset.samples} == expected
    assert [sample.name for sample in dataset.samples] == sorted(sample.name for sample in dataset.samples)
    for sample in dataset.samples:
        assert (tmp_path / sample.name, sample.size_wh) == (sample.path, SIZE_WH)
        assert sample.digest == hashlib.sha256(sample.path.read_bytes()).hexdigest()[:16]
        assert [shape.xyxy for shape in instances(sample)] == [BOX] * (dataset.kind != "labels")
    assert dataset.inputs == (tmp_path,)
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert load(tmp_path, format=name).fingerprint() == dataset.fingerprint()


@every_format
def test_windows_text_and_mac_file_names(name, tmp_path):
    write_dataset(name, tmp_path, LABELS)
    for path in list(tmp_path.rglob("*.*")):
        if path.suffix in (".txt", ".csv", ".json", ".jsonl", ".xml"):
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n") + b"\r\n")
        elif "_mask" not in path.name:
            path.rename(path.with_name(unicodedata.normalize("NFD", path.name)))
    assert labels_of(load(tmp_path)) == {file: (label,) for file, label in LABELS.items()}


@every_format
def test_an_unreadable_photo_is_listed(name, tmp_path, caplog):
    write_dataset(name, tmp_path, LABELS)
    next(tmp_path.rglob("a.jpg")).write_bytes(b"not a photo")
    dataset = load(tmp_path)
    assert (len(dataset.samples), len(dataset.skipped)) == (2, 1)
    assert "a.jpg: it is not a JPEG" in caplog.text


@pytest.mark.parametrize("name", sorted(READERS.keys() - {"folders"}))
def test_an_annotation_never_takes_another_days_photo(name, tmp_path):
    write_dataset(name, tmp_path / "day1", LABELS)
    write_dataset(name, tmp_path / "day2", {"a.jpg": "mildew"})
    (tmp_path / "day1/a.jpg").unlink()
    dataset = load(tmp_path)
    assert labels_of(dataset)["a.jpg"] == ("mildew",)
    assert ["no such photo" in entry.reason for entry in dataset.skipped] == [True]


def test_days_in_different_formats_merge_by_class_name(tmp_path):
    names = ("yolo", "coco", "voc", "labelme", "via", "masks")
    for day, name in enumerate(names):
        write_dataset(name, tmp_path / f"day{day}", {"a.jpg": "Rust" if name == "voc" else "rust", "b.jpg": name})
    dataset = load(tmp_path)
    assert (dataset.kind, sorted(dataset.classes)) == ("shapes", sorted(("rust", *names)))
    found = [(shape.label, shape.xyxy) for sample in dataset.samples for shape in sample.shapes]
    assert found == [(label, BOX) for name in names for label in ("rust", name)]


def test_a_data_yaml_speaks_only_for_its_own_folder(tmp_path, caplog):
    write_dataset("yolo", tmp_path / "export/train", {"a.jpg": "rust"})
    write_dataset("yolo", tmp_path / "export/spare", {"b.jpg": "rust"})
    write(tmp_path / "export/data.yaml", "train: train\nnames: [rust]")
    write_dataset("yolo", tmp_path / "june", {"c.jpg": "miner"})
    assert labels_of(load(tmp_path)) == {"a.jpg": ("rust",), "c.jpg": ("miner",)}
    assert "b.jpg" in caplog.text


def test_sources(tmp_path):
    write_dataset("folders", tmp_path / "may", LABELS)
    write_dataset("csv", tmp_path / "june", {"a.jpg": "rust"})
    write_dataset("voc", tmp_path / "july", {"a.jpg": "rust"})
    dataset = load(tmp_path, sources=["may", {"path": "june/labels.csv", "split": "test"}])
    assert (len(dataset.samples), [sample.name for sample in dataset.split("test")]) == (4, ["june/a.jpg"])
    with pytest.raises(EdgeplantError, match="whole photos"):
        load(tmp_path, sources=["may", "july"])


def test_two_annotations_for_one_photo(tmp_path):
    write_dataset("voc", tmp_path, LABELS)
    write_dataset("yolo", tmp_path, {"a.jpg": "rust"})
    with pytest.raises(EdgeplantError, match=r"a\.jpg is annotated twice.*a\.txt.*a\.xml"):
        load(tmp_path)
    assert len(load(tmp_path, format="voc").samples) == 3


def test_voc_with_masks_too(tmp_path):
    photos(tmp_path, "JPEGImages/1.jpg", "JPEGImages/2.jpg")
    for stem, split in (("1", "trainval"), ("2", "test")):
        write(tmp_path / f"Annotations/{stem}.xml", voc_xml("stale.jpg", "rust"))
        mask(tmp_path / f"SegmentationClass/{stem}.png")
        mask(tmp_path / f"SegmentationObject/{stem}.png")
        for task in ("Main", "Segmentation"):
            write(tmp_path / f"ImageSets/{task}/{split}.txt", stem)
    for name in ("voc", "masks"):
        found = {sample.name: sample.split for sample in load(tmp_path, format=name).samples}
        assert found == {"JPEGImages/1.jpg": "train", "JPEGImages/2.jpg": "test"}


def test_photos_with_no_annotation(tmp_path):
    write_dataset("yolo", tmp_path, {f"{index}.jpg": "rust" for index in range(19)})
    write(tmp_path / "0.txt", "")
    photo(tmp_path / "x.jpg")
    dataset = load(tmp_path)
    assert (len(dataset.samples), dataset.unlabelled, dataset.samples[0].labels) == (19, ("x.jpg",), ())
    photo(tmp_path / "y.jpg")
    with pytest.raises(EdgeplantError, match="--unlabelled skip"):
        load(tmp_path)
    assert len(load(tmp_path, unlabelled="skip").samples) == 19
    assert len(load(tmp_path, unlabelled="background").samples) == 21


@pytest.mark.parametrize("setting", [{"unlabelled": "background"}, {"classes": ["a"]}, {"label_column": "a"}])
def test_a_setting_that_does_not_apply(setting, tmp_path):
    write_dataset("folders", tmp_path, LABELS)
    with pytest.raises(EdgeplantError, match="does not apply"):
        load(tmp_path, **setting)


@pytest.mark.parametrize(
    ("names", "settings", "expected"),
    [
        (["zip/train/a/1.jpg", "zip/train/b/1.jpg", "zip/test/a/1.jpg"], {}, ["test a", "train a", "train b"]),
        (["a/train/1.jpg", "b/Validation/1.jpg"], {}, ["train a", "val b"]),
        (["zip/a/1.jpg", "zip/b/1.jpg", "zip/b/more/1.jpg"], {}, ["None a", "None b", "None b"]),
        (["train/a/1.jpg", "train/b/1.jpg", "test/1.jpg", "figures/1.png"], {}, ["train a", "train b"]),
        (["train/rust/1.jpg", "train/rust/2.jpg", "val/Rust/1.jpg"], {}, ["train rust", "train rust", "val rust"]),
        (["d1/a/1.jpg", "d2/a/1.jpg"], {"class_folder": "last"}, ["None a", "None a"]),
        (["corn/a/1.jpg", "pea/a/1.jpg"], {"class_folder": "all"}, ["None corn/a", "None pea/a"]),
        (["a/p1/1.jpg", "b/p1/1.jpg"], {"group_by": "folder"}, ["None a", "None b"]),
    ],
)
def test_class_folder_layouts(names, settings, expected, tmp_path):
    photos(tmp_path, *names)
    dataset = load(tmp_path, **settings)
    assert [f"{sample.split} {sample.labels[0]}" for sample in dataset.samples] == expected
    assert len(dataset.skipped) == len(names) - len(expected)


def test_folders_that_say_too_little(tmp_path):
    with pytest.raises(EdgeplantError, match="holds no photos"):
        load(tmp_path)
    photos(tmp_path, "1.jpg")
    with pytest.raises(EdgeplantError, match="no labels"):
        load(tmp_path)
    photos(tmp_path, "d1/rust/1.jpg", "d2/rust/1.jpg")
    with pytest.raises(EdgeplantError, match="class_folder"):
        load(tmp_path)


def test_inputs_cover_linked_folders(tmp_path):
    photos(tmp_path, "set/a/1.jpg", "elsewhere/1.jpg")
    (tmp_path / "set/b").symlink_to(tmp_path / "elsewhere")
    assert load(tmp_path / "set").inputs == (tmp_path / "set", tmp_path / "elsewhere")


def test_an_outline_edited_inside_its_box_is_other_data_except_to_a_run_that_never_stored_outlines(tmp_path):
    photos(tmp_path, "a.jpg")

    def fingerprint(kind, points):
        write(tmp_path / "a.json", labelme_json("a.jpg", ("rust", kind, points)))
        return load(tmp_path).fingerprint()

    before, after = (fingerprint("polygon", [[2, 2], [20, 2], [x, 18]]) for x in (5, 15))
    assert is_same_data(before, before) and not is_same_data(before, after)
    assert is_same_data(before[:16], after) and not is_same_data(
        before[:16], fingerprint("rectangle", [[2, 2], [9, 9]])
    )


def test_a_moved_dataset_is_the_same_and_gets_a_split(tmp_path):
    write_dataset("folders", tmp_path / "here", {f"{index}.jpg": "ab"[index % 2] for index in range(20)})
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    here, there = (load_dataset(DataSettings(root=tmp_path / name)) for name in ("here", "there"))
    assert (here.fingerprint(), sum(here.split_sizes().values())) == (there.fingerprint(), 20)
