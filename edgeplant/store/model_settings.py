"""The `model`, `train` and `export` sections of a recipe."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PositiveFloat,
    field_validator,
    model_validator,
)

from edgeplant.runtime.engines.spec import Precision
from edgeplant.runtime.engines.table import DEFAULT_ENGINE, ENGINES
from edgeplant.runtime.units import format_size_wh, parse_size_wh
from edgeplant.store.section import AnyCase, FileOrName, FilePath, Section, normal_key

SizeWH = Annotated[tuple[int, int], BeforeValidator(parse_size_wh), PlainSerializer(format_size_wh)]
Method = Literal["minmax", "average", "percentile"]
BiasCorrection = Literal["none", "fast", "full"]
Rounding = Literal["nearest", "error"]
if TYPE_CHECKING:  # a type checker cannot read a Literal that is made from a table
    EngineName = str
else:
    EngineName = Literal[tuple(ENGINES)]
CpuKind = Literal["x86-avx2", "x86-vnni", "arm64", "wasm"]
Crop = tuple[int, int] | Literal["auto", "none"]


def _parse_crop(value: Any) -> Any:
    word = str(value).strip().lower()
    if word in ("auto", "none"):
        return word
    return parse_size_wh(value)


def _format_crop(crop: Crop) -> int | str:
    return crop if isinstance(crop, str) else format_size_wh(crop)


def _parse_grid(value: Any) -> Any:
    word = str(value).strip().lower()
    if word in ("off", "false", "none"):
        return 0
    if word.isdecimal():
        return int(word)
    return value


def _parse_channels(value: Any) -> Any:
    """Read a number for each channel, as in `0.485,0.456,0.406` or a list pasted from Python, or one for all three."""
    if isinstance(value, str):
        value = re.findall(r"[^\s,;()\[\]]+", value)
    elif isinstance(value, int | float):
        value = [value]
    if not isinstance(value, list | tuple) or len(value) not in (1, 3):
        raise ValueError("expected one number or three, with decimal points, as in 0.485,0.456,0.406")
    return value if len(value) == 3 else [*value] * 3


def _of_unit_pixels(channels: tuple[float, float, float]) -> tuple[float, float, float]:
    if max(channels) > 1:
        raise ValueError("it is for pixels from 0 to 1. If yours were from 0 to 255, divide both mean and std by 255")
    return channels


Resize = Annotated[Literal["stretch", "letterbox", "crop"], AnyCase]
CropShare = Annotated[float, Field(ge=0.25, le=1)]
Interpolation = Annotated[Literal["fast", "opencv", "bilinear", "bicubic"], AnyCase]
Color = Annotated[Literal["rgb", "bgr"], AnyCase]
Mean = Annotated[tuple[float, float, float], BeforeValidator(_parse_channels), AfterValidator(_of_unit_pixels)]
Std = Annotated[
    tuple[PositiveFloat, PositiveFloat, PositiveFloat],
    BeforeValidator(_parse_channels),
    AfterValidator(_of_unit_pixels),
]


def expand_engine_keywords(space: Any) -> Any:
    """Put engines' names in place of the keywords for `export.engine` in a search space that is not yet validated.

    As the variable, `default` stands for the engines that are searched by default. In a `when`, `bias-correcting`
    stands for those whose quantizer has full bias correction.
    """
    if not isinstance(space, dict):
        return space
    expanded = {}
    for key, variable in space.items():
        if _is_engine_keyword(key, variable, "default"):
            variable = [spec.name for spec in ENGINES.values() if spec.searched_by_default]
        elif isinstance(variable, dict) and isinstance(variable.get("when"), dict):
            when = {other: _expand_condition(other, wanted) for other, wanted in variable["when"].items()}
            variable = {**variable, "when": when}
        expanded[key] = variable
    return expanded


def _expand_condition(key: object, wanted: Any) -> Any:
    if not _is_engine_keyword(key, wanted, "bias-correcting"):
        return wanted
    names = [spec.name for spec in ENGINES.values() if spec.int8.bias_correction]
    # Stored studies hold a single name without a list, and resume only if their space is the same.
    return names[0] if len(names) == 1 else names


def _is_engine_keyword(key: object, value: Any, keyword: str) -> bool:
    return normal_key(key) == "export.engine" and isinstance(value, str) and value.strip().lower() == keyword


class ModelSettings(Section):
    """The network, and the preprocessing of its input."""

    name: str = "resnet18"  # this and the other defaults are a classifier's; a task may have its own
    pretrained: bool = True
    stages: int | None = Field(default=None, ge=1)  # keep only the first stages; None keeps the whole network
    width: float = Field(default=1.0, ge=0.05, le=4)  # times the named model's channels
    depth: float = Field(default=1.0, ge=0.05, le=4)  # times its repeated blocks
    prune: float = Field(default=0.0, ge=0, le=0.95)  # the share of each layer's channels that is removed
    imgsz: SizeWH = (224, 224)
    tile: SizeWH | None = None  # cut photos into tiles of this size, each of which becomes one input
    tile_overlap: float = Field(default=0.2, ge=0.05, le=0.5)
    grey_world: bool = False  # corrections of the light, which are part of the preprocessing
    retinex: bool = False
    clahe: Annotated[Literal[0, 4, 8], BeforeValidator(_parse_grid)] = 0  # tiles on each side; 0 is off
    reduced_jpeg: bool = True  # a JPEG that is far larger than the input is decoded at a smaller scale
    # How a classifier sees a photo. These follow from its file, if it starts from weights that another tool trained.
    resize: Resize | None = None  # None: the task's own way
    crop_pct: CropShare = 1.0  # the input's side as a share of the resized photo's
    interpolation: Interpolation = "fast"  # or OpenCV's plain bilinear, or one of Pillow's two
    color: Color = "rgb"
    mean: Mean | None = None  # in the order of `color`; None: that of the backbone's pretraining
    std: Std | None = None

    @model_validator(mode="after")
    def _pads_or_crops(self) -> ModelSettings:
        if self.resize == "letterbox" and self.crop_pct < 1:
            raise ValueError("letterbox keeps the whole photo, so crop_pct does not apply. Leave one out")
        return self

    @property
    def framing(self) -> dict[str, Any]:
        """How a photo is brought to the input's size and order of channels, as arguments of `Preprocess`."""
        return {
            "resize": self.resize or "stretch",
            "crop_pct": self.crop_pct,
            "antialias": self.interpolation != "opencv",
            "pillow_filter": self.interpolation if self.interpolation in ("bilinear", "bicubic") else None,
            "color": self.color,
        }

    @property
    def light(self) -> dict[str, Any]:
        """The corrections of the light, as arguments of `Preprocess`."""
        return {"grey_world": self.grey_world, "retinex": self.retinex, "clahe": self.clahe}


