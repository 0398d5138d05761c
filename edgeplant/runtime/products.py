"""The kinds of answer that a model can give. Decoders, results, scores and tasks each say which are theirs."""

from __future__ import annotations

from enum import Enum


class Product(Enum):
    """One kind of answer about a photo."""

    ONE_LABEL = "one label"  # exactly one class for the whole photo
    SEVERAL_LABELS = "several labels"  # any number of classes for the whole photo
    BOXES = "boxes"
    INSTANCE_MASKS = "instance masks"  # an outline for each box
    CLASS_MAP = "class map"  # a class for each pixel, and from those a severity
    VOTES = "votes"  # at most one class for the leaf, elected by its lesions


Products = frozenset[Product]
LABELS: Products = frozenset({Product.ONE_LABEL, Product.SEVERAL_LABELS})  # these say nothing of where things are
