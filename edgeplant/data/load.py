"""Load the Dataset that a recipe's `data` section describes, and give it a split."""

from __future__ import annotations

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from edgeplant.data.added import with_added
from edgeplant.data.dataset import BACKGROUND, Dataset, Kind, Sample, Skipped
from edgeplant.data.exclusions import apply_exclusions
from edgeplant.data.label_map import apply_label_map, load_label_map, relabelled
from edgeplant.data.masks import instances
from edgeplant.data.names import listed, normalize_name
from edgeplant.data.placing import place
from edgeplant.data.readers.folder import absolute
from edgeplant.data.readers.reading import NO_SUCH_PHOTO, Entry, Reading, Unread
from edgeplant.data.sources import Part, read_parts
from edgeplant.data.splits import assign_splits
from edgeplant.data.unread import describe
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.runtime.progress import track
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.suggestions import is_checked_on_page

MAX_UNLABELLED = 0.05  # above this share of photos with no annotation, the user must say what they are
# A photo that a single-label table leaves out can mean nothing else, unless the table is a stray one.
_MAX_UNLABELLED_SINGLE_LABEL = 0.5
_MAX_REASONS = 10  # in the warning of skipped photos
_OR_FORMAT = "If the wrong files were taken for labels, name the format with data.format."
log = logging.getLogger("edgeplant")


def load_dataset(settings: DataSettings, *, make_split: bool = True) -> Dataset:
    """Read, map labels, exclude, and (with `make_split`) give every photo a split. Logs what it skips."""
    if settings.root is None:
        raise EdgeplantError("The recipe names no dataset. Give --data FOLDER, or set data.root in it.")
    label_map = None if settings.label_map is None else load_label_map(settings.label_map)
    dataset = _with_label_count(_read(absolute(settings.root), settings), settings.multi_label)
    if label_map and dataset.samples:
        dataset = apply_label_map(dataset, label_map)
    if settings.exclude:
        dataset = apply_exclusions(dataset, settings.exclude)
    log_skipped(dataset.skipped)
    if not dataset.samples:
        why = f" {dataset.skipped[0].name}: {dataset.skipped[0].reason}." if dataset.skipped else ""
        if not why or NO_SUCH_PHOTO in why:
            why += f" Keep photos with their labels. {_OR_FORMAT}"
        raise EdgeplantError(f"{settings.root} has no usable photo.{why}")
    if not dataset.classes:
        raise EdgeplantError(f"Nothing is labelled in {settings.root}, read as {dataset.format}. {_OR_FORMAT}")
    if not dataset.multi_label:  # a class is there only through its photos
        left = {sample.labels[0] for sample in dataset.samples}
        dataset = replace(dataset, classes=tuple(name for name in dataset.classes if name in left))
    if make_split or settings.added:
        dataset = assign_splits(dataset, settings)
    for number, added in enumerate(settings.added, start=1):
        already_logged = len(dataset.skipped)
        dataset = with_added(dataset, _load_added(added), prefix=f"added-{number}/")
        log_skipped(dataset.skipped[already_logged:])
    return dataset


def _load_added(settings: DataSettings) -> Dataset:
    if settings.root is not None and not settings.root.exists():
        raise EdgeplantError(f"The added dataset {settings.root} is gone. Put it back, or correct data.added.")
    return load_dataset(settings, make_split=False)


def log_skipped(skipped: Iterable[Skipped]) -> None:
    """Log one warning for all the skipped photos, with the count and the first names for each reason."""
    by_reason = defaultdict(list)
    for entry in skipped:
        by_reason[entry.reason].append(entry.name)
    if not by_reason:
        return
    groups = sorted(by_reason.items(), key=lambda group: -len(group[1]))
    lines = [f"  {listed(names)}: {reason}" for reason, names in groups[:_MAX_REASONS]]
    if rest := sum(len(names) for _, names in groups[_MAX_REASONS:]):
        lines.append(f"  and {rest:,} for other reasons")
    log.warning("Skipped %s:\n%s", _photo_count(sum(map(len, by_reason.values()))), "\n".join(lines))


