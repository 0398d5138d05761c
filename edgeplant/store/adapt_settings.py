"""The `adapt` section of a recipe."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from edgeplant.runtime.errors import suggest
from edgeplant.store.section import AnyCase, FilePath, Section, Share

METHODS = ("bn", "colour", "entropy", "pseudo", "dann", "dino")
UNADAPTED = "none"
_SYNONYMS = {
    "batch-norm": "bn",
    "batchnorm": "bn",
    "adabn": "bn",
    "color": "colour",
    "dinov2": "dino",
    "pseudo-label": "pseudo",
    "pseudo-labels": "pseudo",
}


def parse_method(given: Any) -> str | None:
    """Spell a choice of methods one way: joined by `+` in the order of METHODS, or `none`."""
    if given is None:
        return None
    text = "+".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
    words = re.findall(r"[^+,\s]+", text.lower().replace("_", "-"))
    names = {_SYNONYMS.get(word, word) for word in words}
    if names == {UNADAPTED}:
        return UNADAPTED
    unknown = names - set(METHODS)
    if unknown or not names:
        name = min(unknown, default="")
        raise ValueError(f"there is no method {name!r}. {suggest(name, METHODS)} Join several with +")
    return "+".join(name for name in METHODS if name in names)


class AdaptSettings(Section):
    """How a trained network is adapted to unlabelled photos of the place where it will work."""

    target: FilePath | None = None  # unlabelled photos, or a field log
    method: Annotated[str | None, BeforeValidator(parse_method)] = None  # None, here and below: the task's default
    threshold: Share | None = Field(default=None, lt=1)  # the confidence from which a pseudo-label counts
    epochs: int | None = Field(default=None, ge=1, le=10_000)
    lr: float | None = Field(default=None, gt=0)
    augment_preset: Annotated[Literal["default", "field"] | None, AnyCase] = None
    balanced: bool = True  # take the target to show every class, about equally often

    @property
    def methods(self) -> set[str]:
        """The names that `method` joins."""
        if self.method is None or self.method == UNADAPTED:
            return set()
        return set(self.method.split("+"))

    @property
    def trains(self) -> bool:
        """Whether any method takes gradient steps. `bn` only measures batch statistics."""
        return bool(self.methods - {"bn"})
