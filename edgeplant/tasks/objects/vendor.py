"""Ultralytics' modules, imported without what that import does to the rest of the process.

Only its networks and losses are used. It never sees a dataset's files, into which its own trainer would write.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import torch

CACHE = Path(torch.hub.get_dir()) / "edgeplant"  # beside torchvision's weights; TORCH_HOME moves it
os.environ.setdefault("YOLO_OFFLINE", "1")  # this stops its telemetry and probes, but not downloads
os.environ.setdefault("YOLO_AUTOINSTALL", "0")
os.environ.setdefault("YOLO_VERBOSE", "0")
os.environ.setdefault("YOLO_CONFIG_DIR", str(CACHE))


@contextmanager
def _undoing_patches() -> Iterator[None]:
    """Put back what importing Ultralytics replaces.

    Its Image.open tries to install a package when a photo is unreadable. Its one thread would slow our resizing, and
    the child processes in which bundles are timed.
    """
    open_image = PIL.Image.open
    save = torch.save
    cv2_threads = cv2.getNumThreads()
    cv2_functions = {name: getattr(cv2, name) for name in ("imread", "imwrite", "imshow")}
    had_omp_threads = "OMP_NUM_THREADS" in os.environ
    try:
        with np.printoptions():
            yield
    finally:
        PIL.Image.open = open_image
        torch.save = save
        cv2.setNumThreads(cv2_threads)
        vars(cv2).update(cv2_functions)
        if not had_omp_threads:
            os.environ.pop("OMP_NUM_THREADS", None)


with _undoing_patches():
    from ultralytics.nn import modules, tasks
    from ultralytics.utils import downloads, loss
logging.getLogger("ultralytics").setLevel(logging.ERROR)  # it logs to stdout

__all__ = ["CACHE", "downloads", "loss", "modules", "tasks"]
