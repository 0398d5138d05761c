import json

import cv2
import numpy as np
import pillow_heif
import pytest
import yaml
from faster_coco_eval import COCO, COCOeval_faster
from PIL import Image

from edgeplant import EdgeplantError
from edgeplant.cli.data import convert as command
from edgeplant.data.convert import WRITERS
from edgeplant.data.load import load_dataset
from edgeplant.data.masks import class_mask, instances
from edgeplant.store.data_settings import DataSettings
from edgeplant.workflows._convert import convert
from tests.support.coco_shapes import box, contents, outlined, ring


def load(root):
    return load_dataset(DataSettings(root=root))


def test_the_command_offers_every_writer():
    assert list(next(option for option in command.params if option.name == "to").type.choices) == list(WRITERS)


@pytest.mark.parametrize("to", WRITERS)
def test_round_trip(to, coco, tmp_path):
    photos = {
        "day1/a.jpg": [outlined("ржавчина: 1", (10, 20, 30, 50))],
        "day2/a.jpg": [outlined("no", (0, 0, 9, 9)), outlined("007", (50, 40, 100, 80))],
        "day2/A.png": [outlined("007", (1, 2, 3, 4))],
        "classes.jpg": [],
        "b.JPG.jpg": [outlined("no", (5, 6, 70, 80))],
    }
    source = coco(photos)
    before = contents(source)
    convert(source, to, tmp_path / "out")
    assert contents(source) == before
    back = load(tmp_path / "out")
    assert (back.format, back.split_sizes(), back.skipped, back.unlabelled) == (to, {"test": 5}, (), ())
    assert back.classes[-3:] == ("ржавчина: 1", "no", "007")
    by_content = {sample.path.read_bytes(): sample for sample in back.samples}
    for name, shapes in photos.items():
        found = {shape.label: shape.xyxy for shape in instances(by_content[before[f"test/{name}"]])}
        assert len(found) == len(shapes)
        for label, fields in shapes:
            x, y, width, height = fields["bbox"]
            assert found[label] == pytest.approx((x, y, x + width, y + height), abs=1e-3)


def test_yolo_text(coco, tmp_path):
    shapes = [box("rust", 10, 20, 40, 20), outlined("scab", (80, 40, 120, 80)), box("rust", 200, 0, 5, 5)]
    result = convert(coco({"a.jpg": shapes}), "yolo", tmp_path / "out")
    rows = np.loadtxt(tmp_path / "out/labels/test/a.txt")
    assert rows.tolist() == [[0, 0.3, 0.375, 0.4, 0.25], [1, 0.9, 0.75, 0.2, 0.5]]
    settings = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    assert settings == {"test": "images/test", "names": {0: "rust", 1: "scab"}}
    said = " ".join(result.changes)
    assert all(words in said for words in ("written as boxes", "cut at the edge", "no area"))


def test_yolo_says_what_it_cannot_hold(coco, run, tmp_path):
    source = coco({"a.jpg": [ring("a"), outlined("b", (0, 0, 10, 10), (50, 50, 60, 70)), ring("a", crowd=1)]})
    said = run("convert", source, "--to", "yolo", "--out", tmp_path / "out").stderr
    assert all(words in said for words in ("holes filled", "parts joined", "crowd regions left out"))
    (sample,) = load(tmp_path / "out").samples
    areas = [cv2.contourArea(shape.polygons[0].astype(np.float32)) for shape in sample.shapes]
    assert areas == pytest.approx([900, 100 + 200], abs=0.1)


def test_coco_is_valid_for_its_evaluator(coco, tmp_path):
    source = coco({"a.jpg": [ring("a"), outlined("b", (0, 0, 10, 10), (50, 50, 60, 70))], "b.jpg": [ring("b", 1)]})
    assert convert(source, "coco", tmp_path / "out").changes == {}
    truth = COCO(str(tmp_path / "out/annotations/instances_test.json"))
    rows = [(int(truth.annToMask(a).sum()), a["area"], a["iscrowd"]) for a in truth.anns.values()]
    assert rows == [(800, 800, 0), (300, 300, 0), (800, 800, 1)]
    original = json.loads((source / "test/_annotations.coco.json").read_text())["annotations"][:2]
    for kind in ("bbox", "segm"):
        scoring = COCOeval_faster(truth, truth.loadRes([row | {"score": 1.0} for row in original]), kind)
        scoring.run()
        assert scoring.stats[0] == pytest.approx(1)


def test_a_leaf_does_not_hide_its_lesions(coco, tmp_path):
    source = coco({"a.jpg": [outlined("rust", (20, 20, 30, 25)), outlined("leaf", (10, 10, 90, 70))]})
    assert list(convert(source, "masks", tmp_path / "out").changes.values()) == [1]
    expected = np.zeros((80, 100))
    expected[10:70, 10:90], expected[20:25, 20:30] = 2, 1
    assert (np.asarray(Image.open(tmp_path / "out/masks/test/a.png")) == expected).all()
    assert (tmp_path / "out/classes.txt").read_text().split() == ["background", "rust", "leaf"]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.heic", "a.tif"])
def test_photos_are_written_upright(name, coco, tmp_path):
    pillow_heif.register_heif_opener()
    upright = Image.new("RGB", (100, 80))
    upright.paste((255, 255, 255), (10, 20, 40, 40))
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "source/test").mkdir(parents=True)
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "source/test" / name, exif=exif.tobytes())
    convert(coco({name: [box("rust", 10, 20, 30, 20)]}), "yolo", tmp_path / "out")
    (path,) = (tmp_path / "out/images/test").iterdir()
    with Image.open(path) as written:
        assert written.format in ("JPEG", "PNG")
        assert not written.getexif()
        assert np.abs(np.asarray(written, float) - np.asarray(upright)).mean() < 2


def test_refusals_leave_nothing(coco, run, tmp_path):
    source = coco({"a.jpg": [outlined("leaf", (0, 0, 50, 50)), box("rust", 1, 1, 9, 9)]})
    assert "'rust' in test/a.jpg" in run("convert", source, "--to", "masks", "--out", tmp_path / "out", code=1).stderr
    assert "overlaps" in run("convert", source, "--to", "coco", "--out", source / "out", code=1).stderr
    run("convert", source, "--to", "voc", "--out", tmp_path / "out", code=2)
    (tmp_path / "labels/test/rust").mkdir(parents=True)
    Image.new("RGB", (20, 20)).save(tmp_path / "labels/test/rust/a.jpg")
    with pytest.raises(EdgeplantError, match=r"labels has only whole-photo labels \(folders\)"):
        convert(tmp_path / "labels", "yolo", tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["labels", "source"]


def test_real_masks_survive_every_format(coffee_lesions, tmp_path):
    source = coffee_lesions
    for to in WRITERS:
        convert(source, to, tmp_path / to)
        convert(tmp_path / to, "masks", tmp_path / f"{to}-back")
        back = load(tmp_path / f"{to}-back")
        assert back.split_sizes() == {"train": 8, "val": 8}
        for sample in back.samples:
            rgb = np.asarray(Image.open(source / f"masks/{sample.split}/{sample.path.stem}_mask.png").convert("RGB"))
            expected = (rgb[..., 1] == 176) + 2 * (rgb[..., 0] == 255)
            wrong = (class_mask(sample, ["background", "leaf", "symptom"]) != expected).mean()
            assert wrong <= (0.005 if to == "yolo" else 0)  # YOLO fills holes
