"""Random class maps, and the classes that they have."""

import numpy as np

from edgeplant.runtime.segments import Severity

CLASSES = ("background", "leaf", "rust", "miner")
RULE = Severity(lesions=(2, 3), leaf=(1,))


def blocks(rng, size_wh, classes=4, side=5):
    """A (height, width) map of squares, each of a random class."""
    coarse = rng.integers(classes, size=(size_wh[1] // side + 1, size_wh[0] // side + 1))
    return coarse.repeat(side, 0).repeat(side, 1)[: size_wh[1], : size_wh[0]].astype(np.uint8)
