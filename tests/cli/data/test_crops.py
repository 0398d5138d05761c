import json

import numpy as np
import pytest
from PIL import Image

from edgeplant.workflows._crops import crops
from edgeplant.workflows._inspect import inspect_data
from tests.support.coco_shapes import box, contents, outlined, ring


def place_of(path):
    x, y, width, height = map(int, path.stem.split("_")[-4:])
    return np.s_[y : y + height, x : x + width]


def test_crops_hold_the_lesions_pixels_and_the_rest_is_counted(coco, run, tmp_path):
    shapes = [box("rust", 20, 10, 40, 20), outlined("scab", (80, 60, 100, 80)), box("rust", 20, 10, 40, 20)]
    source = coco({"a.png": [*shapes, box("rust", 0, 0, 30, 7), box("rust", 150, 0, 20, 20), ring("scab", crowd=1)]})
    result = json.loads(run("crops", source, "--out", tmp_path / "out", "--margin", 0.25, "--json").stdout)
    assert result["not_cut"] == {"small": 1, "outside": 1, "crowd": 1, "repeated": 1, "no_room": 0}
    assert sorted(contents(tmp_path / "out")) == ["test/rust/a_10_5_60_30.png", "test/scab/a_75_55_25_25.png"]
    photo = np.asarray(Image.open(source / "test/a.png"))
    assert (np.asarray(Image.open(tmp_path / "out/test/rust/a_10_5_60_30.png")) == photo[5:35, 10:70]).all()


def test_awkward_class_names_neither_escape_nor_merge(coco, tmp_path):
    names = ["../../up", "a/b", "a_b", "A:B", "..", ".hidden", "NUL", "train", "images", "锈病"]
    result = crops(coco({"a.jpg": [box(name, 10, 10, 20, 20) for name in names]}), tmp_path / "deep/out")
    assert set(result.renamed) == set(names) - {"a_b", "锈病"}
    assert len(list(tmp_path.rglob("*.png"))) == len(list(tmp_path.glob("deep/out/test/*/*.png"))) == len(names)
    assert inspect_data(tmp_path / "deep/out").classes == {result.renamed.get(name, name): 1 for name in names}


def test_healthy_crops_repeat_and_avoid_lesions_that_a_label_map_drops(coco, tmp_path):
    source = coco({"a.png": [box("rust", 0, 0, 10, 10), box("scab", 0, 12, 100, 68)]})
    for out in ("one", "two"):
        crops(source, tmp_path / out, healthy=4, overrides={"data.label_map": {"rust": "rust"}})
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    places = [place_of(path) for path in tmp_path.glob("one/test/healthy/*")]
    assert len(places) == 4
    assert all(rows.stop <= 12 and columns.start >= 10 for rows, columns in places)


def test_a_dropped_mask_class_is_not_healthy(tmp_path):
    mask = np.zeros((80, 100), np.uint8)
    mask[:10, :10], mask[12:] = 1, 2
    for folder, pixels in (("images", np.full((80, 100, 3), 90, np.uint8)), ("masks", mask)):
        (tmp_path / "source" / folder / "test").mkdir(parents=True)
        Image.fromarray(pixels).save(tmp_path / "source" / folder / "test/a.png")
    (tmp_path / "source/classes.txt").write_text("background\nrust\nscab\n")
    crops(tmp_path / "source", tmp_path / "out", healthy=3, overrides={"data.label_map": {"rust": "rust"}})
    assert [mask[place_of(path)].max() for path in tmp_path.glob("out/test/healthy/*")] == [0, 0, 0]


def test_healthy_crops_join_a_class_only_when_told(coco, run, tmp_path):
    arguments = "crops", coco({"a.png": [box("healthy", 0, 0, 10, 10)]}), "--out", tmp_path / "out", "--healthy", 1
    assert "--healthy-class" in run(*arguments, code=1).stderr
    assert "No class is named leaf" in run(*arguments, "--healthy-class", "healthy").stderr
    assert len(list(tmp_path.glob("out/test/healthy/*"))) == 2


@pytest.mark.parametrize(
    "flags", [("--margin", -1), ("--margin", "nan"), ("--min-size", 0), ("--min-size", 50), ("--healthy-class", "ok")]
)
def test_bad_settings_are_named(flags, coco, run, tmp_path):
    source = coco({"a.png": [box("rust", 0, 0, 10, 10)]})
    assert flags[0] in run("crops", source, "--out", tmp_path / "out", *flags, code=1).stderr
    assert list(tmp_path.iterdir()) == [source]


def test_real_masks(coffee_lesions, tmp_path):
    source = coffee_lesions
    result = crops(source, tmp_path / "out", margin=0, healthy=1)
    assert all(list(counts) == ["symptom", "healthy"] for counts in result.classes_by_split.values())
    paths = sorted(tmp_path.glob("out/*/*/*"))
    assert len(paths) == result.crops > 30
    for path in paths:
        mask = Image.open(source / "masks" / path.parts[-3] / f"{path.stem.split('_')[0]}_mask.png")
        colours = np.asarray(mask.convert("RGB"))[place_of(path)]
        if path.parent.name == "healthy":
            assert (colours == (0, 176, 0)).all()
        else:
            red = colours[..., 0] == 255
            assert all(edge.any() for edge in (red[0], red[-1], red[:, 0], red[:, -1]))