def _read(given: Path, settings: DataSettings) -> Dataset:
    if settings.unlabelled is None and is_checked_on_page(given):
        settings = settings.model_copy(update={"unlabelled": "skip"})
    parts = read_parts(given, settings)
    readings = [reading for part in parts for reading in part.readings.values()]
    kind = _common_kind(given, readings)
    multi_label = any(reading.multi_label for reading in readings)
    entries = _entries_by_photo(entry for reading in readings for entry in reading.entries)
    root = given if settings.sources else parts[0].root
    unpacked = {
        photo: part.root / name
        for part in parts
        for each in part.readings.values()
        for photo, name in each.names.items()
    }
    if entries and not unpacked and not any(photo.is_relative_to(root) for photo in entries):  # a list kept apart
        root = Path(os.path.commonpath([photo.parent for photo in entries]))

    def name_of(path: Path) -> str:
        path = unpacked.get(path, path)
        return Path(os.path.relpath(path, root) if path.is_absolute() else path).as_posix()

    skipped = [replace(entry, name=name_of(Path(entry.name))) for part in parts for entry in part.skipped]
    bare = {photo: split for part in parts for photo, split in part.expected.items() if photo not in entries}
    unlabelled = sorted(map(name_of, bare))
    withheld = sorted(name_of(photo) for part in parts for photo in part.withheld)
    if withheld:
        log.info(
            "The dataset gives no labels for %s, which are left out: %s.", _photo_count(len(withheld)), listed(withheld)
        )
    unread = [each for part in parts for each in part.unread]
    _log_unread(root, unread, was_chosen=bool(settings.format or settings.sources))
    try:
        if entries and _are_background(given, unlabelled, len(entries), kind, multi_label, settings):
            entries |= {photo: Entry(photo, photo, split=split) for photo, split in bare.items()}
    except EdgeplantError:
        log_skipped(skipped)  # annotations that name their photos wrongly may be the cause
        raise
    samples, unreadable = _place_entries({name_of(photo): entry for photo, entry in entries.items()}, kind)
    classes, samples = _merge_classes(_declared_classes(readings, kind), samples)
    return Dataset(
        root=root,
        format="+".join(sorted({name for part in parts for name in part.readings})),
        kind=kind,
        classes=classes,
        samples=tuple(sorted(samples, key=lambda sample: sample.name)),
        multi_label=multi_label,
        skipped=tuple(sorted(skipped + unreadable, key=lambda entry: entry.name)),
        unlabelled=tuple(sorted(unlabelled + withheld)),
        folders=_sources_read(parts, unpacked) if settings.sources else _input_folders(root, parts, unpacked),
        unread=tuple(Skipped(name_of(each.path), each.what) for each in unread if each.is_labels),
        has_first_rules=settings.has_first_rules,
    )


def _log_unread(root: Path, unread: Sequence[Unread], was_chosen: bool) -> None:
    """Name the files that look like labels and were not used. Once the user has chosen, that is no warning."""
    if labels := [each for each in unread if each.is_labels]:
        level = logging.INFO if was_chosen else logging.WARNING
        log.log(level, "Not used, in %s:\n%s", root, describe(root, labels))


def _with_label_count(dataset: Dataset, multi_label: bool | None) -> Dataset:
    """Apply data.multi_label, which says whether a photo has exactly one class or any number."""
    if multi_label is None:
        return dataset
    if dataset.kind != "labels":
        raise EdgeplantError(f"data.multi_label does not apply to {dataset.root}, which marks regions. Remove it.")
    if not multi_label and (others := [sample.name for sample in dataset.samples if len(sample.labels) != 1]):
        raise EdgeplantError(f"data.multi_label is false, but these have no class or several: {listed(others)}.")
    return replace(dataset, multi_label=multi_label)


def _declared_classes(readings: Sequence[Reading], kind: Kind) -> list[str]:
    """Return the classes that the files declare, in order. The background leads them only in a dataset of masks."""
    declared = [BACKGROUND] if kind == "masks" else []
    for reading in readings:
        declared += reading.classes[1:] if reading.kind == "masks" else reading.classes
    return declared


def _place_entries(entries: dict[str, Entry], kind: Kind) -> tuple[list[Sample], list[Skipped]]:
    samples = []
    skipped = []
    fitted = []
    for name, entry in track(entries.items(), "Reading photos", len(entries)):
        try:
            sample = place(entry, name)
            if kind == "shapes" and sample.mask:
                sample = replace(sample, shapes=instances(sample), mask=None)
        except PhotoError as error:
            skipped.append(Skipped(name, error.reason))
            continue
        samples.append(sample)
        if (entry.shapes or entry.mask) and entry.stated_wh not in (None, sample.size_wh):
            fitted.append(name)
    if fitted:
        log.warning(
            "Annotations drawn on an unrotated or resized copy were turned or scaled to fit: %s.", listed(fitted)
        )
    return samples, skipped


