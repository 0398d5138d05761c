"""The habits of particular labelling tools and spreadsheets."""

import pytest
from PIL import Image

from edgeplant import EdgeplantError
from edgeplant.data.masks import shape_mask
from edgeplant.data.objects import as_objects, object_mask
from tests.support.dataset_files import BOX, SIZE_WH, coco_json, labelme_json, load, mask, photos, voc_xml, write


def splits(dataset):
    return [sample.split for sample in dataset.samples]


def labels(dataset):
    return [sample.labels for sample in dataset.samples]


def test_cvats_ellipses_are_objects_and_no_crowds(real_data):
    shapes = [(h, s.size_wh) for s in load(real_data / "label-tools/cvat-coco").samples for h in s.shapes if h.rle]
    assert [shape.crowd for shape, _ in shapes] == [False, False]
    for shape, size_wh in shapes:
        assert object_mask(shape, size_wh).area == pytest.approx(shape_mask(shape, size_wh).sum(), rel=0.01)


def test_cvats_turned_rectangle_becomes_the_box_around_it(tmp_path):
    photos(tmp_path, "a.jpg", "b.jpg")
    write(tmp_path / "coco.json", coco_json({"a.jpg": "rust"}, attributes={"rotation": 90.0}))
    turned = "<attributes><attribute><name>rotation</name><value>270</value></attribute></attributes></object>"
    write(tmp_path / "b.xml", voc_xml("b.jpg", "rust").replace("</object>", turned))
    assert [sample.shapes[0].xyxy for sample in load(tmp_path).samples] == [pytest.approx((15, 0, 25, 20))] * 2


def test_cvats_splits_are_kept(tmp_path):
    for split in ("Test", "Train"):
        photos(tmp_path, f"yolo/obj_{split}_data/1.jpg", f"voc/JPEGImages/{split[:2]}/1.jpg")
        write(tmp_path / f"yolo/obj_{split}_data/1.txt", "0 .5 .5 .2 .2")
        write(tmp_path / f"voc/Annotations/{split[:2]}/1.xml", voc_xml(f"{split[:2]}/1.jpg", "rust"))
        write(tmp_path / f"voc/ImageSets/Main/{split}.txt", f"{split[:2]}/1\n")
    write(tmp_path / "yolo/obj.names", "rust")
    assert splits(load(tmp_path / "yolo")) == splits(load(tmp_path / "voc")) == ["test", "train"]


def test_cvats_empty_xml_gives_way_to_its_mask(tmp_path):
    photos(tmp_path, "JPEGImages/1.jpg")
    write(tmp_path / "Annotations/1.xml", "<annotation><filename>1.jpg</filename></annotation>")
    mask(tmp_path / "SegmentationClass/1.png", (255, 0, 0))
    write(tmp_path / "labelmap.txt", "background:0,0,0::\nrust:255,0,0::\n")
    assert (load(tmp_path).kind, labels(load(tmp_path))) == ("masks", [("rust",)])


def test_a_table_for_each_split_outranks_the_folder(tmp_path):
    for split in ("test", "train", "val"):
        photos(tmp_path, f"train_images/{split}.jpg")
        write(tmp_path / f"{split}.csv", f"image,label\n{split}.jpg,rust\n")
    assert splits(load(tmp_path)) == ["test", "train", "val"]


