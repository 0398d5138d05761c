"""What is particular to each format, and the real examples."""

import base64
import io
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgeplant.data.masks import shape_mask
from edgeplant.runtime.errors import EdgeplantError
from tests.support.dataset_files import (
    BOX,
    coco_json,
    labelme_json,
    load,
    photos,
    via_json,
    voc_xml,
    write,
    write_dataset,
)


@pytest.mark.parametrize(
    "text",
    [
        "filename,label,split\na.jpg,rust,train\nb.jpg,leaf miner,val\n",
        "Survey of May\n\nSet;File Name;Class\nTrain;A.JPG; rust \n;;\nValidation;b;leaf  miner\n",
        "sep=\t\nimage_path\tlabel\tsplit\nC:\\leaves\\images\\a.jpg\trust\ttrain\nimages\\b.jpg\tleaf miner\tvalid",
        "a.jpg,rust,train\nb.jpg,leaf miner,val\n",
        ",rust,leaf miner,filename,split,remarks\n0,1,0,a.jpg,train,seen\n1,0.0,TRUE,b.jpg,val,\n",
    ],
)
def test_tables_as_people_save_them(text, tmp_path):
    photos(tmp_path, "images/a.jpg", "images/b.jpg")
    for root in (write(tmp_path / "labels.csv", text), tmp_path):
        found = [(sample.name, sample.labels, sample.split) for sample in load(root).samples]
        assert found == [("images/a.jpg", ("rust",), "train"), ("images/b.jpg", ("leaf miner",), "val")]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("filename,label\na.jpg,rust;miner\nb.jpg,rust", [("miner", "rust"), ("rust",)]),
        ("filename,disease,pest\na.jpg,1,1\nb.jpg,0,0", [("disease", "pest"), ()]),
        ("filename,rust,Unlabeled\na.jpg,1,0\nb.jpg,0,1", [("rust",)]),
    ],
)
def test_several_labels(text, labels, tmp_path):
    photos(tmp_path, "a.jpg", "b.jpg")
    dataset = load(write(tmp_path / "labels.csv", text), unlabelled="skip")
    assert (dataset.multi_label, [sample.labels for sample in dataset.samples]) == (True, labels)


@pytest.mark.parametrize(
    ("name", "file", "text", "message"),
    [
        ("csv", "labels.csv", "filename,label,split\n\na.jpg,rust,tset", "line 3: the split is 'tset'"),
        ("csv", "labels.csv", "filename,label\na.jpg,Pepper, bell", "line 2: it has 3 cells"),
        ("csv", "labels.csv", 'filename,label\na.jpg,"rust\nb.jpg,rust', "line 2: a quotation mark"),
        ("csv", "labels.csv", "filename,label\na.jpg,rust\na.jpg,miner", "line 2 and in .*line 3"),
        ("roboflow-csv", "_classes.csv", "filename,a,b\na.jpg,1,0\nb.jpg,2,0", "line 3: a is '2'"),
        ("roboflow-csv", "_classes.csv", "filename,a,b\na.jpg,1,0\nb.jpg,0", "line 3: a cell is empty"),
        ("yolo", "a.txt", "0 .5 .5 .5 .5\n1 .5 .5 .5 .5", "line 2: the class is 1"),
        ("yolo", "a.txt", "0 20 10 20 10", "line 1: 20 is not a fraction"),
        ("yolo", "a.txt", "0 .5 .5 .5 .5 .9", "line 1: expected a class and 4"),
        ("yolo", "a.txt", "0 .5 nan .5 .5", "line 1: expected a number"),
        ("yolo", "data.yaml", "nc: 2\nnames: [rust]", "nc is 2"),
        ("voc", "a.xml", voc_xml("a.jpg", "rust", ("", 1, 2, 3)), "object 1: 'bndbox/xmin' is missing"),
        ("voc", "a.xml", '<!DOCTYPE a [<!ENTITY a "b">]><annotation>&a;</annotation>', "not valid XML"),
        ("voc", "a.xml", "", "not valid XML"),
        ("labelme", "a.json", "", "not valid JSON"),
        ("coco", "coco.json", coco_json({"a.jpg": "rust"}, category_id=7), "annotation 1: .* no category 7"),
        ("coco", "coco.json", coco_json({"a.jpg": "x"}, segmentation={"size": [20, 40], "counts": [9, 999]}), "add up"),
        ("via", "via.json", via_json({"a.jpg": {"rust": True, "miner": True}}), "region 1 of a.jpg: .* 2 are ticked"),
    ],
)
def test_a_bad_annotation_is_named(name, file, text, message, tmp_path):
    write_dataset(name, tmp_path, {"a.jpg": "rust", "b.jpg": "rust"})
    write(tmp_path / file, text)
    with pytest.raises(EdgeplantError, match=f"{file}.*{message}"):
        load(tmp_path)


