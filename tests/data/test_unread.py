"""Every file is accounted for, and the remedy in each message works."""

import re
import shutil
import zipfile

import pytest

from edgeplant import EdgeplantError
from edgeplant.data.load import load_dataset
from edgeplant.data.names import dataset_name
from edgeplant.runtime.outputs import check_out
from edgeplant.store.data_settings import DataSettings
from tests.support.dataset_files import coco_json, cvat_xml, load, mask, photo, photos, voc_xml, workbook, write

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
LABELS = {"a.jpg": "rust", "b.jpg": "scab"}
TABLE = "filename,label\na.jpg,rust\nb.jpg,scab\n"
# What following each remedy leaves in the folder.
REMEDIES = {
    "COCO": {"coco.json": coco_json(LABELS)},
    "Pascal VOC": {f"{name[0]}.xml": voc_xml(name, label) for name, label in LABELS.items()},
    "CSV": {"saved.csv": TABLE},
    "first row": {"saved.csv": TABLE},
    "column called filename": {"saved.xlsx": workbook(Sheet1=[("filename", "label"), *LABELS.items()])},
    "git lfs pull": {"labels.csv": TABLE},
    "CVAT for images": {"annotations.xml": cvat_xml({name: f'<tag label="{each}"/>' for name, each in LABELS.items()})},
    "Name each file": {"labels/a.txt": "0 .5 .5 .5 .5", "labels/b.txt": "1 .5 .5 .5 .5", "classes.txt": "rust\nscab"},
    "Export the labels again": {"labels.csv": TABLE},
    "Unpack": {"labels.csv": TABLE},
}


@pytest.fixture
def days(tmp_path):
    photos(tmp_path, "day1/a.jpg", "day2/b.jpg")
    return tmp_path


def refusal(root, **settings):
    with pytest.raises(EdgeplantError) as caught:
        load(root, **settings)
    return str(caught.value)


def advised(message):
    """Return the first setting that a message spells out."""
    key, value = re.search(r"--set data\.(\w+)=([\w/]+)", message).groups()
    return {key: value}


@pytest.mark.parametrize(
    ("name", "content", "what", "remedy"),
    [
        ("labelTxt/a.txt", "16 3 29 16 16 29 3 16 rust 0", "DOTA", "COCO"),
        ("day1/a.txt", "rust 0.0 0 0.0 1 2 3 4 0 0 0 0 0 0 0", "KITTI", "Pascal VOC"),
        ("_annotations.txt", "a.jpg 1,2,3,4,0 5,6,7,8,1", "Keras", "COCO"),
        ("all.csv", "TRAIN,gs://b/a.jpg,rust,0.1,0.1,,,0.3,0.3,,", "AutoML", "COCO"),
        ("x.json", [{"image": "a.jpg", "annotations": [{"label": "x", "coordinates": {"x": 1}}]}], "CreateML", "COCO"),
        ("ann/a.jpg.json", {"objects": [{"classTitle": "rust"}]}, "Supervisely", "COCO"),
        ("x.json", {"categories": {}, "items": [{"id": "a", "annotations": [{"label_id": 0}]}]}, "Datumaro", "COCO"),
        ("x.ndjson", {"data_row": {"external_id": "a.jpg"}}, "Labelbox", "COCO"),
        ("out.manifest", {"source-ref": "s3://b/a.jpg"}, "SageMaker", "COCO"),
        ("annotations.xml", '<annotations><track id="0"></track></annotations>', "CVAT for video", "CVAT for images"),
        ("train.tfrecord", b"\x01", "TFRecord", "COCO"),
        ("imagelabels/labels.mat", b"MATLAB", "MATLAB", "CSV"),
        ("tags.json", {"a.jpg": "rust"}, "names photos", "CSV"),
        ("train.txt", "rust a.jpg\nscab b.jpg\n", "names photos", "CSV"),
        ("rust.txt", "a.jpg\n", "list of photos", "CSV"),
        ("labels.txt", "rust\nscab\nrust", "names none of the photos", "CSV"),
        ("day1/a.json", {"disease": "rust"}, "named like a photo", "COCO"),
        ("scores.csv", "a.jpg,0,1,0,0\nb.jpg,1,0,0,0", "no header", "first row"),
        ("turned.csv", "image,label,cx,cy,w,h,angle\na.jpg,rust,1,2,3,4,5", "regions", "COCO"),
        ("runs.csv", "ImageId,ClassId,EncodedPixels\na.jpg,1,3 4", "regions", "COCO"),
        (
            "labels.xlsx",
            workbook(Sheet1=[("plot", "score"), (1, 2)]),
            "no table of these photos",
            "column called filename",
        ),
        ("labels.xls", b"not a workbook", "cannot be opened", "CSV"),
        ("labels.csv", "", "empty", "Export the labels again"),
        ("scores.csv", "id,disease\n1,rust\n2,rust", "names none of the photos", "column called filename"),
        ("labels.csv", POINTER, "Git LFS pointer", "git lfs pull"),
        ("labels/0001.txt", "0 .5 .5 .5 .5", "match no photo", "Name each file"),
        ("labels.zip", b"PK", "archive", "Unpack"),
    ],
    ids=lambda value: value[:14] if isinstance(value, str) else "",
)
def test_unread_labels_beside_folders_are_an_error_until_the_user_chooses(name, content, what, remedy, days):
    file = write(days / name, content)
    message = refusal(days)
    assert re.search(f"{re.escape(name)}: .*{what}.*{remedy}", message)
    chosen = load(days, **advised(message))
    assert (chosen.classes, [each.name for each in chosen.unread]) == (("day1", "day2"), [name])
    file.unlink()
    for path, saved in REMEDIES[remedy].items():
        write(days / path, saved)
    assert load(days).classes == ("rust", "scab")


