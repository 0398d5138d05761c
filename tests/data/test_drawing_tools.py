"""CVAT's and Label Studio's own exports."""

import csv
import io
import json
import math

import numpy as np
import pytest

from edgeplant import EdgeplantError
from edgeplant.data.masks import shape_mask
from tests.support.dataset_files import BOX, SIZE_WH, cvat_xml, load, photos, studio_result, studio_task, write

RECTANGLE = {"x": 25, "y": 25, "width": 50, "height": 50}


def test_cvats_shapes(tmp_path):
    photos(tmp_path, "images/a.jpg", "images/b.jpg")
    drawn = (
        '<box label="turned" xtl="10" ytl="5" xbr="30" ybr="15" rotation="90.00"/>'
        '<polygon label="outlined" points="10.00,5.00;30.00,5.00;20.00,15.00"/>'
        '<ellipse label="round" cx="20" cy="10" rx="10" ry="5"/>'
        '<mask label="painted" rle="1, 2, 2, 1" left="4" top="6" width="3" height="2"/>'
        '<points label="spot" points="1,1"/>'
    )
    write(
        tmp_path / "annotations.xml",
        cvat_xml({"a.jpg": drawn, "b.jpg": ""}).replace("<image ", '<image subset="Test" '),
    )
    first, second = load(tmp_path).samples
    expected = [(15, 0, 25, 20), BOX, BOX, (5, 6, 7, 8)]
    assert [shape.xyxy for shape in first.shapes] == [pytest.approx(each) for each in expected]
    assert np.argwhere(shape_mask(first.shapes[-1], SIZE_WH)).tolist() == [[6, 5], [6, 6], [7, 6]]
    assert (first.split, second.shapes) == ("test", ())


def test_cvats_tags_are_labels(tmp_path):
    photos(tmp_path, "a.jpg", "b.jpg", "c.jpg")
    tags = {"a.jpg": '<tag label="rust"/>', "b.jpg": '<tag label="scab"/>', "c.jpg": ""}
    dataset = load(write(tmp_path / "annotations.xml", cvat_xml(tags)))
    assert (dataset.kind, dataset.multi_label) == ("labels", False)
    assert (dataset.classes, dataset.unlabelled) == (("rust", "scab"), ("c.jpg",))


def brush(*runs):
    """Pack (pixels, value) runs of RGBA as Label Studio does, each length in the widest of its four sizes."""
    bits = f"{4 * math.prod(SIZE_WH):032b}{7:05b}" + "".join(f"{size - 1:04b}" for size in (3, 4, 8, 16))
    bits += "".join(f"111{4 * pixels - 1:016b}{value:08b}" for pixels, value in runs)
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]


def test_label_studios_shapes(tmp_path):
    photos(tmp_path, "leaf 1.jpg")
    results = [
        studio_result("rectanglelabels", "turned", x=50, y=0, width=25, height=25, rotation=90),
        studio_result("polygonlabels", "outlined", points=[[25, 25], [75, 25], [50, 75]]),
        studio_result("ellipselabels", "round", x=50, y=50, radiusX=25, radiusY=25),
        studio_result("brushlabels", "painted", format="rle", rle=brush((85, 0), (3, 255), (712, 0))),
        {"id": "one", "type": "rectangle", "value": RECTANGLE},
        {"id": "one", **studio_result("labels", "apart", **RECTANGLE)},
        studio_result("keypointlabels", "spot", x=1, y=1, width=0.5),
    ]
    write(tmp_path / "project.json", [studio_task("/data/upload/3/8a2b3c4d-leaf_1.jpg", results)])
    found = {shape.label: shape.xyxy for shape in load(tmp_path).samples[0].shapes}
    expected = {"turned": (15, 0, 20, 10), "outlined": BOX, "round": BOX, "painted": (5, 2, 8, 3), "apart": BOX}
    assert found == {label: pytest.approx(xyxy) for label, xyxy in expected.items()}


def test_only_finished_annotations_that_agree_are_labels(tmp_path):
    rust, scab = ([studio_result("choices", label)] for label in ("rust", "scab"))
    tasks = {
        "agreed": studio_task("agreed.jpg", rust, rust),
        "disputed": studio_task("disputed.jpg", rust, scab),
        "settled": studio_task("settled.jpg", rust, scab),
        "predicted": studio_task("predicted.jpg") | {"predictions": [{"result": rust}]},
        "cancelled": studio_task("cancelled.jpg", rust),
    }
    tasks["settled"]["annotations"][1]["ground_truth"] = True
    tasks["cancelled"]["annotations"][0]["was_cancelled"] = True
    photos(tmp_path, *(f"{name}.jpg" for name in tasks))
    write(tmp_path / "project.json", list(tasks.values()))
    dataset = load(tmp_path)
    assert [(sample.name, *sample.labels) for sample in dataset.samples] == [
        ("agreed.jpg", "rust"),
        ("settled.jpg", "scab"),
    ]
    assert dataset.unlabelled == ("cancelled.jpg", "predicted.jpg")
    assert [(each.name, "ground truth" in each.reason) for each in dataset.skipped] == [("disputed.jpg", True)]


def write_flat(path, **fields):
    row = {
        "annotation_id": 1,
        "annotator": 1,
        "id": 1,
        "image": "/data/upload/1/0f3a9c1e-a.jpg",
        "lead_time": 2.5,
        **fields,
    }
    if path.suffix == ".json":
        return write(path, [row])
    cells = [json.dumps(value) if isinstance(value, list | dict) else value for value in row.values()]
    csv.writer(text := io.StringIO()).writerows([row, cells])
    return write(path, text.getvalue())


@pytest.mark.parametrize("name", ["project.csv", "project.json"])
def test_label_studios_flat_exports(name, tmp_path):
    photos(tmp_path, "a.jpg")
    write_flat(
        tmp_path / name, label=[{**RECTANGLE, "rectanglelabels": ["rust"], "original_width": 80, "original_height": 40}]
    )
    assert [(shape.label, shape.xyxy) for shape in load(tmp_path).samples[0].shapes] == [("rust", BOX)]
    write_flat(tmp_path / name, seen={"choices": ["rust", "scab"]}, quality="sharp")
    with pytest.raises(EdgeplantError, match=r"data\.label_column"):
        load(tmp_path)
    assert load(tmp_path, label_column="seen").samples[0].labels == ("rust", "scab")


@pytest.mark.parametrize("stem", ["1c5827de-leaf_1", "1c5827de__leaf%201"])
def test_label_studios_yolo_names(stem, tmp_path):
    photos(tmp_path, "images/leaf 1.jpg")
    write(tmp_path / "classes.txt", "rust")
    write(tmp_path / f"labels/{stem}.txt", "0 .5 .5 .5 .5")
    write(tmp_path / "labels/20240501-leaf 1.txt", "0 .1 .1 .1 .1")  # a date, of a photo that is gone
    assert [shape.xyxy for shape in load(tmp_path).samples[0].shapes] == [BOX]
