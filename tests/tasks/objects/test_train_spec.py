"""The labels that a detector sees in training."""

import numpy as np
import pytest

from edgeplant.data.load import load_dataset
from edgeplant.data.pixels import PixelCache
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.store.model_settings import ModelSettings, TrainSettings
from edgeplant.store.recipe import resolve_recipe
from edgeplant.tasks import get_task
from edgeplant.tasks.objects.train_spec import DEFAULT_AUGMENTATIONS
from tests.support.spots import COLORS


@pytest.mark.parametrize("task", ["detect", "instances"])
@pytest.mark.parametrize(("tile_wh", "mosaic"), [(None, 0), ((64, 64), 0), (None, 1)])
def test_augmented_labels_lie_on_their_spots(task, tile_wh, mosaic, spots):
    kind = get_task(task)
    preprocess = Preprocess((96, 64), "letterbox", tile_wh=tile_wh)
    dataset = kind.view(load_dataset(resolve_recipe(spots).data))
    cache = PixelCache(0)
    cache.preload(dataset.split("train"), [preprocess])
    settings = TrainSettings(
        augmentations=[step for step in DEFAULT_AUGMENTATIONS if "RandomBrightnessContrast" not in step], mosaic=mosaic
    )
    model = ModelSettings(name=kind.default_model)
    spec = kind.make_train_spec(dataset, lambda sample: cache.get(sample, preprocess), preprocess, settings, model)
    inputs, targets = spec.batch(spec.draw(np.random.default_rng(0))[:40], 0)
    colors = np.array(list(COLORS.values()))[:, ::-1]
    inside = []
    painted = 0
    for index, (pixels, objects) in enumerate(zip(inputs.numpy().astype(int), targets[0].numpy(), strict=True)):
        on_spot = [np.abs(pixels - color).max(axis=2) < 65 for color in colors]
        painted += np.sum(on_spot)
        for number, (class_id, *xyxy) in enumerate(objects[objects[:, 0] >= 0].round().astype(int), 1):
            box = on_spot[class_id][xyxy[1] : xyxy[3], xyxy[0] : xyxy[2]]
            inside.append((box.sum(), box.size))
            if task == "instances":
                assert on_spot[class_id][targets[1][index].numpy() == number].mean() > 0.5
    spot_pixels, box_pixels = np.sum(inside, axis=0)
    assert spot_pixels / painted > 0.95
    assert spot_pixels / box_pixels > 0.62  # a disc fills 0.785 of its box, and its blurred rim does not count
