"""manifest.json: what a bundle holds and how to run it."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import read_document, sha256_of, write_document
from edgeplant.runtime.gate import Gate
from edgeplant.runtime.model_entry import ModelEntry
from edgeplant.runtime.provenance import ExportInfo
from edgeplant.runtime.vote import Vote

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
TRAINED_ON = "trained_on.json"  # `digests` of the train photos, by which `eval` knows them again


@dataclass(frozen=True)
class Manifest:
    task: str
    classes: tuple[str, ...]
    models: tuple[ModelEntry, ...]
    photo_size_wh: tuple[int, int]  # of a typical training photo: the frame that `profile` times by default
    hashes: dict[str, str]  # file -> SHA-256
    scores: dict[str, Any] = field(default_factory=dict)  # split -> score
    gate: dict[str, Any] | None = None  # the comparison with FP32, with `passed`; None until it is scored
    provenance: dict[str, Any] = field(default_factory=dict)
    vote: Vote | None = None  # how its two models, a finder and a classifier, make one answer

    def __post_init__(self) -> None:
        if len(self.models) != (needed := 2 if self.vote else 1):
            raise ValueError(f"it lists {len(self.models)} models, and needs {needed}")

    @property
    def engine(self) -> str:
        """Its models' engine, or such as `openvino+onnxruntime` where they differ."""
        return "+".join(dict.fromkeys(model.engine for model in self.models))

    @property
    def precision(self) -> str:
        return "+".join(dict.fromkeys(model.precision for model in self.models))

    @property
    def gate_passed(self) -> bool | None:
        """Whether it passed its gate, or None if it has not been scored. A composed bundle passes if both parts did."""
        return self.gate["passed"] if self.gate else None

    @property
    def gate_result(self) -> Gate | None:
        """Its comparison with FP32. None if it has not been scored, as a bundle from `compose` has not."""
        if not self.gate or "metric" not in self.gate:
            return None
        return Gate.from_dict(self.gate)

    @property
    def export_info(self) -> ExportInfo:
        """Its `provenance` as a typed value."""
        return ExportInfo.from_dict(self.provenance)

    def reduction(self, photo_wh: tuple[int, int]) -> int:
        """By how much a JPEG of this size shrinks as it is decoded. A vote cuts its lesions from a whole decode."""
        return 1 if self.vote else self.models[0].preprocess.reduction(photo_wh)

    def save(self, folder: Path) -> None:
        models = [model.to_dict() for model in self.models]
        write_document(folder / MANIFEST, FORMAT_VERSION, {**asdict(self), "models": models})

    def size_bytes(self, folder: Path) -> int:
        """The size of the model files that a device loads."""
        return sum((folder / name).stat().st_size for model in self.models for name in model.files)


def read_manifest(folder: Path) -> Manifest:
    """Read a bundle's manifest, and check that every file that it names is inside the folder and unchanged."""
    if not (folder / MANIFEST).is_file():
        raise EdgeplantError(f"{folder} is not a bundle: it has no {MANIFEST}.{_what_instead(folder)}")
    document = read_document(folder / MANIFEST, FORMAT_VERSION)
    try:
        width, height = document["photo_size_wh"]
        manifest = Manifest(
            document["task"],
            tuple(document["classes"]),
            tuple(map(ModelEntry.from_dict, document["models"])),
            (int(width), int(height)),
            **{key: document[key] for key in ("hashes", "scores", "gate", "provenance")},
            vote=Vote(**document["vote"]) if document.get("vote") else None,
        )
        names = {*manifest.hashes, *(name for model in manifest.models for name in (model.files[0], model.references))}
        for name in sorted(names.union(*(model.files for model in manifest.models))):
            _check_file(folder, name, manifest.hashes.get(name))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise EdgeplantError(f"{folder / MANIFEST} cannot be used: {problem}. Export the bundle again.") from error
    return manifest


def _check_file(folder: Path, name: str, expected: str | None) -> None:
    path = folder / name
    if Path(name).is_absolute() or ".." in Path(name).parts or not path.resolve().is_relative_to(folder.resolve()):
        raise EdgeplantError(f"{folder / MANIFEST} names {name}, which is outside the bundle. Export it again.")
    if not path.is_file() or sha256_of(path) != expected:
        problem = "does not match its hash in the manifest" if path.is_file() else "is missing"
        raise EdgeplantError(f"{path} {problem}. Copy the whole bundle again, or export it again.")


def _what_instead(folder: Path) -> str:
    if not folder.exists():
        return " There is no such folder."
    if folder.is_file():
        return (
            f" Give its folder, {folder.parent}."
            if (folder.parent / MANIFEST).is_file()
            else " A bundle is a folder, and is named first."
        )
    if (folder / "best" / MANIFEST).is_file():
        return f" This study's winner is {folder / 'best'}."
    return " It is a run: make a bundle of it with `edgeplant export`." if (folder / "run.json").is_file() else ""
