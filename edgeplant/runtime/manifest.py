"""manifest.json says what a bundle holds and how to run it."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import read_document, sha256_of, write_document
from edgeplant.runtime.gate import Gate
from edgeplant.runtime.migrations import upgrade_manifest
from edgeplant.runtime.model_entry import ModelEntry
from edgeplant.runtime.model_files import export_advice, is_model_file
from edgeplant.runtime.products import Product, Products
from edgeplant.runtime.provenance import ExportInfo
from edgeplant.runtime.vote import Vote

FORMAT_VERSION = 1  # of a bundle's files, unless a model needs a later manifest
NEWEST_MANIFEST_VERSION = 4  # see ModelEntry.format_version
MANIFEST = "manifest.json"
TRAINED_ON = "trained_on.json"


@dataclass(frozen=True)
class Manifest:
    """A bundle's manifest. `gate` and `provenance` are the stored objects; properties give their typed views."""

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
        needed = 2 if self.vote else 1
        if len(self.models) != needed:
            raise ValueError(f"it lists {len(self.models)} models, and needs {needed}")

    def __repr__(self) -> str:
        gate = ", gate failed" if self.gate_passed is False else ""
        return f"<Manifest: {self.task}, {len(self.classes)} classes, {self.engine} {self.precision}{gate}>"

    def __fspath__(self) -> str:
        """As a path, a manifest is the bundle that it was read from."""
        if "_folder" not in vars(self):
            raise EdgeplantError("This manifest was not read from a bundle. Give the bundle's folder.")
        return str(vars(self)["_folder"])

    @property
    def engine(self) -> str:
        """Its models' engine, or such as `openvino+onnxruntime` where they differ."""
        return "+".join(dict.fromkeys(model.engine for model in self.models))

    @property
    def precision(self) -> str:
        """Its models' precision, or such as `int8+fp32` where they differ."""
        return "+".join(dict.fromkeys(model.precision for model in self.models))

    @property
    def produces(self) -> Products:
        """What its results hold. A vote's hold what its finder gave, and the lesions that voted."""
        products = self.models[0].postprocess.produces
        if self.vote:
            return products | {Product.VOTES, Product.BOXES}
        return products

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
        """Return the factor by which a JPEG of this size shrinks as it is decoded."""
        if self.vote:
            return 1  # it cuts its lesions from a whole decode
        return self.models[0].preprocess.reduction(photo_wh)

    def save(self, folder: Path) -> None:
        models = [model.to_dict() for model in self.models]
        version = max(model.format_version for model in self.models)  # the oldest that runs it correctly
        write_document(folder / MANIFEST, version, {**asdict(self), "models": models})

    def size_bytes(self, folder: Path) -> int:
        """Return the size of the model files that a device loads."""
        return sum((folder / name).stat().st_size for model in self.models for name in model.loaded_files)


def read_manifest(folder: Path) -> Manifest:
    """Read a bundle's manifest, and check that every file that it names is inside the folder and unchanged."""
    path = folder / MANIFEST
    if not path.is_file():
        raise EdgeplantError(f"{folder} is not a bundle: it has no {MANIFEST}. {_remedy_for(folder)}".rstrip())
    document = read_document(path, NEWEST_MANIFEST_VERSION)
    try:
        manifest = _parse(upgrade_manifest(document))
        for name in sorted(_named_files(manifest)):
            _check_file(folder, name, manifest.hashes.get(name))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise EdgeplantError(f"{path} cannot be used: {problem}. Export the bundle again.") from error
    vars(manifest)["_folder"] = folder  # not a field, since the fields are what is stored
    return manifest


def _parse(document: dict[str, Any]) -> Manifest:
    width, height = document["photo_size_wh"]
    return Manifest(
        task=document["task"],
        classes=tuple(document["classes"]),
        models=tuple(ModelEntry.from_dict(model) for model in document["models"]),
        photo_size_wh=(int(width), int(height)),
        hashes=document["hashes"],
        scores=document["scores"],
        gate=document["gate"],
        provenance=document["provenance"],
        vote=Vote(**document["vote"]) if document["vote"] else None,
    )


def _named_files(manifest: Manifest) -> set[str]:
    names = set(manifest.hashes)
    for model in manifest.models:
        if not model.files:
            raise ValueError(f"its model {model.name} has no files")
        names.update(model.files)
        names.add(model.references)
    return names


def _check_file(folder: Path, name: str, expected_sha256: str | None) -> None:
    path = folder / name
    if Path(name).is_absolute() or ".." in Path(name).parts or not path.resolve().is_relative_to(folder.resolve()):
        raise EdgeplantError(f"{folder / MANIFEST} names {name}, which is outside the bundle. Export it again.")
    if not path.is_file() or sha256_of(path) != expected_sha256:
        problem = "does not match its hash in the manifest" if path.is_file() else "is missing"
        raise EdgeplantError(f"{path} {problem}. Copy the whole bundle again, or export it again.")


def _remedy_for(path: Path) -> str:
    """Say what a path that holds no manifest is instead, if that can be told."""
    if not path.exists():
        return "There is no such folder."
    if path.is_file() and (path.parent / MANIFEST).is_file():
        return f"Give its folder, {path.parent}."
    if is_model_file(path):
        return export_advice(path)
    if path.is_file():
        return "A bundle is a folder, and is named first."
    if (path / "best" / MANIFEST).is_file():
        return f"This study's winner is {path / 'best'}."
    if (path / "run.json").is_file():
        return "It is a run: make a bundle of it with `edgeplant export`."
    return ""
