"""The one preprocessing: training, calibration, scoring, profiling and prediction all resize, tile and correct here."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from edgeplant.runtime import illumination
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.photos import read_photo

PADDING = 114  # the grey around a letterboxed photo, as in Ultralytics
MAX_TILES = 4096  # for one photo
# A JPEG is decoded smaller only as far as leaves this shorter side, and this many times what the input shows.
_MIN_DECODED_SIDE = 720
_OVERSAMPLING = 1.5
# An input that is fitted to a camera has sides that are multiples of the detectors' stride, and no shorter than this.
_STRIDE = 32
_MIN_FITTED_SIDE = 64


@dataclass(frozen=True)
class Window:
    """The part of a photo that one input shows, and where in the input it lies."""

    xyxy: tuple[int, int, int, int]  # in the photo
    corner_xy: tuple[int, int]  # in the input
    size_wh: tuple[int, int]  # in the input

    @functools.cached_property
    def scale(self) -> np.ndarray:
        """The input's pixels for each of the photo's, as (4,): x, y, x, y."""
        left, top, right, bottom = self.xyxy
        return np.tile(np.divide(self.size_wh, (right - left, bottom - top)), 2)

    def to_input(self, xyxy: np.ndarray) -> np.ndarray:
        """Map boxes, (n, 4), from the photo's pixels to the input's."""
        return (xyxy - _as_xyxy(self.xyxy[:2])) * self.scale + _as_xyxy(self.corner_xy)

    def to_photo(self, xyxy: np.ndarray) -> np.ndarray:
        """Map boxes, (n, 4), from the input's pixels to the photo's. They may reach outside the window."""
        return (xyxy - _as_xyxy(self.corner_xy)) / self.scale + _as_xyxy(self.xyxy[:2])

    def clip(self, xyxy: np.ndarray) -> np.ndarray:
        """Clip boxes, (n, 4) in the photo's pixels, to the window."""
        return np.minimum(np.maximum(xyxy, _as_xyxy(self.xyxy[:2])), _as_xyxy(self.xyxy[2:]))


def _as_xyxy(xy: tuple[int, int]) -> tuple[int, int, int, int]:
    """Repeat a point as x, y, x, y, so that it applies to both corners of a box."""
    x, y = xy
    return x, y, x, y


@dataclass(frozen=True)
class Layout:
    """How one photo lies in a model's inputs: a window for each."""

    input_wh: tuple[int, int]
    photo_wh: tuple[int, int]
    windows: tuple[Window, ...]


