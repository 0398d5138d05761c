"""Masks, run lengths, and annotations that were drawn on an unrotated photo."""

import itertools

import numpy as np
import pytest
from faster_coco_eval.core import mask as coco_mask
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageFilter, ImageOps
from scipy import ndimage

from edgeplant.data.dataset import MaskFile, Sample, Shape
from edgeplant.data.masks import class_mask, instances, shape_mask
from edgeplant.runtime.errors import EdgeplantError
from tests.support.dataset_files import BOX, SIZE_WH, coco_json, load, mask, photo, voc_xml, write

BITS = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12))
INSIDE = np.zeros((20, 40), bool)
INSIDE[5:15, 10:30] = True


def named_pixels(root, **settings):
    dataset = load(root, **settings)
    assert dataset.classes[0] == "background"
    return np.array(dataset.classes)[class_mask(dataset.samples[0], dataset.classes)]


@pytest.mark.parametrize(
    ("file", "value", "names", "settings", "label"),
    [
        ("masks/a.png", 255, None, {}, "lesion"),
        ("images/a-Mask.PNG", 1, None, {}, "lesion"),
        ("masks/a_mask.png", (128, 0, 0), None, {"classes": ["rust"]}, "rust"),
        ("ground_truth/a.bmp", (255, 255, 255), None, {"classes": ["rust"]}, "rust"),
        ("labels/a.png", 2, ("classes.txt", "miner\nrust"), {}, "rust"),
        ("labels/a.png", 2, ("class_names.txt", "__ignore__\n_background_\nminer\nrust"), {}, "rust"),
        ("images/a_mask.png", 2, ("_classes.csv", "Pixel Value, Class\n0, background\n2, rust"), {}, "rust"),
        ("masks/a.png", (1, 2, 3), ("labelmap.txt", "# label\nbackground:0,0,0::\nrust:1,2,3::"), {}, "rust"),
        ("masks/a.png", (1, 2, 3), ("class_dict.csv", "name,r,g,b\nrust,1,2,3"), {}, "rust"),
        ("masks/a.png", (1, 2, 3), None, {"mask_values": {"miner": [9, 9, 9], "rust": "#010203"}}, "rust"),
    ],
)
def test_kinds_of_mask(file, value, names, settings, label, tmp_path):
    photo(tmp_path / "images/a.jpg")
    mask(tmp_path / file, value)
    if names:
        write(tmp_path / names[0], names[1])
    assert (named_pixels(tmp_path, **settings) == np.where(INSIDE, label, "background")).all()


@pytest.mark.parametrize("settings", [{"classes": ["miner", "rust"]}, {"mask_values": {"rust": [0, 128, 0]}}])
def test_a_palette_by_index_or_colour(settings, tmp_path):
    photo(tmp_path / "a.jpg")
    image = Image.fromarray(INSIDE.astype(np.uint8) * 2)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    image.save(tmp_path / "a_mask.png")
    assert (named_pixels(tmp_path, **settings) == np.where(INSIDE, "rust", "background")).all()


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_blurred_binary_mask(suffix, tmp_path):
    photo(tmp_path / "a.jpg")
    Image.fromarray(INSIDE.astype(np.uint8) * 255).filter(ImageFilter.GaussianBlur(1.5)).save(
        tmp_path / f"a_mask.{suffix}"
    )
    assert ((named_pixels(tmp_path) == "lesion") != INSIDE).sum() < 20


def test_masks_that_do_not_fit(tmp_path):
    for stem, size_wh in (("a", (80, 40)), ("b", (40, 40))):
        photo(tmp_path / f"{stem}.jpg")
        mask(tmp_path / f"{stem}_mask.png", 3, (20, 10, 60, 30), size_wh)
    assert ((named_pixels(tmp_path) == "lesion") == INSIDE).all()
    assert "b_mask.png was drawn on 40x40" in load(tmp_path).skipped[0].reason
    with pytest.raises(EdgeplantError, match=r"a_mask\.png has pixels of the value 3"):
        load(tmp_path, classes=["miner", "rust"])


def test_a_rectangle_is_no_mask():
    with pytest.raises(EdgeplantError, match="rectangle"):
        shape_mask(Shape("rust", BOX), SIZE_WH)


