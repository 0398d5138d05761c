"""On the same weights and geometry, our boxes and masks are Ultralytics' and torchvision's own."""

import os
import pickle
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from torchvision.models import detection

import edgeplant
from edgeplant.pipeline.export.writer import BundleWriter
from edgeplant.pipeline.model_io import TrainedModel
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.store.model_settings import ExportSettings, ModelSettings
from edgeplant.tasks import get_task
from edgeplant.tasks.objects import vendor
from tests.support.spots import COLORS, draw_spots

pytestmark = pytest.mark.long

SIZES_WH = [(320, 180), (150, 233), (97, 61), (700, 500), (320, 160), (128, 192)]


def photos(sizes_wh=SIZES_WH):
    rng = np.random.default_rng(1)
    return [draw_spots(rng, size_wh, 8, (min(size_wh) / 14, min(size_wh) / 6))[0] for size_wh in sizes_wh]


def settle(model, batch):
    """Give the batch norms real statistics, so that random weights answer differently at each place."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(batch)
    model.eval()


def write_checkpoint(path, name, names=tuple(COLORS), also_for=()):
    """Random weights that give moderate numbers on `photos()`, and on those of `also_for`."""
    torch.manual_seed(0)
    kind = vendor.tasks.SegmentationModel if name.endswith("seg") else vendor.tasks.DetectionModel
    model = kind(f"{name}.yaml", nc=len(names), verbose=False)
    model.names = dict(enumerate(names))
    for branch in model.model[-1].cv3:
        branch[-1].bias.data[:] = -2
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.data[:] = 0.5  # or a hundred random layers blow the last bit up into another answer
    inputs = np.concatenate([Preprocess((160, 96), "letterbox")(photo) for photo in [*photos(), *also_for]])
    settle(model, torch.from_numpy(inputs).permute(0, 3, 1, 2) / 255)
    task = "segment" if name.endswith("seg") else "detect"
    torch.save({"model": model.half(), "train_args": {"imgsz": 160, "task": task}}, path)
    return path


def assert_same(ours, xyxy, confidence, class_id, masks, photo, least=1.0):
    """Each of the peer's boxes is among ours. With `least`, that share of them."""
    assert len(xyxy) >= 3
    assert abs(len(ours) - len(xyxy)) <= (1 - least) * len(xyxy)
    apart = np.abs(xyxy[:, None] - ours.xyxy).max(axis=2) + 100 * np.abs(confidence[:, None] - ours.confidence)
    apart += 1000 * (class_id[:, None] != ours.class_id)
    found = apart.min(axis=1) < 0.1
    assert found.mean() >= least
    if masks is not None:
        own = np.array([ours.masks[index].in_photo(photo.shape[1::-1]) for index in apart.argmin(axis=1)[found]])
        # Where the padding is no whole number of cells, Ultralytics enlarges masks twice, which blurs their edges.
        assert (own & masks[found]).sum() / (own | masks[found]).sum() > 0.97


@pytest.fixture
def ultralytics_yolo():
    from ultralytics import YOLO

    threads = torch.get_num_threads()
    yield YOLO
    torch.set_num_threads(threads)


@pytest.mark.parametrize(
    ("name", "engine"),
    [
        ("yolov8n", "openvino"),
        ("yolov9t", "onnxruntime"),
        ("yolov10n", "onnxruntime"),
        ("yolo11n-seg", "openvino"),
        ("yolo26n", "onnxruntime"),
        ("yolo26n-seg", "onnxruntime"),
    ],
)
def test_an_exported_checkpoint_answers_as_ultralytics_does(name, engine, spots, tmp_path, cli, ultralytics_yolo):
    train = [cv2.imread(str(path)) for path in sorted((spots / "images/train").iterdir())]
    checkpoint = write_checkpoint(tmp_path / "bob's best.pt", name, also_for=train)
    (tmp_path / "peer.pt").write_bytes(checkpoint.read_bytes())
    peer = ultralytics_yolo(tmp_path / "peer.pt")
    options = {"imgsz": (96, 160), "rect": False, "retina_masks": True}
    lowest = min(peer.predict(photo, conf=0.01, **options)[0].boxes.conf[7].item() for photo in photos()) - 1e-3
    settings = ["--imgsz", "160x96", "--precision", "fp32", "--engine", engine, "--conf", lowest]
    cli("export", checkpoint, "--data", spots, "--out", tmp_path / "bundle", *settings, code=(0, 3))  # untrained
    bundle = edgeplant.load(tmp_path / "bundle")
    assert bundle.manifest.task == ("instances" if name.endswith("seg") else "detect")
    for photo in photos():
        theirs = peer.predict(photo, conf=lowest, **options)[0].numpy()
        boxes = theirs.boxes
        real = (boxes.xywh[:, 2:] > 0).all(axis=1)  # it also reports boxes that lie wholly in the padding
        masks = theirs.masks.data[real].astype(bool) if theirs.masks else None
        assert_same(
            bundle.predict(photo).boxes, boxes.xyxy[real], boxes.conf[real], boxes.cls[real], masks, photo, 0.95
        )


