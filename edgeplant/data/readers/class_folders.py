"""A folder per class, with or without split folders."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from edgeplant.data.dataset import Skipped
from edgeplant.data.names import normalize_name, split_among, split_named, tidy
from edgeplant.data.readers.folder import Folder, shared_depth
from edgeplant.data.readers.reading import Entry, Reading, log, mentions
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.photos import PHOTO_SUFFIXES
from edgeplant.store.data_settings import DataSettings

NOT_CLASSES = frozenset({"images", "image", "imgs", "img", "photos", "jpegimages"})


def read(folder: Folder, settings: DataSettings) -> Reading:
    reading = Reading("labels", multi_label=False)
    if folder.only:
        return reading
    places = {folder.parts(photo) for photo in folder.photos}
    paths = {place: path for place in places if (path := _class_path(place))}
    in_splits = {place: path for place, path in paths.items() if split_among(place)}
    # Folders that hold every class, such as the one that an archive unpacks to, name none.
    deciding = list((in_splits or paths).values())
    wrappers = min(shared_depth(deciding), min(map(len, deciding), default=1) - 1)
    level = _class_level(folder, {path[wrappers:] for path in deciding}, settings)
    labels = {place: "/".join(path[wrappers:][level]) for place, path in paths.items()}
    known = {normalize_name(labels[place]) for place in in_splits or paths}
    for photo in folder.photos:
        place = folder.parts(photo)
        if normalize_name(labels.get(place, "")) in (
            "unlabeled",
            "unlabelled",
        ):  # Roboflow's folder for what has no class yet
            continue
        if place in labels and normalize_name(labels[place]) in known:
            reading.entries.append(Entry(photo, photo.parent, split=split_among(place), labels=(labels[place],)))
        else:
            reading.other_images.add(photo)
            reason = "it is outside the split folders" if place in labels else "it is in no class folder"
            reading.skipped.append(Skipped(str(photo), reason))
    if not reading.entries:
        reading.skipped.clear()
    elif unread := [file for file in folder.annotations(".json") if mentions(file, *PHOTO_SUFFIXES)]:
        log.warning("%s names photos in a form that edgeplant does not read. The folders are the classes.", unread[0])
    return reading


def _class_path(place: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(tidy(part) for part in place if not split_named(part) and normalize_name(part) not in NOT_CLASSES)


def _class_level(folder: Folder, paths: Collection[tuple[str, ...]], settings: DataSettings) -> slice:
    """Which of nested folders name the class: `rust/plant7`, `day1/rust` and `tomato/rust` look alike."""
    nested = sorted(path for path in paths if len(path) > 1)
    if nested and not settings.class_folder:
        choice = "Set data.class_folder to first, last or all, as in --set data.class_folder=last."
        tops_of = Counter(
            inner for _, inner in {(normalize_name(path[0]), normalize_name(path[-1])) for path in nested}
        )
        if (
            max(tops_of.values()) > 1
            and len(nested) == len(paths)
            and normalize_name(settings.group_by or "") != "folder"
        ):
            raise EdgeplantError(f"{folder.root} has nested folders, such as {'/'.join(nested[0])}, and either "
                                 f"level could be the class. {choice}")  # fmt: skip
        log.warning(
            "Photos in %s count as the class %r. If that is wrong: %s", "/".join(nested[0]), nested[0][0], choice
        )
    return {"first": slice(1), "last": slice(-1, None), "all": slice(None)}[settings.class_folder or "first"]