class TrainSettings(Section):
    """How the network is trained."""

    mode: Annotated[Literal["finetune", "linear-probe", "logistic", "unchanged"], AnyCase] = "finetune"
    freeze: int = Field(default=0, ge=0)  # the backbone's first stages stay as they are
    init: FilePath | None = None  # a run or a checkpoint to continue from; the mode unchanged takes it as it is
    teacher: FilePath | None = None  # a run to distil, or a study, for its most accurate
    distill: float | None = Field(default=None, ge=0, le=1)  # the teacher's share of the loss; None: 0.7 with one
    pool: FilePath | None = None  # a folder of unlabelled photos, on which the teacher teaches too
    pool_limit: int | None = Field(default=None, ge=1)  # use this many of them at most
    temperature: float = Field(default=4.0, gt=0, le=100)  # by which both sides' answers are softened
    # A detector's class head also learns what this model makes of the labelled boxes' crops.
    crop_teacher: Annotated[Literal["dinov2-small", "dinov2-base"] | None, AnyCase] = None
    qat: Annotated[bool | Literal["by-channel"], AnyCase] = False  # train under INT8's rounding
    epochs: int = Field(default=30, ge=1, le=100_000)
    passes: int = Field(default=1, ge=1, le=1000)  # over a detector's train photos in an epoch, so between val scores
    batch_size: int = Field(default=32, ge=2)
    optimizer: Annotated[Literal["adamw", "sgd"], AnyCase] = "adamw"
    lr: float | None = Field(default=None, gt=0)  # None: the optimizer's own default
    weight_decay: float | None = Field(default=None, ge=0)
    patience: int = Field(default=10, ge=0)  # epochs without a better val loss before stopping; 0 never stops
    imbalance: Annotated[Literal["weights", "oversample", "none"], AnyCase] = "weights"
    augment: bool = True
    augment_preset: Annotated[Literal["default", "field"], AnyCase] = "default"
    augment_strength: float = Field(default=1.0, ge=0, le=5)  # times the default steps' changes of light and shape
    hsv_jitter: float = Field(default=0.0, ge=0, le=1)  # 1 shifts hue by up to 18 degrees, saturation and value by 25%
    mosaic: float = Field(default=0.0, ge=0, le=1)  # the share of a detector's inputs that are made of four photos
    augmentations: list[dict[str, dict[str, Any]]] | None = None  # albumentations; None: the task's default
    gpu: Annotated[int, Field(ge=0)] | Literal["auto", "none"] = "auto"
    amp: bool = True
    cache_mb: int = Field(default=4096, ge=0)
    # A segmenter trains on crops of its input, of this size. auto: the network's own choice.
    crop: Annotated[Crop, BeforeValidator(_parse_crop), PlainSerializer(_format_crop)] = "auto"
    limit: int | None = Field(default=None, ge=2)  # train on this many photos at most

    @property
    def has_epochs(self) -> bool:
        return self.mode not in ("logistic", "unchanged")

    @property
    def caches_frozen_stages(self) -> bool:
        """Whether a classifier may train on its frozen stages' stored outputs, for which photos are only flipped."""
        own_augmentation = self.augmentations is not None or self.augment_preset != "default" or self.hsv_jitter > 0
        return self.freeze > 0 and not own_augmentation and not self.qat

    @field_validator("augmentations", mode="before")
    @classmethod
    def _bare_names(cls, steps: Any) -> Any:
        """`- HorizontalFlip` and `- HorizontalFlip:` stand for `- HorizontalFlip: {}`."""
        if not isinstance(steps, list):
            return steps
        full_steps = []
        for step in steps:
            if isinstance(step, str):
                step = {step: {}}
            elif isinstance(step, dict):
                step = {name: arguments or {} for name, arguments in step.items()}
            full_steps.append(step)
        return full_steps


