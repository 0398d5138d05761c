"""Typed views of the `provenance` objects in run.json and manifest.json. docs/formats.md lists their keys."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from edgeplant.runtime.json_record import JsonRecord


@dataclass(frozen=True, kw_only=True)
class AdaptationInfo(JsonRecord):
    """How a run was adapted to unlabelled target photos."""

    method: str | None
    target_photos: int
    after_epoch: int  # the number of epochs in the history that came before adaptation
    epochs: int  # of adaptation, that were kept
    stopped: str | None  # why it kept earlier weights, if it did
    classes_in_effect: Sequence[float] = ()  # how many classes the target's answers spread over, before and after
    unadapted_val: Mapping[str, float] = field(default_factory=dict)  # the source run's val metrics


@dataclass(frozen=True, kw_only=True)
class RunInfo(JsonRecord):
    """What a run was trained on, and with what. A bundle carries a copy without `skipped`, which names files."""

    NESTED: ClassVar[Mapping[str, type[JsonRecord]]] = {"adaptation": AdaptationInfo}

    dataset: str = ""  # the fingerprint of all the photos and labels that it read
    photos: Mapping[str, int] = field(default_factory=dict)  # split -> count
    own_split: bool | None = None  # whether edgeplant split the dataset
    skipped: Sequence[Mapping[str, Any]] | None = None  # each photo that was left out, with the reason
    hardware: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)  # library -> version
    adaptation: AdaptationInfo | None = None
    external_test: Mapping[str, Any] | None = None  # a stored Score, of the unexported weights


@dataclass(frozen=True, kw_only=True)
class ConfidenceFit(JsonRecord):
    """How a classifier's temperature and its threshold for abstaining were fitted, and how well they do."""

    fitted_on: str  # "val" or "external val"
    images: int
    max_error: float | None  # the error rate that was asked for
    met: bool | None  # whether a threshold keeps to `max_error`; None where none was asked for
    calibration_error_before: float
    calibration_error: float
    coverage: float | None  # the share of photos that it answers
    answered_error: float | None  # the share of those that it gets wrong
    answered_error_interval: Sequence[float] | None


@dataclass(frozen=True, kw_only=True)
class OnDeviceCheck(JsonRecord):
    """The brief timing and the check of answers that `export --device` made on the device."""

    latency_ms: Mapping[str, float]
    frame_wh: Sequence[int]
    answer_difference: float | None
    engine_only: bool  # the device timed the engine alone, and checked no answers
    device: Mapping[str, Any]  # its description without its name and address, since bundles travel


@dataclass(frozen=True, kw_only=True)
class PortableCheck(JsonRecord):
    """The file that `export --portable` added, and how well it agreed with the bundle on val photos."""

    file: str
    sha256: str  # here and not among the bundle's hashes, since a device neither needs it nor is sent it
    precision: str
    photos: int
    sizes: int  # at which each photo was tried
    agreement: float  # these two are as in the gate
    similarity: float


@dataclass(frozen=True, kw_only=True)
class ExportInfo(JsonRecord):
    """How a bundle was made. A composed bundle has `finder` and `classifier`, and no conversion of its own."""

    NESTED: ClassVar[Mapping[str, type[JsonRecord]]] = {
        "run": RunInfo,
        "confidence": ConfidenceFit,
        "on_device": OnDeviceCheck,
        "portable": PortableCheck,
    }

    edgeplant: str = ""  # the version that wrote it
    engine_version: str | None = None
    stand_in: str | None = None  # the engine that scored it in float, where the host cannot run it as the device does
    created: str | None = None
    calibration: Mapping[str, Any] | None = None  # the INT8 calibration settings; None in float
    conversion_seconds: float | None = None
    layers_by_precision: Mapping[str, int] = field(default_factory=dict)
    float_layers: list[str] = field(default_factory=list)  # those that mixed precision left unquantized
    onnx_difference_from_torch: float | None = None
    parameters: int = 0
    flops: int = 0  # of one input; in a composed bundle, the finder's
    flops_per_lesion: int = 0  # of a composed bundle's classifier
    recipe: Mapping[str, Any] = field(default_factory=dict)  # the part of the recipe that holds no private path
    reading: Mapping[str, Any] = field(default_factory=dict)  # the settings by which its run read the dataset
    checkpoint_sha256: str | None = None  # of the file that it was exported from, where that was no run
    run: RunInfo | None = None
    history: list[dict[str, Any]] = field(default_factory=list)  # the run's epochs
    finder: Mapping[str, Any] | None = None  # that part's task, scores and gate, beside its own provenance
    classifier: Mapping[str, Any] | None = None
    calibrated_on_target: int | None = None  # how many calibration inputs came from an adaptation's target photos
    confidence: ConfidenceFit | None = None
    on_device: OnDeviceCheck | None = None
    portable: PortableCheck | None = None

    @property
    def model_name(self) -> str:
        return self.recipe.get("model", {}).get("name", "")

    @property
    def split_settings(self) -> dict[str, Any]:
        """The recipe's `data.split` and `data.group_by`, from which the same split can be made again."""
        return self.recipe.get("data", {})

    @property
    def adaptation(self) -> AdaptationInfo | None:
        """How its run was adapted, or None if it was not."""
        return self.run.adaptation if self.run else None

    def _always_written(self) -> Collection[str]:
        if self.finder is not None:
            return ("stand_in", "parameters", "flops", "flops_per_lesion")
        if self.edgeplant:
            return ("stand_in", "parameters", "flops", "calibration", "float_layers")
        return ()  # not yet exported: it holds only what its run or checkpoint brought
