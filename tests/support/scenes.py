"""Drawn scenes, and a look into a log."""

import sqlite3
import time
from contextlib import closing

import cv2
import numpy as np

from edgeplant.data.synthetic import draw_leaf

TRUSTING = ["--min-confidence", "0.3"]  # the tests' small model is right about these leaves, but not sure


def leaf(label, seed=None):
    return draw_leaf(label, np.random.default_rng({"rust": 13, "healthy": 1}[label] if seed is None else seed))


def held(picture, frames, seed=0):
    """As a hand holds a camera on it: shaken by a pixel or two, with sensor noise."""
    rng = np.random.default_rng(seed)
    for _ in range(frames):
        shaken = np.roll(picture, rng.integers(-2, 3, 2), (0, 1))
        yield (shaken + rng.normal(0, 2, picture.shape)).clip(0, 255).astype(np.uint8)


def write_video(path, frames, fps=30):
    frames = list(frames)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), fps, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame)
    writer.release()
    return path


def rows(folder, table, where="1"):
    with closing(sqlite3.connect(f"file:{folder}/field.sqlite?mode=rw", uri=True)) as connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(f"SELECT * FROM {table} WHERE {where} ORDER BY rowid")]


def until(condition, seconds=30):
    """Wait for something to happen, and return it."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if found := condition():
                return found
        except (sqlite3.OperationalError, ConnectionError):  # the log or the server is not there yet
            pass
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.03)
