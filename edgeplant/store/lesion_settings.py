"""The `severity`, `classifier` and `vote` sections of a recipe."""

from __future__ import annotations

from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field, field_validator

from edgeplant.runtime.segments import GRADES
from edgeplant.runtime.vote import Vote
from edgeplant.store.model_settings import SizeWH
from edgeplant.store.section import AnyCase, OneOrMore, Section, Share


class SeveritySettings(Section):
    """Which of a segmenter's classes are the leaf and its lesions, and where each grade of severity starts."""

    leaf: Annotated[list[str] | None, OneOrMore] = None  # None: the class named leaf, if there is one
    lesions: Annotated[list[str] | None, OneOrMore] = None  # None: all but background and leaf
    grades: Annotated[tuple[Share, ...], OneOrMore] = Field(default=GRADES, min_length=1, max_length=100)

    @field_validator("grades")
    @classmethod
    def _check_rising(cls, grades: tuple[float, ...]) -> tuple[float, ...]:
        if any(low >= high for low, high in pairwise((0, *grades))):
            raise ValueError("give the severity at which each grade after grade 0 starts, above 0 and rising")
        return grades


class ClassifierSettings(Section):
    """The second model of a lesion vote. `model` and `train` are the finder's, and None here means the same."""

    name: str = "resnet18"
    stages: int | None = Field(default=None, ge=1)  # None keeps the whole network
    imgsz: SizeWH = (64, 64)
    pretrained: bool | None = None
    epochs: int | None = Field(default=None, ge=1, le=100_000)
    lr: float | None = Field(default=None, gt=0)  # None: the optimizer's own default
    healthy_crops: int = Field(default=1, ge=0, le=100)  # cut from each photo, to learn the class healthy


class VoteSettings(Section):
    """How a photo's lesions are cut out and counted. The fields are those of `Vote`."""

    weight: Annotated[Literal["count", "area", "evidence"], AnyCase] = "count"
    margin: float = Field(default=Vote.margin, ge=0, le=10)
    min_size: Share = Vote.min_size

    def rule(self) -> Vote:
        """Return the vote that a bundle stores and runs."""
        return Vote(**self.model_dump())