def test_a_refusal_names_the_file_with_no_folders_too(tmp_path):
    photos(tmp_path, *LABELS)
    table = write(tmp_path / "scores.csv", "Nr,Foto,Krankheit\n1,a.jpg,rust\n2,b.jpg,scab")
    for root in (tmp_path, table):
        assert re.search(r"scores\.csv: .*Krankheit.*data\.label_column", refusal(root))
        assert load(root, label_column="krankheit").classes == ("rust", "scab")


def test_boxes_with_no_class_take_one(days):
    write(days / "boxes.csv", "image,source,xmin,ymin,xmax,ymax\na.jpg,farm,1,1,9,9\nb.jpg,farm,1,1,9,9")
    assert "data.classes=[NAME]" in refusal(days)
    assert load(days, classes=["rust"]).classes == ("rust",)


def test_files_that_label_nothing_are_no_obstacle(days):
    harmless = {
        "README.txt": "See a.jpg for an example.",
        "md5sums.txt": f"{'0' * 32}  day1/a.jpg",
        "train.txt": "day1/a.jpg\nday2/b.jpg\n",
        "labels.txt": "day1\nday2",
        "gps.csv": "filename,latitude,longitude\na.jpg,1.5,2.5",
        "weather.xlsx": workbook(Sheet1=[("id", "rain"), (1, "wet")]),
        "exclude.txt": "# format_version: 1\nday1/a.jpg  # blurred",
        "day1/a.xmp": "<x/>",
        "leaves.zip": b"PK",
        "paper.pdf": b"%PDF",
    }
    for name, content in harmless.items():
        write(days / name, content)
    assert (load(days).classes, load(days).unread) == (("day1", "day2"), ())


def test_an_unused_file_beside_another_format_is_warned_of_and_can_be_given(days, caplog):
    write(days / "coco.json", coco_json(LABELS))
    table = write(days / "second.csv", TABLE)
    assert (load(days).kind, load(table).kind) == ("shapes", "labels")
    assert re.search(r"second\.csv: .*give it as DATA", caplog.text)


def test_photos_that_are_not_read_are_listed_once(days):
    write(days / "labels.csv", TABLE + "c.gif,rust\n")
    write(days / "day1/c.gif", b"GIF89a")
    write(days / "day1/d.CR2", b"II*")
    write(days / "day1/e", (days / "day1/a.jpg").read_bytes())
    reasons = {each.name: each.reason for each in load(days).skipped}
    assert list(reasons) == ["day1/c.gif", "day1/d.CR2", "day1/e"]
    assert "raw" in reasons["day1/d.CR2"]


def test_an_archive_is_named_when_nothing_else_is_there(days, tmp_path_factory):
    root = tmp_path_factory.mktemp("download")
    archive = shutil.make_archive(str(root / "leaves"), "zip", days)
    assert "leaves.zip: an archive. Unpack it." in refusal(root)
    with zipfile.ZipFile(archive) as opened:
        opened.extractall(root)
    assert len(load(root).samples) == 2


@pytest.mark.parametrize(
    ("image", "its_mask"),
    [("images/001_image", "masks/001_mask"), ("001_img", "001_gt"), ("images/image1", "masks/mask1")],
)
def test_masks_pair_with_photos_that_have_a_word_of_their_own(image, its_mask, tmp_path):
    photo(tmp_path / f"{image}.png")
    mask(tmp_path / f"{its_mask}.png")
    assert [(sample.name, sample.labels) for sample in load(tmp_path).samples] == [(f"{image}.png", ("lesion",))]


@pytest.mark.parametrize("folders", [("binary_mask", "vote_mask"), ("lesions",)])
def test_a_setting_chooses_the_folder_of_masks(folders, tmp_path):
    for split in ("train", "val"):
        photo(tmp_path / f"{split}/originals/1.jpg")
        for name in folders:
            mask(tmp_path / f"{split}/{name}/1.png")
    dataset = load(tmp_path, **advised(refusal(tmp_path)))
    assert [sample.mask.path.parent.name for sample in dataset.samples] == [folders[0]] * 2
    assert (dataset.skipped, dataset.unlabelled) == ((), ())


def test_masks_that_match_no_photo_are_no_class(tmp_path):
    photos(tmp_path, "leaves/a.jpg")
    mask(tmp_path / "masks/other.png")
    assert "masks/other.png: masks that match no photo" in refusal(tmp_path)
    (tmp_path / "masks/other.png").rename(tmp_path / "masks/a_mask.png")
    assert load(tmp_path).kind == "masks"


def test_no_split_of_masks_lacks_a_background(tmp_path, caplog):
    for number in range(6):
        photo(tmp_path / f"images/{number}.jpg")
        mask(tmp_path / f"masks/{number}.png")
    assert len(load_dataset(DataSettings(root=tmp_path)).split_sizes()) == 3
    assert "has no photo of" not in caplog.text


def test_outputs_may_lie_beside_the_sources_and_not_in_them(days):
    write(days / "labels.csv", TABLE)
    photos(days, "june/rust/c.jpg", "june/scab/d.jpg")
    inputs = load(days, sources=["labels.csv", "june"]).inputs
    assert check_out(days / "run", inputs) == days / "run"
    for inside in ("day1/run", "june/run"):
        with pytest.raises(EdgeplantError, match="overlaps"):
            check_out(days / inside, inputs)


@pytest.mark.parametrize(
    ("path", "name"), [("soy/data", "soy"), ("soy/Dataset/images/test", "soy/test"), ("soy/coffee", "coffee")]
)
def test_a_dataset_is_never_called_data(path, name, tmp_path):
    assert dataset_name(tmp_path / path) == name
