"""Grad-CAM overlays, which show where in a photo a classifier finds its answer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edgeplant.data.names import normalize_name
from edgeplant.pipeline.model_io import TrainedModel, load_run
from edgeplant.runtime.errors import EdgeplantError, PhotoError, suggest
from edgeplant.runtime.outputs import check_out, unused_path
from edgeplant.runtime.overlay import caption, write_overlay
from edgeplant.runtime.photos import placed_photos, read_header
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.progress import track
from edgeplant.runtime.results import Result
from edgeplant.store.run import read_run
from edgeplant.tasks import get_task
from edgeplant.tasks.classify.grad_cam import grad_cam
from edgeplant.tasks.classify.network import Classifier

_OVERLAY_SIDE = 800  # pixels, of the longer side
_MOST_TINT = 0.55  # the heat map's share of the hottest pixel


@dataclass(frozen=True)
class Explanation:
    """What speaks for one class in one photo."""

    result: Result  # of the unexported run
    label: str  # the class that is explained
    heat: np.ndarray  # (height, width) of the model's input, from 0 to 1; all 0 where nothing speaks for the class
    overlay: Path

    def to_dict(self) -> dict[str, Any]:
        return {**self.result.to_dict(), "explained": self.label, "overlay": str(self.overlay)}


def explain_photos(
    run_folder: Path, images: Sequence[Path], out: Path, label: str | None
) -> Iterator[Explanation | PhotoError]:
    """Check the arguments at once, and return an iterator that writes each photo's overlay as it reaches it."""
    run = read_run(run_folder)
    if not get_task(run.task).is_explainable(run.recipe.model):
        raise EdgeplantError(
            f"explain is for classifiers, and {run_folder} is for the task {run.task}. Its boxes or outlines show "
            "where it looks: see `edgeplant predict --overlays`."
        )
    trained = load_run(run)
    class_id = None if label is None else _class_id(label, run.classes)
    out = check_out(out, [run.folder, *images])
    return _explain_each(trained, placed_photos(images), out, class_id)


def _class_id(label: str, classes: Sequence[str]) -> int:
    class_ids = {normalize_name(name): index for index, name in enumerate(classes)}
    if normalize_name(label) not in class_ids:
        raise EdgeplantError(f"--class: the model has no class {label!r}. {suggest(label, classes)}")
    return class_ids[normalize_name(label)]


def _explain_each(
    trained: TrainedModel, photos: Sequence[tuple[Path, Path]], out: Path, class_id: int | None
) -> Iterator[Explanation | PhotoError]:
    for path, place in track(photos, "Explaining", len(photos)):
        try:
            photo = trained.preprocess.decode(path, read_header(path).size_wh)
        except PhotoError as error:
            yield error
        else:
            yield _explain(trained, photo, path, out / place, class_id)


def _explain(trained: TrainedModel, photo: np.ndarray, path: Path, place: Path, class_id: int | None) -> Explanation:
    assert isinstance(trained.network, Classifier)
    result = trained.stage()(photo, str(path))
    if class_id is None:
        class_id = int(result.probabilities.argmax())
    label = trained.classes[class_id]
    heat = grad_cam(trained.network, trained.preprocess(photo)[0], class_id)
    text = caption(result)
    if result.labels != (label,):
        text = f"for {label} {result.probabilities[class_id]:.0%}; it says {text}"
    place.parent.mkdir(parents=True, exist_ok=True)
    overlay = unused_path(place.with_suffix(""), ".jpg")
    write_overlay(_tinted(photo, heat, trained.preprocess), result, overlay, text)
    return Explanation(result, label, heat, overlay)


def _over_photo(heat: np.ndarray, preprocess: Preprocess, photo_wh: tuple[int, int]) -> np.ndarray:
    """Move the input's heat map to where the input lies in the photo. What a crop left out has no heat."""
    (window,) = preprocess.layout(photo_wh).windows
    x, y = window.corner_xy
    width, height = window.size_wh
    left, top, right, bottom = window.xyxy
    placed = np.zeros(photo_wh[::-1], heat.dtype)
    placed[top:bottom, left:right] = cv2.resize(heat[y : y + height, x : x + width], (right - left, bottom - top))
    return placed


def _tinted(bgr: np.ndarray, heat: np.ndarray, preprocess: Preprocess) -> np.ndarray:
    """Blend the heat map's colours into the photo, which stays as it is where there is no heat."""
    height, width = bgr.shape[:2]
    scale = _OVERLAY_SIDE / max(height, width)
    size_wh = [max(1, round(side * scale)) for side in (width, height)]
    photo = cv2.resize(bgr, size_wh, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    heat = _over_photo(heat, preprocess, (size_wh[0], size_wh[1]))
    colours = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_TURBO)
    return cv2.blendLinear(photo, colours, 1 - _MOST_TINT * heat, _MOST_TINT * heat)
