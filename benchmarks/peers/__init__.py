"""edgeplant beside Ultralytics, on the same weights, frames and threads."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import edgeplant.runtime  # noqa: F401  (turns off the engines' telemetry, for the peer too)
from benchmarks import WORK

_CONFIG = WORK / "peers" / "config"
os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(_CONFIG))
if not (_font := _CONFIG / "Ultralytics" / "Arial.ttf").exists():  # which it would download, even when offline
    _font.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(Path(find_spec("matplotlib").origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", _font)