def _common_kind(root: Path, readings: Sequence[Reading]) -> Kind:
    """Return the kind of the whole dataset. Masks mixed with shapes become shapes, since that loses nothing."""
    kinds = {reading.kind for reading in readings}
    if "labels" in kinds and len(kinds) > 1:
        raise EdgeplantError(f"Some sources of {root} label whole photos and others mark regions. Use one sort.")
    return "shapes" if len(kinds) > 1 else kinds.pop()


def _entries_by_photo(entries: Iterable[Entry]) -> dict[Path, Entry]:
    by_photo: dict[Path, Entry] = {}
    for entry in entries:
        first = by_photo.setdefault(entry.photo, entry)
        if first is not entry:
            remedy = "Remove one"
            if first.file != entry.file:
                remedy += ", or choose with data.format or data.sources"
            raise EdgeplantError(f"{entry.photo} is annotated twice: in {first.where} and in {entry.where}. {remedy}.")
    return by_photo


def _are_background(
    root: Path, unlabelled: Sequence[str], labelled: int, kind: Kind, multi_label: bool, settings: DataSettings
) -> bool:
    """Decide whether photos with no annotation stay in, as photos with nothing in them."""
    allows_background = (multi_label or settings.multi_label) and kind != "masks"
    if settings.unlabelled == "background" and not allows_background:
        needs = "a mask, if only a blank one" if kind == "masks" else "a class"
        raise EdgeplantError(f"--unlabelled background does not apply to {root}: each photo there needs {needs}.")
    if not unlabelled:
        return False
    share = len(unlabelled) / (len(unlabelled) + labelled)
    found = f"No annotation for {_photo_count(len(unlabelled))} ({share:.0%}) in {root}: {listed(unlabelled)}."
    max_share = MAX_UNLABELLED if multi_label else _MAX_UNLABELLED_SINGLE_LABEL
    if settings.unlabelled is None and share > max_share:
        other = ", or --unlabelled background if there is nothing to mark in them" if allows_background else ""
        raise EdgeplantError(f"{found} Give --unlabelled skip to leave them out{other}. {_OR_FORMAT}")
    background = settings.unlabelled == "background"
    level = logging.INFO if settings.unlabelled else logging.WARNING
    log.log(level, "%s They are %s.", found, "taken as background" if background else "left out")
    return background


def _merge_classes(declared: Sequence[str], samples: Sequence[Sample]) -> tuple[tuple[str, ...], list[Sample]]:
    """Merge spellings such as `Rust`, `rust` and `rust.`. Declared classes keep their order; the rest are sorted."""

    def key(name: str) -> str:
        return normalize_name(name).rstrip(".")

    used = Counter(label for sample in samples for label in sample.labels)
    by_use = sorted(used, key=lambda name: (-used[name], len(name.encode(errors="replace")), name.swapcase()))
    spelling: dict[str, str] = {}
    renamed = {name: spelling.setdefault(key(name), name) for name in (*declared, *by_use)}
    for name, kept in renamed.items():
        if name != kept:
            log.warning("The class %r is read as %r, of which it is another spelling.", name, kept)
    classes = dict.fromkeys(renamed[name] for name in (*declared, *sorted(spelling.values())))
    return tuple(classes), [relabelled(sample, lambda name: renamed.get(name, name)) for sample in samples]


def _sources_read(parts: Sequence[Part], unpacked: Container[Path]) -> tuple[Path, ...]:
    """Return the sources and their photos' folders. The rest of the root, such as a recipe's folder, is no input."""
    paths = {part.file or part.root for part in parts} | _photo_folders(parts, unpacked)
    paths.update(entry.file for part in parts for reading in part.readings.values() for entry in reading.entries)
    real = {path.resolve() for path in paths}
    return tuple(sorted(path for path in real if real.isdisjoint(path.parents)))


def _photo_folders(parts: Sequence[Part], unpacked: Container[Path]) -> set[Path]:
    entries = (entry for part in parts for reading in part.readings.values() for entry in reading.entries)
    return {entry.photo.parent for entry in entries if entry.photo not in unpacked}


def _input_folders(root: Path, parts: Sequence[Part], unpacked: Container[Path]) -> tuple[Path, ...]:
    """Return the root and the folders that were read outside it, as through a link; or () if there are none."""
    folders = {root, *(part.root for part in parts), *_photo_folders(parts, unpacked)}
    folders.update(entry.file.parent for part in parts for each in part.readings.values() for entry in each.entries)
    real = {folder.resolve() for folder in folders}
    outside = sorted(folder for folder in real - {root.resolve()} if real.isdisjoint(folder.parents))
    return (root, *outside) if outside else ()


def _photo_count(count: int) -> str:
    return "1 photo" if count == 1 else f"{count:,} photos"
