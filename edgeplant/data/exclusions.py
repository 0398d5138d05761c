"""An exclusion list is a text file of photos to leave out, one a line, each with an optional `# reason`."""

from __future__ import annotations

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from edgeplant.data.dataset import Dataset, Skipped
from edgeplant.data.names import normalize_name
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import write_atomic
from edgeplant.runtime.photos import PHOTO_SUFFIXES
from edgeplant.store.text import read_lines

FORMAT_VERSION = 1
EXCLUDED = "excludes it"  # ends the reason for which a listed photo is skipped
HEADER = (
    f"# format_version: {FORMAT_VERSION}\n"
    "# Photos to leave out, by their path from the dataset's root. Delete a line to keep its photo.\n"
    "# The next audit knows from the lines at the end which photos you kept."
)
REVIEWED = "# reviewed:"
_DIGESTS_IN_A_LINE = 8
_VERSION = re.compile(r"#\s*format_version:\s*(\d{1,9})", re.IGNORECASE)
# A name may itself hold a #, so it ends at the photo's extension.
_LINE = re.compile(rf"""["']?(.+?(?:{"|".join(map(re.escape, PHOTO_SUFFIXES))}))["']?\s*(?:#(.*))?""", re.IGNORECASE)
log = logging.getLogger("edgeplant")


def name_digest(name: str) -> str:
    """Return a short stand-in for a photo's name, for records that should not spell it out."""
    return hashlib.sha256(normalize_name(name).encode(errors="surrogateescape")).hexdigest()[:12]


def write_exclusions(path: Path, entries: Iterable[Skipped], reviewed: Iterable[str] = ()) -> None:
    """Write a list. `reviewed` are the digests of the names that were put to the user, who keeps those not listed."""
    lines = [HEADER, *map(exclusion_line, entries)]
    digests = sorted(reviewed)
    for start in range(0, len(digests), _DIGESTS_IN_A_LINE):
        lines.append(" ".join([REVIEWED, *digests[start : start + _DIGESTS_IN_A_LINE]]))
    write_atomic(path, "\n".join(lines) + "\n")


def exclusion_line(entry: Skipped) -> str:
    name = f"./{entry.name}" if entry.name.startswith(("#", " ", "'", '"')) else entry.name
    return f"{name}  # {' '.join(entry.reason.split())}"


def read_reviewed(path: Path) -> frozenset[str]:
    lines = (line.lower() for _, line in read_lines(path))
    return frozenset(digest for line in lines if line.startswith(REVIEWED) for digest in line[len(REVIEWED) :].split())


def read_exclusions(path: Path) -> list[Skipped]:
    entries = []
    for number, line in read_lines(path):
        version = _VERSION.match(line)
        if version and int(version[1]) > FORMAT_VERSION:
            raise EdgeplantError(
                f"{path} has format version {version[1]}; this release reads {FORMAT_VERSION}. Upgrade."
            )
        if line.startswith("#"):
            continue
        match = _LINE.fullmatch(line)
        if match is None:
            raise EdgeplantError(
                f"{path}, line {number}: {line!r:.80} is not a photo's path. Write one a line, and notes after a #."
            )
        name, reason = match.groups(default="")
        entries.append(Skipped(name.replace("\\", "/").removeprefix("./"), reason.strip()))
    return entries


def apply_exclusions(dataset: Dataset, path: Path) -> Dataset:
    """Move the listed photos to `skipped`. A bare file name serves if only one photo has it."""
    names = {sample.name for sample in dataset.samples}
    gone = {entry.name for entry in dataset.skipped}.union(dataset.unlabelled)
    alike = defaultdict(list)
    for name in sorted(names | gone):
        spellings = (name, name.rpartition("/")[2], (dataset.root / name).as_posix())
        for key in set(map(normalize_name, spellings)):
            alike[key].append(name)
    excluded = []
    unmatched = []
    for entry in read_exclusions(path):
        found = [entry.name] if entry.name in names else alike.get(normalize_name(entry.name), [])
        if len(found) > 1:
            raise EdgeplantError(f"{path}: {entry.name} could mean {found[0]} or {found[1]}. Write its whole path.")
        if not found:
            unmatched.append(entry.name)
        elif found[0] in names:
            excluded.append(Skipped(found[0], f"{path.name} {EXCLUDED}"))
    if unmatched:
        log.warning("%s lists %d photos that %s lacks, such as %s.", path, len(unmatched), dataset.root, unmatched[0])
    return dataset.without(excluded)
