"""suggestions.json: the photos that `suggest` chose, in a folder that is also their dataset."""

from __future__ import annotations

import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import read_document, sha256_of, write_document
from edgeplant.runtime.photos import walk_files

FORMAT_VERSION = 1
RECORD = "suggestions.json"
PAGE = "label.html"
LABELS = "labels.csv"


@dataclass(frozen=True)
class Suggestion:
    """One photo that is worth labelling."""

    source: str  # its path in the folder that was ranked
    stem: str  # of its copy, which starts with its rank
    labels: tuple[str, ...]  # the model's guess
    uncertainty: float  # from 0 to 1


@dataclass(frozen=True)
class Suggestions:
    """The chosen photos, the most uncertain first."""

    folder: Path
    format: str  # of their labels
    chosen: tuple[Suggestion, ...]
    candidates: int  # the photos that they were chosen from
    passed_over: dict[str, int]  # reason -> the further photos that were not ranked for it

    def __repr__(self) -> str:
        return f"<Suggestions {self.folder}: {len(self.chosen)} of {self.candidates:,} photos>"

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def page(self) -> Path | None:
        """The page on which a classifier's labels are checked."""
        return self.folder / PAGE if (self.folder / PAGE).is_file() else None

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "folder"}

    def save(self) -> None:
        """Write the record. Call it last, since it has a digest of the folder's other files."""
        write_document(self.folder / RECORD, FORMAT_VERSION, {**self.to_dict(), "as_written": _digest(self.folder)})


def is_checked_on_page(folder: Path) -> bool:
    """Whether a folder holds a classifier's suggestions, whose table lacks the photos that nobody has checked."""
    return (folder / RECORD).is_file() and (folder / PAGE).is_file()


def is_unchecked(data: Path) -> bool:
    """Whether a dataset is the output of `suggest`, with every label still the model's own."""
    folder = data if data.is_dir() else data.parent
    if not (folder / RECORD).is_file():
        return False
    return read_document(folder / RECORD, FORMAT_VERSION).get("as_written") == _digest(folder)


def refuse_to_lose_labels(folder: Path) -> None:
    """Refuse a folder that is to be replaced, if it holds suggestions that somebody has worked on."""
    if (folder / RECORD).is_file() and not is_unchecked(folder):
        raise EdgeplantError(f"{folder} is not overwritten, since its labels have been edited. Choose another folder.")


def _digest(folder: Path) -> str:
    digests = sorted(sha256_of(file) for file in walk_files(folder) if file.name not in (RECORD, PAGE))
    return hashlib.sha256("".join(digests).encode()).hexdigest()
