"""What a search says before it spends its budget."""

from contextlib import ExitStack

import cv2
import numpy as np
import pytest

from edgeplant.pipeline.data import read_for_training
from edgeplant.store.recipe import resolve_recipe
from edgeplant.tuning.notes import Notes
from edgeplant.tuning.planning import plan_devices


@pytest.mark.parametrize(("max_error", "is_warned"), [(0.001, True), (0.5, False)])
def test_a_val_too_small_for_the_error_rate_is_named(max_error, is_warned, leaves):
    overrides = {"confidence.max_error": max_error, "model.pretrained": False}
    recipe = resolve_recipe(leaves, overrides)
    notes = Notes()
    with ExitStack() as stack:
        plan_devices(recipe, *read_for_training(recipe), overrides, notes, stack)
    assert any("that takes at least 999" in line for line in notes.lines) == is_warned


@pytest.mark.parametrize(("first_class", "is_told"), [("mildew", True), ("leaf", False)])
def test_masks_without_a_leaf_are_said_to_give_a_share_of_the_photo(first_class, is_told, tmp_path, caplog):
    rng = np.random.default_rng(0)
    for split in ("train", "val", "test"):
        for kind in ("images", "masks"):
            (tmp_path / kind / split).mkdir(parents=True)
        for number in range(3):
            cv2.imwrite(f"{tmp_path}/images/{split}/{number}.png", rng.integers(256, size=(24, 24, 3), dtype=np.uint8))
            cv2.imwrite(f"{tmp_path}/masks/{split}/{number}.png", np.tile(np.uint8([0, 1, 2]).repeat(8), (24, 1)))
    with caplog.at_level("INFO", "edgeplant"):
        read_for_training(resolve_recipe(tmp_path, {"data.classes": ["background", first_class, "rust"]}))
    assert ("a share of the whole photo" in caplog.text) == is_told
