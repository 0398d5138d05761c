"""`explain`: where in a photo a classifier finds its answer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edgeplant.data.names import normalize_name
from edgeplant.pipeline.model_io import load_run
from edgeplant.runtime.errors import EdgeplantError, PhotoError, suggest
from edgeplant.runtime.outputs import check_out, unused_path
from edgeplant.runtime.overlay import caption, write_overlay
from edgeplant.runtime.photos import placed_photos, read_header
from edgeplant.runtime.progress import track
from edgeplant.runtime.results import Result
from edgeplant.store.run import read_run
from edgeplant.tasks.classify.grad_cam import grad_cam
from edgeplant.tasks.classify.network import Classifier

_SIDE, _MOST_TINT = 800, 0.55


@dataclass(frozen=True)
class Explanation:
    result: Result  # of the unexported run
    label: str  # the class that is explained
    heat: np.ndarray  # (height, width) of the model's input, from 0 to 1; all 0 where nothing speaks for the class
    overlay: Path

    def to_dict(self) -> dict[str, Any]:
        return {**self.result.to_dict(), "explained": self.label, "overlay": str(self.overlay)}


def explain(
    run: str | Path, images: Sequence[str | Path], out: str | Path, label: str | None = None
) -> Iterator[Explanation | PhotoError]:
    """Write a Grad-CAM overlay of each photo, for `label` or else its likeliest class. Folders are searched."""
    source, given = read_run(Path(run).expanduser()), [Path(image).expanduser() for image in images]
    trained = load_run(source) if source.task != "lesion-vote" else None
    if trained is None or not isinstance(trained.network, Classifier):
        raise EdgeplantError(
            f"explain is for classifiers, and {run} is for the task {source.task}. Its boxes or outlines show where it "
            "looks: see `edgeplant predict --overlays`."
        )
    known = {normalize_name(name): name for name in source.classes}
    if label is not None and normalize_name(label) not in known:
        raise EdgeplantError(f"--class: the model has no class {label!r}. {suggest(label, source.classes)}")
    folder, photos, stage = check_out(Path(out), [source.folder, *given]), placed_photos(given), trained.stage()
    for path, place in track(photos, "Explaining", len(photos)):
        try:
            photo = stage.preprocess.decode(path, read_header(path).size_wh)
        except PhotoError as error:
            yield error
            continue
        result = stage(photo, str(path))
        name = source.classes[int(result.probabilities.argmax())] if label is None else known[normalize_name(label)]
        heat = grad_cam(trained.network, stage.preprocess(photo)[0], index := source.classes.index(name))
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        said = caption(result)
        text = said if result.labels == (name,) else f"for {name} {result.probabilities[index]:.0%}; it says {said}"
        overlay = unused_path((folder / place).with_suffix(""), ".jpg")
        write_overlay(_tinted(photo, heat), result, overlay, text)
        yield Explanation(result, name, heat, overlay)


def _tinted(bgr: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Where there is no heat, the photo stays as it is."""
    scale = _SIDE / max(bgr.shape[:2])
    size_wh = [max(1, round(side * scale)) for side in bgr.shape[1::-1]]
    photo = cv2.resize(bgr, size_wh, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    heat = cv2.resize(heat, size_wh)
    colors = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_TURBO)
    return cv2.blendLinear(photo, colors, 1 - _MOST_TINT * heat, _MOST_TINT * heat)
