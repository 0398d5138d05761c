"""What the tasks that letterbox their photos, or cut them into tiles, have in common."""

from __future__ import annotations

import math

from edgeplant.runtime.preprocess import Preprocess
from edgeplant.store.model_settings import ModelSettings
from edgeplant.store.recipe import Recipe
from edgeplant.tasks.settings import refuse_keys

_STRIDE = 32  # every network takes sides that are multiples of this
_LONGEST_SIDE = 4096


def letterboxed(model: ModelSettings) -> Preprocess:
    """The preprocessing that keeps a photo's or a tile's shape, and pads the rest of the input."""
    return Preprocess(
        model.imgsz,
        "letterbox",
        reduced_jpeg=model.reduced_jpeg,
        tile_wh=model.tile,
        tile_overlap=model.tile_overlap,
        **model.light,
    )


def default_imgsz(model: ModelSettings, untiled_wh: tuple[int, int]) -> list[int]:
    """The input size that holds a tile at its full resolution, or `untiled_wh` for a model without tiles."""
    size_wh = untiled_wh if model.tile is None else model.tile
    return [min(_LONGEST_SIDE, round_up(side, _STRIDE)) for side in size_wh]


def round_up(side: int, stride: int) -> int:
    """The least multiple of the stride that is no shorter than the side."""
    return stride * math.ceil(side / stride)


def check_tiles(recipe: Recipe) -> None:
    """Refuse an overlap of tiles where there are none."""
    if recipe.model.tile is None:
        refuse_keys(recipe, ["model.tile_overlap"], "a model without model.tile")
