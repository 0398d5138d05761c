"""Tables of labels and of boxes, as spreadsheets, Kaggle and Hugging Face write them."""

import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeplant import EdgeplantError
from tests.support.dataset_files import BOX, load, photo, photos, workbook, write


@pytest.fixture
def root(tmp_path):
    photos(tmp_path, "day1/a.jpg", "day1/b 2.jpg", "day2/c.jpg")
    return tmp_path


def labels(dataset):
    return [sample.labels for sample in dataset.samples]


def boxes(dataset):
    return [[(shape.label, pytest.approx(shape.xyxy)) for shape in sample.shapes] for sample in dataset.samples]


ROWS = [("a.jpg", "brûlure"), ("b 2.jpg", "late blight"), ("c.jpg", "brûlure")]


def lines(separator, *header):
    return "".join(separator.join(row) + "\r\n" for row in (*header, *ROWS))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.csv", lines(";", ("Filename", "Class")).encode("cp1252")),
        ("labels.csv", lines(",", ("Filename", "Class")).encode("utf-16")),
        ("Mappe1.txt", lines("\t", ("Foto", "Krankheit")).encode("utf-16")),
        ("labels.txt", lines(" ")),
        ("labels.csv", lines(",7,", ("image", "label")).replace("image,7", "image,box")),
        ("labels.txt", lines(": ")),
        ("labels.txt", lines("   ", ("image", "label"))),
        ("labels.txt", lines(",")),
        (
            "labels.xlsx",
            workbook(
                Notes=[("plot", "rain")],
                Data=[("May",), (), (None, "Photo", "Disease"), *((None, *row) for row in ROWS)],
            ),
        ),
        ("Book1.xlsx", workbook(Sheet1=ROWS)),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_a_table_outranks_the_folders(name, content, root):
    for given_path in (write(root / name, content), root):
        assert labels(load(given_path)) == [(label,) for _, label in ROWS]


def test_sheets_are_splits_and_merged_cells_speak_for_each_row(root):
    header = ("id", "class")
    book = openpyxl.load_workbook(io.BytesIO(workbook(Train=[header, ("a", 3.0), ("b 2",)], Test=[header, ("c", 4)])))
    book["Train"].merge_cells("B2:B3")
    book.save(root / "labels.xlsx")
    write(root / "~$labels.xlsx", b"\0lock")
    assert [(each.split, *each.labels) for each in load(root).samples] == [
        ("train", "3"),
        ("train", "3"),
        ("test", "4"),
    ]


def test_a_list_that_numbers_class_folders_keeps_their_names(tmp_path):
    photos(tmp_path, "rust/a.jpg", "scab/b.jpg")
    write(tmp_path / "train.txt", "rust/a.jpg 0\nscab/b.jpg 1\n")
    assert labels(load(tmp_path)) == [("rust",), ("scab",)]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("image,class,x1,y1,x2,y2", "{},{},10,5,30,15"),
        ("File Name;Label;X_min;Y_min;X_max;Y_max", "{};{};10,0;5,0;30,0;15,0"),
        ("image,label,x,y,width,height", "{},{},10,5,20,10"),
        ("image,label,left,top,w,h,width,height", "{},{},20,10,40,20,80,40"),
        ("image,label,x_center,y_center,w,h", "{},{},0.5,0.5,0.5,0.5"),
        ("ImageID,LabelName,XMin,XMax,YMin,YMax", "{},{},0.25,0.75,0.25,0.75"),
        ("image_id,category,bbox", '{},{},"[10.0, 5.0, 20.0, 10.0]"'),
        ("", "{},10,5,30,15,{}"),
        ("", "{} {} 10 5 30 15"),
        ("", "{},40,20,{},10,5,30,15"),
        ("", "{1},10,5,20,10,{0},40,20"),
    ],
)
def test_boxes_in_their_usual_spellings(header, row, root):
    write(root / "boxes.csv", "\n".join([header, *(row.format(*each) for each in ROWS)]))
    assert boxes(load(root)) == [[(label, BOX)] for _, label in ROWS]


