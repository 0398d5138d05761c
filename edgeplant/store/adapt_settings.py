"""The `adapt`, `external` and `confidence` sections of a recipe."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from edgeplant.runtime.errors import suggest
from edgeplant.store.section import AnyCase, DataName, FileOrName, FilePath, Section, Share

METHODS, UNADAPTED = ("bn", "colour", "entropy", "pseudo", "dann", "dino"), "none"
_OTHER_NAMES = {
    "batch-norm": "bn",
    "batchnorm": "bn",
    "adabn": "bn",
    "color": "colour",
    "dinov2": "dino",
    "pseudo-label": "pseudo",
    "pseudo-labels": "pseudo",
}


def parse_method(given: Any) -> str | None:
    """Methods joined by `+`, in the order of METHODS, or `none`."""
    if given is None:
        return None
    text = "+".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
    names = {_OTHER_NAMES.get(word, word) for word in re.findall(r"[^+,\s]+", text.lower().replace("_", "-"))}
    if names == {UNADAPTED}:
        return UNADAPTED
    if unknown := names - set(METHODS) if names else {""}:
        raise ValueError(f"there is no method {min(unknown)!r}. {suggest(min(unknown), METHODS)} Join several with +")
    return "+".join(name for name in METHODS if name in names)


class AdaptSettings(Section):
    target: FilePath | None = None  # unlabelled photos, or a field log
    method: Annotated[str | None, BeforeValidator(parse_method)] = None  # None, here and below: the task's default
    threshold: Share | None = Field(default=None, lt=1)  # the confidence from which a pseudo-label counts
    epochs: int | None = Field(default=None, ge=1, le=10_000)
    lr: float | None = Field(default=None, gt=0)
    augment_preset: Annotated[Literal["default", "field"] | None, AnyCase] = None
    balanced: bool = True  # take the target to show every class, about equally often

    @property
    def methods(self) -> set[str]:
        return set((self.method or UNADAPTED).split("+")) - {UNADAPTED}

    @property
    def trains(self) -> bool:
        return bool(self.methods - {"bn"})


class ExternalSettings(Section):
    """Labelled photos from elsewhere, each a dataset or a recipe. They are never trained on."""

    test: Annotated[str | None, DataName] = None  # only ever reported
    val: Annotated[str | None, DataName] = None  # fits the confidence, and decides a sweep
    label_map: Annotated[str | dict[str, str | None] | None, FileOrName] = None


class ConfidenceSettings(Section):
    """For classifiers with one label to a photo."""

    temperature: bool = True  # fit one on val
    max_error: Share | None = Field(default=None, gt=0, lt=1)  # among the answers that are not `unsure`