def test_a_checkpoint_cannot_run_code(spots, tmp_path, cli):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": Trap()}, tmp_path / "zipped.pt")
    (tmp_path / "plain.pt").write_bytes(pickle.dumps({"model": Trap()}, protocol=2))
    (tmp_path / "empty.pt").touch()
    for name in ("zipped.pt", "plain.pt", "empty.pt"):
        result = cli("export", tmp_path / name, "--data", spots, "--out", tmp_path / "bundle", code=1)
        assert f"{name} is damaged, or holds more" in result.stderr
    assert not (tmp_path / "ran").exists()
    assert "--data" in cli("export", tmp_path / "plain.pt", "--out", tmp_path / "bundle", code=1).stderr


def test_a_checkpoint_of_another_task_is_refused(spots, tmp_path, cli):
    torch.save({"model": vendor.tasks.PoseModel("yolov8n-pose.yaml", verbose=False)}, tmp_path / "pose.pt")
    assert "Pose head" in cli("export", tmp_path / "pose.pt", "--data", spots, "--out", tmp_path / "b", code=1).stderr


def test_coco_weights_are_taken_whole_or_cut_to_fit(tmp_path, monkeypatch, caplog):
    """The file is a stand-in, with random weights."""
    monkeypatch.setattr(vendor, "CACHE", tmp_path)
    write_checkpoint(tmp_path / "yolov8n.pt", "yolov8n", [str(index) for index in range(80)])
    theirs = torch.load(tmp_path / "yolov8n.pt", weights_only=False)["model"].float().state_dict()
    for width in (1.0, 0.5):
        ours = get_task("detect").network(ModelSettings(name="yolov8n", width=width), 2).yolo.state_dict()
        for key in ("model.0.conv.weight", "model.21.cv2.bn.running_var", "model.22.cv2.0.2.bias"):
            torch.testing.assert_close(ours[key], theirs[key][: len(ours[key])])
        assert ("cut to fit" in caplog.text) == (width != 1)


@pytest.mark.parametrize(("task", "engine"), [("detect", "onnxruntime"), ("instances", "openvino")])
def test_an_rcnn_answers_as_torchvision_does(task, engine, tmp_path, monkeypatch):
    """Its weights come the way that COCO's do."""
    torch.manual_seed(0)
    name = "fasterrcnn_resnet50_fpn" if task == "detect" else "maskrcnn_resnet50_fpn"
    few = {"rpn_post_nms_top_n_test": 40, "box_detections_per_img": 10}
    peer = getattr(detection, name)(weights_backbone=None, num_classes=3, min_size=96, max_size=160, **few)
    pictures = photos([(160, 96), (320, 192)])
    tensors = [torch.from_numpy(photo[..., ::-1].copy()).permute(2, 0, 1) / 255 for photo in pictures]
    for module in peer.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eps = 1e-12
            module.weight.data[:] = 0.3
    settle(peer.backbone, peer.eval().transform(tensors)[0].tensors)
    dead = peer.backbone.body.layer2[0].bn1
    peer.backbone.body.layer2[0].conv1.weight.data[0] = 0
    dead.running_mean[0] = 0
    dead.running_var[0] = 1e-15
    monkeypatch.setattr(detection, name, lambda **_: peer)

    model, kind = ModelSettings(name=name[: name.index("_")], imgsz="160x96"), get_task(task)
    network = kind.network(model, 2).eval()
    network.load_partial_weights(
        {key: peer.state_dict()[key] for key in network.class_rows() if key in peer.state_dict()}, [0, 1]
    )
    network.rpn._post_nms_top_n, network.roi_heads.detections_per_img = peer.rpn._post_nms_top_n, 10
    trained = TrainedModel(network, task, tuple(COLORS), kind.preprocess(model), network.postprocess)
    writer = BundleWriter(trained, lambda _: list(trained.preprocess(pictures[0])), (160, 96), tmp_path / "model.onnx")
    settings = ExportSettings(engine=engine, precision="fp32")
    writer.write(settings, None, network.postprocess, tmp_path / "bundle").save()
    bundle = edgeplant.load(tmp_path / "bundle")
    for photo in pictures:
        # Halved in 8 bits, as we do it, and doubled again, the photo reaches both networks as the same numbers.
        same = cv2.resize(trained.preprocess(photo)[0], photo.shape[1::-1], interpolation=cv2.INTER_NEAREST)
        with torch.no_grad():
            theirs = {k: v.numpy() for k, v in peer([torch.from_numpy(same).permute(2, 0, 1) / 255])[0].items()}
        kept = theirs["scores"] >= network.postprocess.confidence
        masks = theirs["masks"][kept, 0] > 0.5 if "masks" in theirs else None
        found = theirs["boxes"][kept], theirs["scores"][kept], theirs["labels"][kept] - 1
        assert_same(bundle.predict(photo).boxes, *found, masks, photo, 0.8)


def test_importing_ultralytics_leaves_the_process_as_it_was():
    state = "print(PIL.Image.open, cv2.getNumThreads(), os.environ.get('OMP_NUM_THREADS'), numpy.ones(1) / 3)"
    code = f"import os, cv2, numpy, PIL.Image; {state}; import edgeplant.tasks.objects.vendor; {state}"
    before, after = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert before == after