def test_the_order_of_unnamed_numbers_is_the_one_that_fits_or_is_asked_for(root):
    table = write(root / "boxes.csv", "a.jpg,30,12,8,6,rust\na.jpg,1,1,9,9,scab\nc.jpg,,,,,\n")
    assert boxes(load(table)) == [[("rust", (30, 12, 38, 18)), ("scab", (1, 1, 10, 10))], []]
    write(table, "image,label,x,y,w,h\na.jpg,rust,.5,.5,.5,.5")
    with pytest.raises(EdgeplantError, match=r"data\.box_format=cxcywh"):
        load(table)
    assert boxes(load(table, box_format="cxcywh")) == [[("rust", BOX)]]


@settings(max_examples=15)
@given(st.integers(0, 19), st.integers(0, 9), st.integers(2, 20), st.integers(2, 10))
def test_every_order_gives_the_same_box(tmp_path_factory, x, y, width, height):
    folder = photo(tmp_path_factory.getbasetemp() / "orders/a.jpg").parent
    orders = {
        "x1,y1,x2,y2": (x, y, x + width, y + height),
        "left,top,w,h": (x, y, width, height),
        "cx,cy,w,h": (x + width / 2, y + height / 2, width, height),
    }
    for header, numbers in orders.items():
        write(folder / "boxes.csv", f"image,label,{header}\na.jpg,rust,{','.join(map(str, numbers))}")
        assert boxes(load(folder)) == [[("rust", orders["x1,y1,x2,y2"])]]


def test_a_submission_is_never_truth(tmp_path):
    photos(tmp_path, "images/Train_0.jpg", "images/Train_1.jpg", *(f"images/Test_{n}.jpg" for n in range(3)))
    write(tmp_path / "train.csv", "image_id,rust,scab\nTrain_0,1,1\nTrain_1,0,1\n")
    write(tmp_path / "test.csv", "image_id\nTest_0\nTest_1\nTest_2\n")
    sample = write(tmp_path / "sample_submission.csv", "image_id,rust,scab\nTest_0,1,0\nTest_1,1,0\nTest_2,1,0\n")
    for unlabelled in (None, "background"):
        dataset = load(tmp_path, unlabelled=unlabelled)
        assert (labels(dataset), len(dataset.unlabelled)) == ([("rust", "scab"), ("scab",)], 3)
    with pytest.raises(EdgeplantError, match="placeholders"):
        load(sample)


@pytest.mark.parametrize(
    ("cells", "given_settings", "last"),
    [
        (("rust", "scab", "rust scab"), {}, ("rust", "scab")),
        (("1", "2", "0 3"), {}, ("0", "3")),
        (("rust", "scab", "stem rust"), {}, ("stem rust",)),
        (("rust", "scab", "rust scab"), {"label_separator": "none"}, ("rust scab",)),
        (("rust", "scab", "rust scab"), {"rules": 1}, ("rust scab",)),
        (("rust", "scab", "mould rust"), {"label_separator": "space"}, ("mould", "rust")),
    ],
)
def test_spaces_between_labels(cells, given_settings, last, root):
    write(root / "train.csv", "image,labels\na.jpg,{}\nb 2.jpg,{}\nc.jpg,{}".format(*cells))
    dataset = load(root, **given_settings)
    assert (labels(dataset)[-1], dataset.multi_label) == (last, len(last) > 1)


def test_spaces_that_may_or_may_not_part_labels_are_asked_about(root):
    photos(root, "day2/d.jpg")
    write(root / "train.csv", "image,labels\na.jpg,rust\nb 2.jpg,scab\nc.jpg,rust scab\nd.jpg,leaf miner")
    with pytest.raises(EdgeplantError, match=r"data\.label_separator"):
        load(root)
    assert load(root, label_separator="space").classes == ("leaf", "miner", "rust", "scab")


