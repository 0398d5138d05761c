"""The ONNX files that Ultralytics exports, whose bundles must find what its own predictor finds."""

import cv2
import pytest

import edgeplant
from tests.support.spots import write_spots
from tests.tasks.objects.test_peers import assert_same, photos, ultralytics_yolo, write_checkpoint  # noqa: F401


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("yolov8n", {}),
        pytest.param("yolov8n", {"nms": True}, marks=pytest.mark.long),
        pytest.param("yolo11n-seg", {"dynamic": True}, marks=pytest.mark.slow),
        pytest.param("yolo26n", {"nms": False}, marks=pytest.mark.slow),
    ],
)
def test_boxes_and_masks_equal_ultralytics_own(name, options, cli, tmp_path, ultralytics_yolo):  # noqa: F811
    spots = write_spots(tmp_path / "spots", [(120, 72)], photos=(4, 3, 1))
    train = [cv2.imread(str(path)) for path in sorted((spots / "images/train").iterdir())]
    checkpoint = write_checkpoint(tmp_path / "best.pt", name, also_for=train)
    file = ultralytics_yolo(checkpoint).export(format="onnx", imgsz=(96, 160), simplify=False, **options)
    peer = ultralytics_yolo(checkpoint)
    predicting = {"imgsz": (96, 160), "rect": False, "retina_masks": True}
    if options.get("nms") is False:
        predicting["nms"] = False
    lowest = min(peer.predict(photo, conf=0.001, **predicting)[0].boxes.conf[7].item() for photo in photos()) * 0.999
    flags = ("--precision", "fp32", "--conf", lowest, "--no-check")
    cli("export", file, "--data", spots, *flags, "--out", tmp_path / "bundle", code=(0, 3))  # untrained
    bundle = edgeplant.load(tmp_path / "bundle")
    assert bundle.classes == ("rust", "mildew")
    for photo in photos():
        theirs = peer.predict(photo, conf=lowest, **predicting)[0].numpy()
        boxes = theirs.boxes
        real = (boxes.xywh[:, 2:] > 0).all(axis=1)  # it also reports boxes that lie wholly in the padding
        masks = theirs.masks.data[real].astype(bool) if theirs.masks else None
        ours = bundle.predict(photo).boxes
        assert_same(ours, boxes.xyxy[real], boxes.conf[real], boxes.cls[real], masks, photo, least=0.95)