class CalibrationSettings(Section):
    """A preset, and any of its values to change."""

    preset: Annotated[str | None, FileOrName] = None  # None picks by engine and CPU kind
    method: Annotated[Method | None, AnyCase] = None
    samples: int | None = Field(default=None, ge=1, le=100_000)
    per_channel: bool | None = None
    symmetric: bool | None = None
    bias_correction: Annotated[BiasCorrection | None, AnyCase] = None
    reduce_range: bool | None = None
    equalise: bool | None = None
    rounding: Annotated[Rounding | None, AnyCase] = None


class ExportSettings(Section):
    """The engine and precision of a bundle, and the gate that it must pass."""

    engine: Annotated[EngineName, AnyCase] = DEFAULT_ENGINE
    precision: Annotated[Precision, AnyCase] = "int8"
    classifier_engine: Annotated[EngineName | None, AnyCase] = None  # of a lesion vote; None: as the finder's
    classifier_precision: Annotated[Precision | None, AnyCase] = None
    cpu_kind: Annotated[CpuKind | None, AnyCase] = None  # whose calibration preset applies; None: this machine's
    max_drop: float = Field(default=1.0, ge=0)  # points of val score that quantization may cost
    mixed: bool = False  # if INT8 fails that gate, return the fewest layers to float
    conf: float | None = Field(default=None, gt=0, lt=1)  # the least confidence of a box; None: chosen on val
    # Of two boxes that overlap by more than `iou`, the less confident goes: within a class, or across all. With
    # neither, a training chooses both on val.
    iou: float | None = Field(default=None, gt=0, le=1)
    nms_across_classes: bool | None = None
    calibration: CalibrationSettings = CalibrationSettings()
