"""Ultralytics' modules, imported without what that import does to the rest of the process.

Only its networks and losses are used. It never sees a dataset's files, into which its own trainer would write.
"""

from __future__ import annotations

import logging
import os
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import torch

CACHE = Path(torch.hub.get_dir()) / "edgeplant"  # beside torchvision's weights; TORCH_HOME moves it
for _name, _value in (("OFFLINE", "1"), ("AUTOINSTALL", "0"), ("VERBOSE", "0"), ("CONFIG_DIR", str(CACHE))):
    os.environ.setdefault(f"YOLO_{_name}", _value)  # offline stops its telemetry and probes, but not downloads

_before = PIL.Image.open, torch.save, cv2.getNumThreads(), os.environ.get("OMP_NUM_THREADS")
_cv2_files = {name: getattr(cv2, name) for name in ("imread", "imwrite", "imshow")}
try:
    with np.printoptions():
        from ultralytics.nn import modules, tasks
        from ultralytics.utils import downloads, loss
finally:
    # Its Image.open tries to install a package when a photo is unreadable. Its one thread would slow our resizing,
    # and the child processes in which bundles are timed.
    PIL.Image.open, torch.save = _before[:2]
    cv2.setNumThreads(_before[2])
    vars(cv2).update(_cv2_files)
    if _before[3] is None:
        os.environ.pop("OMP_NUM_THREADS", None)
logging.getLogger("ultralytics").setLevel(logging.ERROR)  # it logs to stdout

__all__ = ["CACHE", "downloads", "loss", "modules", "tasks"]
