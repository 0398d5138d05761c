"""A bundle on its way to disk: its model files are written, and its manifest is still a value.

Scores, the gate, the confidence fit and a device's check go into that value, and `save` writes it once.
"""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from edgeplant.runtime.bundle import Bundle, as_scored
from edgeplant.runtime.gate import Gate
from edgeplant.runtime.manifest import MANIFEST, TRAINED_ON, Manifest, read_manifest
from edgeplant.runtime.provenance import ExportInfo
from edgeplant.runtime.trained_on import TrainedOn
from edgeplant.store.score import Score


@dataclass(frozen=True)
class StagedBundle:
    """The model files in `folder`, with the manifest and the list of train photos that are to be saved beside them."""

    folder: Path
    manifest: Manifest
    trained_on: TrainedOn | None = None  # None for a bundle that is only timed

    @classmethod
    def read(cls, folder: Path) -> StagedBundle:
        """Take up a saved bundle."""
        manifest = read_manifest(folder)
        return cls(folder, manifest, TrainedOn.read(folder) if TRAINED_ON in manifest.hashes else None)

    def with_score(self, split: str, score: Score) -> StagedBundle:
        scores = self.manifest.scores | {split: score.to_dict()}
        return replace(self, manifest=replace(self.manifest, scores=scores))

    def with_gate(self, gate: Gate) -> StagedBundle:
        return replace(self, manifest=replace(self.manifest, gate=gate.to_dict()))

    def with_export_info(self, info: ExportInfo) -> StagedBundle:
        return replace(self, manifest=replace(self.manifest, provenance=info.to_dict()))

    def open(self) -> Bundle:
        """Load it into the runtime as it is scored here, which for another kind of device is in a stand-in."""
        return as_scored(self.folder, self.manifest)

    def save(self) -> Manifest:
        """Make the folder a whole bundle, and return its manifest."""
        manifest = self.manifest
        if self.trained_on is not None:
            manifest = replace(manifest, hashes=manifest.hashes | {TRAINED_ON: self.trained_on.save(self.folder)})
        manifest.save(self.folder)
        return manifest

    def copy_to(self, folder: Path) -> StagedBundle:
        """Stage it in another folder as well, over any model files that are there."""
        shutil.copytree(self.folder, folder, ignore=shutil.ignore_patterns(MANIFEST), dirs_exist_ok=True)
        return replace(self, folder=folder)

    @contextmanager
    def scratch_copy(self, name: str) -> Iterator[Path]:
        """Yield a temporary whole bundle in a folder called `name`, since a device can only be sent files."""
        with tempfile.TemporaryDirectory() as scratch:
            copy = self.copy_to(Path(scratch, name))
            copy.save()
            yield copy.folder


def copy_bundle(source: Path, out: Path) -> StagedBundle:
    """Stage a copy of a saved bundle in `out`, so that more can go into its manifest. The source stays as it is."""
    return StagedBundle.read(source).copy_to(out)