@pytest.mark.parametrize(
    "row",
    ["0 0,5 0,5 0,5 0,5", "0.0\t5e-1\t.5\t.5\t.5 # seen", "0,0.5,0.5,0.5,0.5", "0, .5, .5, .5, .5", "0;0,5;0,5;0,5;0,5",
     "0 .25 .25 .75 .25 .5 .75"],
)  # fmt: skip
def test_yolo_rows(row, tmp_path):
    write_dataset("yolo", tmp_path, {"a.jpg": "rust"})
    write(tmp_path / "a.txt", row)
    assert [shape.xyxy for shape in load(tmp_path).samples[0].shapes] == [BOX]


@pytest.mark.parametrize(
    ("where", "paths"),
    [
        ("set", "train: images/p\nval: [images/q]\ntest:"),
        ("set", "train: ../images/p\nval: ../images/q\ntest: ../test/images"),
        ("set", "path: ../datasets/gone\ntrain: images/p\nval: images/q\ntest: images/q"),
        ("set", "train: D:\\work\\set\\images\\p\nval: /content/drive/images/q"),
        ("set", "train: lists/p.txt\nval: lists/q.txt"),
        ("configs", "path: ../set\ntrain: images/p\nval: images/q"),
    ],
)
def test_yolo_configs(where, paths, tmp_path):
    for folder, index in (("p", 0), ("q", 1)):
        photos(tmp_path, f"set/images/{folder}/1.jpg")
        write(tmp_path / f"set/labels/{folder}/1.txt", f"{index} .5 .5 .5 .5")
        write(tmp_path / f"set/lists/{folder}.txt", f"./images/{folder}/1.jpg\n")
    names = f"\nnames: {{1: 1.10, 0: no}}\ndownload: touch {tmp_path}/ran"
    config = write(tmp_path / where / "leaves.yaml", paths + names)
    for root in (config, config.parent):
        dataset = load(root)
        assert [(sample.split, *sample.labels) for sample in dataset.samples] == [("train", "no"), ("val", "1.10")]
        assert all(any(map(sample.path.is_relative_to, dataset.inputs)) for sample in dataset.samples)
    assert not (tmp_path / "ran").exists()


def test_coco_splits_and_roboflows_parent_category(tmp_path):
    photos(tmp_path, "train2017/1.jpg", "val2017/1.jpg")
    for split in ("train", "val"):
        document = coco_json({"1.jpg": split})
        document["categories"].append({"id": 0, "name": "leaves", "supercategory": "none"})
        write(tmp_path / f"annotations/instances_{split}2017.json", document)
    dataset = load(tmp_path)
    assert dataset.classes == ("train", "val")
    assert [(sample.split, *sample.labels) for sample in dataset.samples] == [("train", "train"), ("val", "val")]
    assert load(tmp_path / "annotations/instances_val2017.json").split_sizes() == {"val": 1}


def test_labelme_shapes(tmp_path):
    photos(tmp_path, "a.jpg", "b.jpg")
    Image.new("1", (20, 10), 1).save(patch := io.BytesIO(), "PNG")
    line = ("line", "line", [[0, 0], [9, 9]])
    painted = ("painted", "mask", [[10, 5], [29, 14]], ("mask", base64.b64encode(patch.getvalue()).decode()))
    write(tmp_path / "a.json", labelme_json("..\\a.jpg", ("round", "circle", [[20, 10], [26, 18]]), painted, line))
    write(tmp_path / "b.json", labelme_json("b.jpg", line))
    dataset = load(tmp_path)
    circle, region = dataset.samples[0].shapes
    assert shape_mask(circle, (40, 20)).sum() == pytest.approx(math.pi * 100, rel=0.03)
    assert (region.xyxy, shape_mask(region, (40, 20)).sum()) == (BOX, 200)
    assert [entry.name for entry in dataset.skipped] == ["b.jpg"]


