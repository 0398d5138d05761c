import json
from collections import Counter

import numpy as np
import pytest
import yaml
from PIL import Image

from edgeplant.data.load import load_dataset
from edgeplant.data.summary import summarize
from edgeplant.report.contact_sheet import contact_sheet, sheet_samples
from edgeplant.report.dataset import legible, position_map, relative_boxes
from edgeplant.store.data_settings import DataSettings
from tests.support.coco_shapes import box, contents, outlined, ring


def test_counts_with_a_cut_photo_and_nothing_written(coco, run, tmp_path, monkeypatch):
    rust, scab = box("rust", 1, 1, 9, 9), box("scab", 5, 5, 9, 9)
    source = coco({"a.jpg": [rust, rust, scab], "b.jpg": [], "cut.jpg": [rust], "cut2.png": [rust]})
    for path in source.glob("test/cut*"):
        path.write_bytes(path.read_bytes()[:2000])
    Image.new("RGB", (30, 30)).save(source / "test/new.jpg")
    (tmp_path / "map.json").write_text('{"rust": "rust"}')
    monkeypatch.chdir(tmp_path)
    before = contents(tmp_path)
    arguments = "inspect", source, "--unlabelled", "skip", "--label-map", "map.json"
    found = json.loads(run(*arguments, "--json").stdout)
    assert [found[key] for key in ("format", "images", "classes", "splits")] == ["coco", 2, {"rust": 2}, {"test": 2}]
    assert (found["background"], found["unlabelled"], found["dropped"]) == (1, ["test/new.jpg"], {"scab": 1})
    assert [entry["name"] for entry in found["skipped"]] == ["test/cut.jpg", "test/cut2.png"]
    result = run(*arguments)
    assert "--out DIR" in result.stdout
    assert "test/cut.jpg" in result.stderr
    assert contents(tmp_path) == before


def test_the_page_keeps_names_as_text(coco, run, tmp_path):
    source = coco({"a.jpg": [box("<script>$^$", 1, 1, 30, 30), outlined("锈病", (40, 40, 60, 60)), ring("_é")]})
    run("inspect", source, "--out", tmp_path / "out")
    pictures = ["box-positions.png", "box-sizes.png", "classes.png", "contact-sheet.png"]
    assert sorted(contents(tmp_path / "out")) == [*pictures, "index.html"]
    page = (tmp_path / "out/index.html").read_text(encoding="utf-8")
    assert "<script>" not in page
    assert all(name in page for name in ("&lt;script&gt;$^$", "锈病"))
    assert "not empty" in run("inspect", source, "--out", tmp_path / "out", code=1).stderr
    assert "overlaps" in run("inspect", source, "--out", source / "report", code=1).stderr


def test_a_name_that_no_font_has_is_drawn_as_its_number():
    assert list(legible(["mildiou é", "ржавчина", "\U0010fffd"])[1].values()) == ["mildiou é", "ржавчина", "class 3"]


def test_a_box_is_drawn_and_plotted_where_it_is(coco):
    dataset = load_dataset(DataSettings(root=coco({"a.jpg": [box("rust", 80, 0, 20, 16)]})))
    (tile,) = contact_sheet(dataset, dataset.samples, {"rust": "rust"}).axes
    assert (tile.patches[0].get_bbox().bounds, tile.get_ylim()) == ((80, 0, 20, 16), (80, 0))
    assert relative_boxes(dataset) == pytest.approx(np.array([[0.8, 0, 1, 0.2]]))
    assert np.argwhere(position_map(relative_boxes(dataset)).axes[0].images[0].get_array()).tolist() == [[2, 22]]


def test_real_boxes_are_counted_and_every_class_is_on_the_sheet(real_data):
    root = real_data / "plantdoc"
    names = yaml.safe_load((root / "data.yaml").read_text())["names"]
    lines = [line for path in root.glob("*/labels/*.txt") for line in path.read_text().splitlines()]
    summary = summarize(dataset := load_dataset(DataSettings(root=root)))
    assert summary.splits == {"train": 1740, "val": 344, "test": 205}
    expected = Counter(names[int(row[0])] for row in map(str.split, lines) if row and min(map(float, row[3:])) > 0)
    assert Counter(summary.classes) == expected
    shown = sheet_samples(dataset)
    assert {label for sample in shown for label in sample.labels} == set(expected)
