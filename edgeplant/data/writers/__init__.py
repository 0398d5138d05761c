"""Writing a Dataset in another format. A format is one module, and one row of WRITERS."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from edgeplant.data.dataset import Dataset
from edgeplant.data.writers import coco, masks, yolo

# A writer fills an empty folder, and returns what it had to change: a description -> how often.
WRITERS: dict[str, Callable[[Dataset, Path], Counter[str]]] = {
    "yolo": yolo.write,
    "coco": coco.write,
    "masks": masks.write,
}