@pytest.mark.parametrize("name", ["train.csv", "_classes.csv"])
def test_one_hot_is_single_label_unless_told_otherwise(name, root):
    write(root / name, "filename,rust,scab\na.jpg,1,0\nb 2.jpg,0,1\nc.jpg,1,0")
    assert [load(root, **each).multi_label for each in ({}, {"multi_label": True}, {"rules": 1})] == [False, True, True]
    write(root / name, "filename,rust,scab\na.jpg,1,1\nb 2.jpg,0,1\nc.jpg,1,0")
    with pytest.raises(EdgeplantError, match=r"several: day1/a\.jpg"):
        load(root, multi_label=False)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("label_num_to_disease_map.json", {"0": "rust", "1": "unused", "2": "scab"}),
        ("class_indices.json", {"scab": 2, "rust": 0}),
        ("classes.txt", "rust\nunused\nscab"),
        ("classes.csv", "id,label\n2,scab\n0,rust"),
    ],
)
def test_numbers_take_their_names(name, content, root):
    write(root / "train.csv", "image_id,label\na.jpg,0\nb 2.jpg,2\nc.jpg,0")
    write(root / name, content)
    assert labels(load(root)) == [("rust",), ("scab",), ("rust",)]
    assert load(root, classes=["x", "y", "z"]).classes == ("x", "z")
    assert load(root, rules=1).classes == ("0", "2")


def test_numbered_folders_take_their_names_and_no_label_is_none(tmp_path):
    photos(tmp_path, "1/a.jpg", "2/b.jpg", "no_label/a.jpg", "no_label/c.jpg", "no_label/d.jpg")
    write(tmp_path / "cat_to_name.json", {"1": "rust", "2": "scab"})
    dataset = load(tmp_path)
    assert (dataset.classes, len(dataset.unlabelled), dataset.skipped) == (("rust", "scab"), 3, ())


def test_hugging_faces_objects(root):
    records = [
        {"file_name": "day1/a.jpg", "objects": {"bbox": [[10, 5, 20, 10]], "categories": [1]}},
        {"file_name": "day2/c.jpg", "objects": {"bbox": [], "categories": []}},
    ]
    table = write(root / "metadata.jsonl", "\n".join(map(json.dumps, records)))
    assert boxes(load(table, classes=["rust", "scab"])) == [[("scab", BOX)], []]


def test_parquet_is_unpacked_outside_the_dataset_and_keeps_its_names(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEPLANT_CACHE", str(tmp_path / "cache"))
    contents = [photo(tmp_path / f"{number}.jpg").read_bytes() for number in range(3)]
    features = {"image": {"_type": "Image"}, "labels": {"_type": "ClassLabel", "names": ["leaf", "rust", "leaf rust"]}}
    for split, numbers in (("train", [0, 1, 2]), ("validation", [2]), ("test", [-1, -1, -1])):
        images = [{"bytes": content, "path": "../../x.jpg"} for content in contents[: len(numbers)]]
        table = pa.table({"image": images, "labels": numbers})
        described = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
        pq.write_table(described, write(tmp_path / f"set/data/{split}-00000-of-00001.parquet", b""))
    for _ in range(2):  # the second time from the cache
        dataset = load(tmp_path / "set")
        found = [(sample.split, *sample.labels) for sample in dataset.samples]
        assert found == [("train", "leaf"), ("train", "rust"), ("train", "leaf rust"), ("val", "leaf rust")]
        assert [sample.path.read_bytes() for sample in dataset.split("train")] == contents
    assert (dataset.samples[0].name, len(dataset.unlabelled)) == ("data/train-00000-of-00001/1_x.jpg", 3)
    assert dataset.inputs == (tmp_path / "set",) and not list((tmp_path / "set").rglob("*.jpg"))
