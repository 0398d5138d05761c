"""Read the unlabelled target photos of an adaptation: a folder of them, or the frames that a field log saved."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Collection, Sequence
from pathlib import Path

from edgeplant.data.dataset import DIGEST_LENGTH, Sample, Skipped
from edgeplant.data.load import log_skipped
from edgeplant.data.names import split_among
from edgeplant.data.placing import place
from edgeplant.data.readers.folder import Folder
from edgeplant.data.readers.reading import Entry
from edgeplant.field.app_exports import HISTORY, MARKED
from edgeplant.field.log import LOG
from edgeplant.field.records import FINDING
from edgeplant.field.snapshots import FOLDERS
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.runtime.photos import find_photos
from edgeplant.runtime.progress import track

log = logging.getLogger("edgeplant")
MIN_PHOTOS = 8
MAX_PHOTOS = 200_000


def find_target(folder: Path, role: str = "target") -> list[Path]:
    """List the photos that a model may adapt to. Masks, overlays and val and test folders are left out."""
    if not folder.is_dir():
        raise EdgeplantError(f"The {role} {folder} is no folder. Name one with unlabelled photos, or a field log.")
    found = find_photos(folder)
    drawn_on = {file.parent / FOLDERS[FINDING] for file in folder.rglob(LOG)}
    drawn_on |= {file.parent / MARKED for file in folder.rglob(HISTORY)}
    masks = Folder(folder, found).masks
    photos = [path for path in found if path.parent not in drawn_on and path not in masks]
    kept = [path for path in photos if split_among(path.relative_to(folder).parts[:-1]) in (None, "train")]
    for count, what in (
        (len(found) - len(photos), "masks or findings, which are drawn on"),
        (len(photos) - len(kept), "photos in its val and test folders"),
    ):
        if count:
            log.warning("Left out of the %s: %s %s.", role, f"{count:,}", what)
    if len(kept) > MAX_PHOTOS:
        raise EdgeplantError(
            f"{folder} holds {len(kept):,} photos, and the limit is {MAX_PHOTOS:,}. Take some of them."
        )
    return kept


def read_unlabelled(folder: Path, paths: Sequence[Path]) -> tuple[list[Sample], list[Skipped]]:
    """Return a sample for each distinct photo, in an order that ignores time and place, and those skipped."""
    samples: dict[str, Sample] = {}
    skipped = []
    for path in track(paths, "Reading photos", len(paths)):
        name = path.relative_to(folder).as_posix()
        try:
            sample = place(Entry(path, path), name)
        except PhotoError as error:
            skipped.append(Skipped(name, error.reason))
            continue
        if samples.setdefault(sample.digest, sample) is not sample:
            skipped.append(Skipped(name, "it is a copy of another"))
    return [samples[digest] for digest in sorted(samples)], skipped


def read_target(folder: Path, held_out: Collection[str] = (), role: str = "target") -> tuple[Sample, ...]:
    """Read the target photos in a folder, except those whose digests are `held_out`. Messages call them `role`."""
    samples, skipped = read_unlabelled(folder, find_target(folder, role))
    leaked = [Skipped(sample.name, "it is also a val or test photo") for sample in samples if sample.digest in held_out]
    log_skipped(skipped + leaked)
    return enough([sample for sample in samples if sample.digest not in held_out], folder, role)


def digest_of(samples: Sequence[Sample]) -> str:
    """Return one digest for the photos' contents and their order."""
    return hashlib.sha256(" ".join(sample.digest for sample in samples).encode()).hexdigest()[:DIGEST_LENGTH]


def enough(samples: Collection[Sample], folder: Path, role: str = "target") -> tuple[Sample, ...]:
    """Return the target photos of `folder` as a tuple. Raises EdgeplantError if they are too few to adapt to."""
    if len(samples) < MIN_PHOTOS:
        what = "unsure frames" if (folder / LOG).is_file() else "usable photos"
        raise EdgeplantError(f"The {role} {folder} has {len(samples)} {what}, and needs {MIN_PHOTOS}. Add more.")
    return tuple(samples)