def test_via_projects_and_attributes(tmp_path):
    photos(tmp_path, "a.jpg")
    export = via_json(
        {"a.jpg": {"rust": True}}, {"name": "ellipse", "cx": 20, "cy": 10, "rx": 5, "ry": 10, "theta": 1.5708}
    )
    export["a.jpg"]["regions"][0]["region_attributes"]["type"] = "old"
    write(tmp_path / "export.json", export)
    write(tmp_path / "project.json", {"_via_settings": {}, "_via_img_metadata": export})
    with pytest.raises(EdgeplantError, match="label_column"):
        load(tmp_path)
    (shape,) = load(tmp_path, label_column="Label").samples[0].shapes
    assert (shape.label, shape.xyxy) == ("rust", pytest.approx(BOX, abs=0.01))


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["size", "counts", "id"]), inner),
    max_leaves=6,
)


@pytest.mark.parametrize(
    "document",
    [
        coco_json({"a.jpg": "x"}, segmentation={"size": [20, 40], "counts": [9, 791]}),
        labelme_json("a.jpg", ("x", "polygon", [[0, 0], [9, 0], [9, 9]])),
        via_json({"a.jpg": "x"}),
    ],
    ids=["coco", "labelme", "via"],
)
@given(data=st.data())
def test_a_damaged_field_never_crashes(document, tmp_path_factory, data):
    def damaged(value):
        if not isinstance(value, dict | list) or not data.draw(st.integers(0, 4)):
            return data.draw(VALUES)
        key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        copy = value.copy()
        copy[key] = damaged(value[key])
        return copy

    photos(folder := tmp_path_factory.mktemp("damaged"), "a.jpg")
    write(folder / "a.json", json.dumps(damaged(document)))
    try:
        dataset = load(folder)
    except EdgeplantError:
        return
    assert all(np.isfinite(shape.xyxy).all() for sample in dataset.samples for shape in sample.shapes)


@pytest.mark.parametrize(
    ("path", "name", "multi_label", "classes", "sizes"),
    [
        ("coffee-symptoms", "folders", False, 5, {"train": 1261, "val": 281, "test": 242}),
        ("coffee-symptoms/test", "folders", False, 5, {"test": 242}),
        ("coffee-leaves", "roboflow-csv", True, 5, {"train": 1021, "val": 224, "test": 223}),
        ("coffee-leaves/predominant.csv", "csv", False, 5, {"train": 984, "val": 221, "test": 213}),
        ("coffee-lesions", "masks", True, 3, {"train": 360, "val": 50, "test": 50}),
        ("plantdoc", "yolo", True, 30, {"train": 1740, "val": 344, "test": 205}),
        ("plantdoc/test", "yolo", True, 30, {"test": 205}),
    ],
)
def test_real_datasets(path, name, multi_label, classes, sizes, real_data):
    dataset = load(real_data / path)
    assert (dataset.format, dataset.multi_label, len(dataset.classes)) == (name, multi_label, classes)
    assert (dataset.split_sizes(), dataset.skipped) == (sizes, ())


@pytest.mark.parametrize(
    "tool", ["labelimg-voc", "labelimg-yolo", "labelme", "via", "via/via_region_data.csv", "cvat-coco"]
)
def test_real_tools_agree_on_where_things_are(tool, real_data):
    samples = {sample.path.name: sample for sample in load(real_data / "label-tools" / tool).samples}
    rectangle = next(shape for shape in samples["shapes.jpg"].shapes if shape.label == "rectangle")
    assert rectangle.xyxy == pytest.approx((45, 45, 231, 188), abs=6)  # each was drawn anew in each tool
    assert [shape.label for shape in samples["birds.jpg"].shapes] == ["bird", "bird"]