@dataclass(frozen=True)
class Preprocess:
    """How a frame becomes a model's inputs. Normalisation is part of the model's graph, not of this."""

    size_wh: tuple[int, int]
    resize: str = "stretch"  # `letterbox` keeps the shape and pads; `crop` keeps the shape and cuts the middle out
    color: str = "rgb"  # or `bgr`: the order in which the model takes the channels
    antialias: bool = True
    tile_wh: tuple[int, int] | None = None  # in the photo's pixels
    tile_overlap: float = 0.2  # the least share of a tile's side that its neighbour also shows
    grey_world: bool = False  # these three correct the light of each resized window, in this order
    retinex: bool = False
    clahe: int = 0  # tiles on each side; 0 is off
    reduced_jpeg: bool = False  # a large JPEG file is decoded at 1/2, 1/4 or 1/8 scale
    # These two repeat what timm and torchvision do, for a model that was trained with them.
    crop_pct: float = 1.0  # the input's side as a share of the resized photo's
    pillow_filter: str | None = None  # `bilinear` or `bicubic`: Pillow resizes, which is slower than OpenCV

    def __post_init__(self) -> None:
        if self.resize not in ("stretch", "letterbox", "crop") or self.color not in ("rgb", "bgr"):
            raise ValueError(f"this release has no {self.resize!r} resize with {self.color!r} colour")
        if self.pillow_filter not in (None, "bilinear", "bicubic"):
            raise ValueError(f"this release has no {self.pillow_filter!r} filter")
        if not 0 < self.crop_pct <= 1 or (self.crops and (self.tile_wh or self.resize == "letterbox")):
            raise ValueError(f"a crop of {self.crop_pct} must be from 0 to 1, without tiles or padding")
        if self.tile_wh and not (min(self.tile_wh) > 0 and 0 < self.tile_overlap < 1):
            raise ValueError(f"tiles of {self.tile_wh} cannot overlap by {self.tile_overlap}")
        if self.clahe not in (0, 4, 8):
            raise ValueError(f"this release has no CLAHE with a grid of {self.clahe!r}")

    @property
    def crops(self) -> bool:
        """Whether the input may leave out the photo's edges."""
        return self.resize == "crop" or self.crop_pct < 1

    def __call__(self, bgr: np.ndarray, photo_wh: tuple[int, int] | None = None) -> np.ndarray:
        """Turn (height, width, 3) uint8 BGR of any size into (windows, height, width, 3) uint8 RGB of `size_wh`.

        `photo_wh` is the photo's own size, where `decode` has made `bgr` smaller than that.
        """
        if self.crops:
            resized_wh, (x, y) = _centre_crop(self, (bgr.shape[1], bgr.shape[0]))
            width, height = self.size_wh
            return self._resized(bgr, resized_wh)[None, y : y + height, x : x + width].copy()
        if self.resize == "stretch" and not self.tile_wh:
            return self._resized(bgr, self.size_wh)[None]
        if photo_wh is None:
            photo_wh = (bgr.shape[1], bgr.shape[0])
        windows = self.layout(photo_wh).windows
        inputs = np.full((len(windows), self.size_wh[1], self.size_wh[0], 3), PADDING, np.uint8)
        for pixels, window in zip(inputs, windows, strict=True):
            left, top, right, bottom = window.xyxy
            x, y = window.corner_xy
            width, height = window.size_wh
            pixels[y : y + height, x : x + width] = self._resized(bgr[top:bottom, left:right], window.size_wh)
        return inputs

    def decode(self, path: Path | bytes, photo_wh: tuple[int, int]) -> np.ndarray:
        """Read a photo's file, or its contents, as upright BGR, at the scale that this model sees it in."""
        return read_photo(path, min(photo_wh) // self.reduction(photo_wh))

    def reduction(self, photo_wh: tuple[int, int]) -> int:
        """Return by how much a JPEG of this size shrinks as it is decoded. Tiles are cut from a whole decode."""
        if not self.reduced_jpeg or self.tile_wh or min(photo_wh) < 2 * _MIN_DECODED_SIDE:
            return 1
        width, height = _centre_crop(self, photo_wh)[0] if self.crops else self.layout(photo_wh).windows[0].size_wh
        max_reduction = min(
            min(photo_wh) / _MIN_DECODED_SIDE, photo_wh[0] / width / _OVERSAMPLING, photo_wh[1] / height / _OVERSAMPLING
        )
        return next((factor for factor in (8, 4, 2) if factor <= max_reduction), 1)

    def fitted_to(self, frame_wh: tuple[int, int]) -> tuple[int, int]:
        """Return the input size without the padding that such frames would leave. They keep their scale."""
        if self.resize != "letterbox" or self.tile_wh:
            return self.size_wh
        shown = self.layout(frame_wh).windows[0].size_wh
        width, height = (
            min(own, max(_MIN_FITTED_SIDE, _STRIDE * math.ceil(side / _STRIDE)))
            for own, side in zip(self.size_wh, shown, strict=True)
        )
        return width, height

    def layout(self, photo_wh: tuple[int, int]) -> Layout:
        """Return where a photo of this size lies in the model's inputs. The result is cached."""
        return _layout(self, photo_wh)

    def _resized(self, bgr: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
        if self.pillow_filter:
            bgr = _resized_by_pillow(bgr, size_wh, self.pillow_filter)
        else:
            bgr = _resized_by_opencv(bgr, size_wh, self.antialias)
        rgb = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
        if self.grey_world:
            rgb = illumination.grey_world(rgb)
        if self.retinex:
            rgb = illumination.retinex(rgb)
        if self.clahe:
            rgb = illumination.clahe(rgb, self.clahe)
        return cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR) if self.color == "bgr" else rgb


def _resized_by_opencv(pixels: np.ndarray, size_wh: tuple[int, int], antialias: bool) -> np.ndarray:
    width, height = size_wh
    # Bilinear alone skips pixels when it shrinks a side more than twofold, and an area filter is slow. Halving is
    # fast and exact. Past fourfold, sampling at twice the size reads 16 pixels for each one made, at a fixed cost.
    across, down = (pixels.shape[1] / width, pixels.shape[0] / height) if antialias else (1, 1)
    if across > 4 or down > 4:
        pixels = cv2.resize(pixels, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR)
    elif across > 2 or down > 2:
        fx = 0.5 if across > 2 else 1.0
        fy = 0.5 if down > 2 else 1.0
        pixels = cv2.resize(pixels, None, fx=fx, fy=fy, interpolation=cv2.INTER_LINEAR)
    return cv2.resize(pixels, size_wh, interpolation=cv2.INTER_LINEAR)


def _resized_by_pillow(pixels: np.ndarray, size_wh: tuple[int, int], name: str) -> np.ndarray:
    from PIL import Image

    return np.asarray(Image.fromarray(pixels).resize(size_wh, Image.Resampling[name.upper()]))


def _centre_crop(preprocess: Preprocess, photo_wh: tuple[int, int]) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the size that a photo is resized to, and the input's corner in that. Both are rounded as torchvision's."""
    width, height = (math.floor(side / preprocess.crop_pct) for side in preprocess.size_wh)
    if preprocess.resize == "crop":
        photo_width, photo_height = photo_wh
        if photo_width * height > photo_height * width:
            width = height * photo_width // photo_height
        else:
            height = width * photo_height // photo_width
    corner_xy = round((width - preprocess.size_wh[0]) / 2), round((height - preprocess.size_wh[1]) / 2)
    return (width, height), corner_xy


def _cropped_window(preprocess: Preprocess, photo_wh: tuple[int, int]) -> Window:
    resized_wh, corner_xy = _centre_crop(preprocess, photo_wh)
    scale = np.divide(photo_wh, resized_wh)
    left, top = map(math.floor, corner_xy * scale)
    right, bottom = map(min, map(math.ceil, np.add(corner_xy, preprocess.size_wh) * scale), photo_wh)
    return Window((left, top, right, bottom), (0, 0), preprocess.size_wh)


@functools.lru_cache(maxsize=256)
def _layout(preprocess: Preprocess, photo_wh: tuple[int, int]) -> Layout:
    input_wh = preprocess.size_wh
    if preprocess.crops:
        return Layout(input_wh, photo_wh, (_cropped_window(preprocess, photo_wh),))
    tile_wh = preprocess.tile_wh if preprocess.tile_wh else photo_wh
    width, height = map(min, tile_wh, photo_wh)
    lefts = _tile_starts(photo_wh[0], width, preprocess.tile_overlap)
    tops = _tile_starts(photo_wh[1], height, preprocess.tile_overlap)
    if len(lefts) * len(tops) > MAX_TILES:
        raise EdgeplantError(
            f"A photo of {photo_wh[0]}x{photo_wh[1]} would be cut into {len(lefts) * len(tops):,} tiles, and the limit "
            f"is {MAX_TILES:,}. Choose a larger --tile."
        )
    size_wh = input_wh
    if preprocess.resize == "letterbox":
        # By the tile, so that lesions keep their size in a photo that is smaller than one.
        scale = min(input_wh[0] / tile_wh[0], input_wh[1] / tile_wh[1])
        size_wh = max(1, round(width * scale)), max(1, round(height * scale))
    corner_xy = (input_wh[0] - size_wh[0]) // 2, (input_wh[1] - size_wh[1]) // 2
    windows = (Window((x, y, x + width, y + height), corner_xy, size_wh) for y in tops for x in lefts)
    return Layout(input_wh, photo_wh, tuple(windows))


def _tile_starts(side: int, tile: int, overlap: float) -> list[int]:
    """Return where the tiles start along one side, evenly spaced from one edge to the other."""
    steps = math.ceil((side - tile) / max(1, math.floor(tile * (1 - overlap))))
    return [step * (side - tile) // max(1, steps) for step in range(steps + 1)]
