"""A model whose answers are known, since it finds painted spots by their colour, and a row of plants to show it."""

import threading
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np

from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.results import Boxes, Result

CLASSES = ("healthy", "rust", "mildew")


class Scripted(Bundle):
    def __init__(self, answer, post):
        self.classes, self.predict_frame = CLASSES, answer
        self.folder = Path("/nowhere")
        self.manifest = SimpleNamespace(task="scripted", produces=post.produces, vote=None)
        self.model = SimpleNamespace(postprocess=post)

    def stored_in(self, folder):
        """Give it a folder, which a log needs to tell it from other bundles."""
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        (self.folder / "manifest.json").write_text(self.folder.name)
        return self


def by_tint(folder, rust_is="rust"):
    """A classifier of `tinted` pictures."""

    def answer(bgr):
        label = ("mildew", "healthy", rust_is)[int(np.argmax(cv2.mean(bgr)[:3]))]
        return Result(CLASSES, np.where(np.array(CLASSES) == label, 0.9, 0.05), (label,))

    return Scripted(answer, Postprocess("softmax")).stored_in(folder)


def tinted(label, seed, size_wh=(160, 120)):
    """A sharp picture that is unlike that of any other seed."""
    blocks = np.random.default_rng(seed).integers(20, 150, (15, 20, 1), np.uint8).repeat(3, axis=2)
    blocks[..., ("mildew", "healthy", "rust").index(label)] += 60
    return cv2.resize(blocks, size_wh, interpolation=cv2.INTER_NEAREST)


def spotting(rng, misses=0.0, flips=0.0, ghosts=0.0):
    def answer(bgr):
        stats = cv2.connectedComponentsWithStats((bgr[..., 2] > 200).astype(np.uint8))[2][1:, :4]
        xywh = [row for row in stats if rng.random() >= misses]
        xywh += [(*rng.integers(0, 170, 2), 9, 9)] * (rng.random() < ghosts)
        xyxy = np.reshape(xywh, (-1, 4)).astype(float)
        xyxy[:, 2:] += xyxy[:, :2]
        boxes = Boxes(xyxy, np.full(len(xyxy), 0.9), 1 + (rng.random(len(xyxy)) < flips))
        return Result.of_boxes(boxes, CLASSES)

    return Scripted(answer, Postprocess("yolo", confidence=0.25))


def row_of_plants(rng, spots=0, length=2400):
    ground = cv2.resize(rng.integers(20, 170, (45, length // 4, 3), np.uint8), (length, 180), interpolation=0)
    for index in range(spots):
        cv2.circle(ground, (340 + index * 110, 30 + index * 47 % 120), 7, (20, 110, 235), -1)
    return ground


def driven(ground, step):
    return (ground[:, left : left + 320].copy() for left in range(0, ground.shape[1] - 320, step))


def photos_in(folder, labels):
    """Save a `tinted` photo of each label."""
    folder.mkdir()
    for index, label in enumerate(labels):
        cv2.imwrite(str(folder / f"{index:03}.jpg"), tinted(label, index))
    return folder


def one_by_one(model, frames):
    """Yield each frame only once the model has had the one before, so that a live loop skips none."""
    taken = threading.Semaphore(0)
    predict = model.predict_frame
    model.predict_frame = lambda bgr: taken.release() or predict(bgr)
    for frame in frames:
        yield frame
        taken.acquire(timeout=60)
    model.predict_frame = predict
