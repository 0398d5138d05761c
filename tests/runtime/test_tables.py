"""Results as rows: worked examples for each kind of model, read back by pandas."""

import numpy as np
import pandas as pd
import pytest

import edgeplant
from edgeplant.runtime.errors import PhotoError
from edgeplant.runtime.masks import Mask
from edgeplant.runtime.results import Boxes, Result
from edgeplant.runtime.segments import ClassMap, Segments, Severity
from edgeplant.runtime.tables import photo_row, write_table

CLASSES = ("background", "leaf", "rust", "miner")


def segmented(rule):
    pixels = np.zeros((20, 20), np.uint8)
    pixels[:10] = 1  # 200 pixels of leaf, with two patches of rust on it
    pixels[1:3, 1:6] = pixels[6:8, 10:12] = 2
    return Result.of_segments(Segments(CLASSES, ClassMap.of(pixels), rule), np.array([1, 1, 0.75, 0]), "a.jpg")


@pytest.mark.parametrize(("leaf", "expected"), [((1,), (7.0, "leaf", 2)), ((), (3.5, "frame", 1))])
def test_severity_is_in_percent_with_its_basis_and_grade(leaf, expected):
    row = photo_row(segmented(Severity(lesions=(2, 3), leaf=leaf)))
    assert (row["severity_percent"], row["severity_over"], row["grade"]) == expected
    assert (row["label"], row["confidence"], row["count_rust"], row["count_miner"]) == ("rust", 0.75, 2, 0)


def test_instances_give_a_row_for_the_photo_or_for_each_box():
    masks = [Mask.of(np.ones((side, side), bool), (corner, corner)) for side, corner in ((10, 0), (2, 1), (2, 5))]
    boxes = Boxes.of_masks(masks, np.array([0.9, 0.8, 0.7]), np.array([1, 2, 2]))
    result = Result.of_boxes(boxes, CLASSES, "a.jpg", Severity(lesions=(2, 3), leaf=(1,)))
    (row,) = edgeplant.to_dataframe(result).to_dict("records")
    assert (row["count_leaf"], row["count_rust"], row["count_miner"], row["severity_percent"]) == (1, 2, 0, 8)
    table = edgeplant.to_dataframe([result, PhotoError("b.jpg", "damaged")], boxes=True)
    assert table[["label", "left", "right", "area"]].values.tolist() == [
        ["leaf", 0, 10, 100],
        ["rust", 1, 3, 4],
        ["rust", 5, 7, 4],
    ]
    assert table["severity_percent"][0] == 8


@pytest.mark.parametrize(("name", "has_mark"), [('plot 1, "east".jpg', False), ("café.jpg", True)])
def test_a_file_reads_back_whatever_its_names(name, has_mark, tmp_path):
    results = [PhotoError("=cmd.jpg", "damaged"), Result(("a", "b"), np.array([0.25, 0.75]), ("b",), name)]
    write_table(tmp_path / "t.csv", [photo_row(result) for result in results])
    assert (tmp_path / "t.csv").read_bytes().startswith(b"\xef\xbb\xbf") == has_mark
    table = pd.read_csv(tmp_path / "t.csv")
    assert list(table.columns) == list(edgeplant.to_dataframe(results).columns)
    assert table["image"].tolist() == ["'=cmd.jpg", name]
    assert (table["confidence"].mean(), table["probability_a"][1], table["error"][0]) == (0.75, 0.25, "damaged")
