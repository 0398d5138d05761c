"""A model whose answers are known, since it finds painted spots by their colour, and a row of plants to show it."""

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
        self.manifest = SimpleNamespace(produces=post.produces, vote=None)
        self.model = SimpleNamespace(postprocess=post)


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