@given(BITS)
def test_instances_are_the_connected_regions(tmp_path_factory, bits):
    Image.fromarray(bits).save(path := tmp_path_factory.getbasetemp() / "bits.png")
    size_wh = bits.shape[::-1]
    shapes = instances(Sample(path, "", size_wh, "", mask=MaskFile(path, {0: "background", 255: "rust"})))
    regions, count = ndimage.label(bits, np.ones((3, 3)))
    expected = sorted((regions == region).tobytes() for region in range(1, count + 1))
    assert sorted(shape_mask(shape, size_wh).tobytes() for shape in shapes) == expected
    for shape in shapes:
        pixels = shape_mask(shape, size_wh)
        assert shape.xyxy == Image.fromarray(pixels).getbbox()
        assert (shape_mask(Shape("", shape.xyxy, shape.polygons), size_wh) == ndimage.binary_fill_holes(pixels)).all()


@given(BITS, st.booleans())
def test_coco_run_lengths(tmp_path_factory, bits, compressed):
    folder, size_wh = tmp_path_factory.mktemp("rle"), bits.shape[::-1]
    counts = [0] * int(bits[0, 0]) + [len(list(run)) for _, run in itertools.groupby(bits.T.ravel())]
    if compressed:
        counts = coco_mask.encode(np.asfortranarray(bits, np.uint8))["counts"].decode()
    photo(folder / "a.png", size_wh)
    rle = {"size": list(bits.shape), "counts": counts}
    write(folder / "a.json", coco_json({"a.png": "rust"}, size_wh, segmentation=rle, bbox=[], iscrowd=1))
    (shape,) = load(folder).samples[0].shapes
    assert (shape_mask(shape, size_wh) == bits).all()
    assert (shape.xyxy, shape.crowd) == (Image.fromarray(bits).getbbox() or (0, 0, 0, 0), True)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("kind", ["box", "polygon", "rle", "mask"])
def test_drawn_on_the_unrotated_photo(kind, orientation, tmp_path):
    photo(tmp_path / "a.jpg", orientation=orientation)
    drawn = Image.new("L", SIZE_WH)
    drawn.paste(255, (2, 3, 12, 8))
    if kind == "box":
        write(tmp_path / "a.xml", voc_xml("a.jpg", "rust", (2, 3, 12, 8)))
    elif kind == "mask":
        drawn.save(tmp_path / "a_mask.png")
    else:
        counts = coco_mask.encode(np.asfortranarray(np.asarray(drawn) // 255))["counts"].decode()
        outline = [[2, 3, 12, 3, 12, 8, 2, 8]] if kind == "polygon" else {"size": [20, 40], "counts": counts}
        write(tmp_path / "a.json", coco_json({"a.jpg": "rust"}, bbox=[2, 3, 10, 5], segmentation=outline))
    drawn.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(drawn)
    (sample,) = load(tmp_path).samples
    (shape,) = instances(sample)
    assert (sample.size_wh, shape.xyxy) == (upright.size, upright.getbbox())
    assert kind == "box" or (shape_mask(shape, sample.size_wh) == (np.asarray(upright) > 0)).all()


@pytest.mark.parametrize(
    ("stated_wh", "box"), [((20, 40), (1, 2, 3, 4)), ((0, 0), (1, 2, 3, 4)), ((40, 80), (2, 4, 6, 8))]
)
def test_drawn_on_the_upright_photo(stated_wh, box, tmp_path):
    photo(tmp_path / "a.jpg", orientation=6)
    write(tmp_path / "a.xml", voc_xml("a.jpg", "rust", box, stated_wh))
    assert load(tmp_path).samples[0].shapes[0].xyxy == (1, 2, 3, 4)


@pytest.mark.parametrize("settings", [{}, {"classes": ["lesion"]}])
def test_a_palette_that_was_never_set_does_not_hide_the_classes(settings, tmp_path):
    photo(tmp_path / "a.jpg")
    Image.frombytes("P", SIZE_WH, INSIDE.tobytes()).save(tmp_path / "a_mask.png")  # every colour is then black
    assert np.array_equal(named_pixels(tmp_path, **settings) == "lesion", INSIDE)
