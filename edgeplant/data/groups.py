"""A group is the photos of one leaf, plant or moment, which a split must keep together."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path, PurePosixPath

from scipy.cluster.hierarchy import DisjointSet

from edgeplant.data.dataset import Dataset, Sample
from edgeplant.data.names import split_named
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.runtime.photos import open_image
from edgeplant.runtime.progress import track
from edgeplant.runtime.units import parse_duration

log = logging.getLogger("edgeplant")
BURST_GAP = "10s"
_ROBOFLOW = re.compile(r"([^/]+)\.rf\.[0-9a-z]+\.\w+$", re.IGNORECASE)
_EXIF_IFD = 0x8769
_TIME_TAKEN = 0x9003  # DateTimeOriginal
_TIME_SAVED = 0x0132  # DateTime
_REMEDY = "Give folder, time, time:30s, or a regular expression such as '^(\\d+)_'."


def assign_groups(dataset: Dataset, group_by: str | None) -> Dataset:
    """Set each sample's group: by `group_by` where that applies, or else by Roboflow's source photo."""
    found = _groups(dataset, group_by) if group_by else [None] * len(dataset.samples)
    samples = []
    for sample, group in zip(dataset.samples, found, strict=True):
        if not group:
            group = sample.group if sample.group else _source_photo(sample)
        samples.append(replace(sample, group=group))
    return replace(dataset, samples=tuple(samples))


def linked(samples: Sequence[Sample], duplicates: Iterable[Sequence[Sample]] = ()) -> list[list[Sample]]:
    """Partition samples so that no group, source photo or set of duplicates is parted, in the samples' order."""
    duplicate_set = {sample.name: number for number, members in enumerate(duplicates) for sample in members}
    sets = DisjointSet(range(len(samples)))
    first: dict[Hashable, int] = {}
    for index, sample in enumerate(samples):
        for tie in (sample.group, _source_photo(sample), duplicate_set.get(sample.name)):
            if tie is not None:
                sets.merge(first.setdefault(tie, index), index)
    parts: dict[int, list[Sample]] = {}
    for index, sample in enumerate(samples):
        parts.setdefault(sets[index], []).append(sample)
    return list(parts.values())


def _source_photo(sample: Sample) -> str | None:
    """Return the photo that Roboflow augmented, which names every copy of NAME.jpg as NAME_jpg.rf.HASH.jpg."""
    if ".rf." not in sample.name:
        return None
    match = _ROBOFLOW.search(sample.name)
    return match[1] if match else None


def _groups(dataset: Dataset, group_by: str) -> Sequence[str | None]:
    word, _, gap = group_by.strip().lower().partition(":")
    groups: Sequence[str | None]
    if word == "folder" and not gap:
        groups = _by_folder(dataset)
        why_ungrouped = ""
    elif word == "time":
        groups = _by_time(dataset.samples, gap or BURST_GAP)
        why_ungrouped = "have no EXIF time"
    else:
        groups = _by_pattern(dataset.samples, group_by)
        why_ungrouped = "have names that do not match"
    counts = Counter(groups)
    if len(counts) == 1 and len(groups) > 1:
        problem = why_ungrouped if None in counts else f"fall in one group, {groups[0]!r}"
        raise EdgeplantError(f"data.group_by is '{group_by}', but all {len(groups)} photos {problem}. {_REMEDY}")
    if counts[None]:
        log.warning(
            "data.group_by: %d of %d photos %s, and each stands alone.", counts[None], len(groups), why_ungrouped
        )
    elif len(counts) == len(groups):
        log.warning("data.group_by is '%s', but no two photos share a group.", group_by)
    return groups


def _by_folder(dataset: Dataset) -> list[str]:
    folders = []
    for sample in dataset.samples:
        parts = [part for part in sample.name.split("/")[:-1] if not split_named(part)]
        folders.append("/".join(parts) if parts else ".")
    labels = [sample.labels for sample in dataset.samples]
    if 1 < len(set(folders)) == len(set(labels)) == len(set(zip(folders, labels, strict=True))):
        raise EdgeplantError(
            "data.group_by is 'folder', but the folders are the classes, so each class would fall in one split. "
            "Give each plant or day a folder inside its class, or group by time or by a name pattern."
        )
    return folders


def _by_pattern(samples: Sequence[Sample], pattern: str) -> list[str | None]:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise EdgeplantError(f"data.group_by: '{pattern}' is not a regular expression ({error}). {_REMEDY}") from error
    names = (sample.name if "/" in pattern else PurePosixPath(sample.name).name for sample in samples)
    return [_matched_text(expression.search(name)) for name in names]


def _matched_text(match: re.Match[str] | None) -> str | None:
    """Return what the pattern's groups captured, or else the whole match, or None if that is empty too."""
    if match is None:
        return None
    if captured := "_".join(filter(None, match.groups())):
        return captured
    return match[0] if match[0] else None


def _by_time(samples: Sequence[Sample], gap: str) -> list[str | None]:
    """Group photos into bursts, each taken within `gap` of the one before. A burst is named by its first time."""
    try:
        seconds = parse_duration(gap)
    except ValueError as error:
        raise EdgeplantError(f"data.group_by: after 'time:', {error}.") from error
    times = [_time_taken(sample.path) for sample in track(samples, "Reading EXIF times", len(samples))]
    burst_of: dict[datetime | None, str] = {}
    previous = None
    for moment in sorted({moment for moment in times if moment}):
        if previous is not None and (moment - previous).total_seconds() <= seconds:
            burst_of[moment] = burst_of[previous]
        else:
            burst_of[moment] = str(moment)
        previous = moment
    return [burst_of.get(moment) for moment in times]


def _time_taken(path: Path) -> datetime | None:
    try:
        with open_image(path) as image:
            exif = image.getexif()
            times = (exif.get_ifd(_EXIF_IFD).get(_TIME_TAKEN), exif.get(_TIME_TAKEN), exif.get(_TIME_SAVED))
            text = str(next(filter(None, times), ""))
        return datetime.strptime("".join(re.findall(r"\d", text)[:14]), "%Y%m%d%H%M%S")
    except (PhotoError, ValueError):  # cameras whose clock was never set write zeros or blanks
        return None