@pytest.mark.parametrize(
    ("table", "first"),
    [
        ('a.jpg,"[rust,miner]"\nb.jpg,"[rust]"\nc.jpg,"[miner]"', ("miner", "rust")),
        ('filename,label\na.jpg,"rust, miner"\nb.jpg,rust\nc.jpg,miner', ("miner", "rust")),
        ('filename,label\na.jpg,"Pepper, bell"\nb.jpg,rust\nc.jpg,miner', ("Pepper, bell",)),
        ("filename,label,\na.jpg,scab,blurry\nb.jpg,rust,\nc.jpg,miner,", ("scab",)),
        ('filename,label,notes\na.jpg,scab,"old leaf\nwet, torn"\nb.jpg,rust\nc.jpg,miner', ("scab",)),
        ("filename,label,dataset\na.jpg,scab,farm A\nb.jpg,rust,farm A\nc.jpg,miner,farm B", ("scab",)),
    ],
)
def test_cells_as_people_fill_them(table, first, tmp_path):
    photos(tmp_path, "a.jpg", "b.jpg", "c.jpg")
    write(tmp_path / "labels.csv", table)
    assert labels(load(tmp_path)) == [first, ("rust",), ("miner",)]


def test_labelmes_groups_and_flags(tmp_path):
    photos(tmp_path, "a.jpg")
    parts = [("leaf", "polygon", [[x, 1], [x + 5, 1], [x, 9]], ("group_id", 1)) for x in (1, 20)]
    write(tmp_path / "a.json", labelme_json("a.jpg", *parts))
    assert [shape.xyxy for shape in load(tmp_path).samples[0].shapes] == [(1, 1, 25, 9)]
    write(tmp_path / "a.json", labelme_json("a.jpg") | {"flags": {"rust": True, "healthy": False}})
    assert (load(tmp_path).kind, labels(load(tmp_path))) == ("labels", [("rust",)])


@pytest.mark.parametrize(("photo", "its_mask"), [("seg_images/1", "seg_masks/1"), ("images/1", "masks/mask_1")])
def test_masks_are_not_taken_for_a_class(photo, its_mask, tmp_path):
    photos(tmp_path, f"{photo}.jpg")
    mask(tmp_path / f"{its_mask}.png")
    assert load(tmp_path).kind == "masks"


def test_a_mask_in_transparency_alone_is_not_taken_for_empty(tmp_path):
    photos(tmp_path, "images/1.jpg", "images/2.jpg")
    mask(tmp_path / "masks/1.png")
    painted = Image.new("RGBA", SIZE_WH)
    painted.paste((0, 0, 0, 255), BOX)
    painted.save(tmp_path / "masks/2.png")
    assert "transparency" in load(tmp_path).skipped[0].reason


def test_a_box_written_as_a_polygon_is_warned_of(tmp_path, caplog):
    photos(tmp_path, "a.jpg")
    for corners, warned in (([10, 5, 30, 5, 30, 15], False), ([10, 5, 30, 5, 30, 15, 10, 15], True)):
        write(tmp_path / "coco.json", coco_json({"a.jpg": "rust"}, segmentation=[corners]))
        as_objects(load(tmp_path), outlined=True)
        assert ("upright rectangles" in caplog.text) == warned


def test_keypoints_are_refused(tmp_path):
    photos(tmp_path, "rust/a.jpg")
    write(tmp_path / "data.yaml", "train: rust\nkpt_shape: [2, 3]\nnames: [leaf]\n")
    with pytest.raises(EdgeplantError, match="keypoints"):
        load(tmp_path)


def test_labelme_3s_masks_are_objects(tmp_path):
    photos(tmp_path, "a.jpg")
    mask(tmp_path / "Masks/a_mask_0.png")
    corners = "<box><xmin>0</xmin><ymin>0</ymin><xmax>39</xmax><ymax>19</ymax></box>"
    drawn = f"<object><name>rust</name><segm><mask>a_mask_0.png</mask>{corners}</segm></object>"
    erased = "<object><name>scab</name><deleted>1</deleted></object>"
    size = "<imagesize><nrows>20</nrows><ncols>40</ncols></imagesize>"
    write(tmp_path / "a.xml", f"<annotation>{size}{drawn}{erased}</annotation>")
    (sample,) = load(tmp_path).samples
    assert [(shape.xyxy, shape_mask(shape, SIZE_WH).sum()) for shape in sample.shapes] == [(BOX, 200)]
