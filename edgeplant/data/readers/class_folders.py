"""Read a folder per class, with or without split folders."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from edgeplant.data.dataset import Skipped
from edgeplant.data.names import is_unlabelled_folder, normalize_name, split_among, split_named, tidy
from edgeplant.data.readers.folder import Folder, shared_depth
from edgeplant.data.readers.reading import Entry, Reading, log
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.data_settings import DataSettings

NOT_CLASSES = frozenset({"images", "image", "imgs", "img", "photos", "jpegimages"})
_FIRST_UNLABELLED = ("unlabeled", "unlabelled")  # the only such folders under the first rules
_LEVELS = {"first": slice(1), "last": slice(-1, None), "all": slice(None)}  # by data.class_folder


def read(folder: Folder, settings: DataSettings) -> Reading:
    reading = Reading("labels", multi_label=False)
    if folder.only:
        return reading
    places = {folder.parts(photo) for photo in folder.photos}
    paths = {}
    for place in places:
        if path := class_path(place):
            paths[place] = path
    in_splits = {place: path for place, path in paths.items() if split_among(place)}
    deciding = in_splits if in_splits else paths
    # Folders that hold every class, such as the one that an archive unpacks to, name none.
    wrappers = min(shared_depth(deciding.values()), min(map(len, deciding.values()), default=1) - 1)
    level = _class_level(folder, {path[wrappers:] for path in deciding.values()}, settings)
    labels = {place: "/".join(path[wrappers:][level]) for place, path in paths.items()}
    known = {normalize_name(labels[place]) for place in deciding}
    for photo in folder.photos:
        place = folder.parts(photo)
        label = normalize_name(labels.get(place, ""))
        if label in _FIRST_UNLABELLED or (is_unlabelled_folder(label) and not settings.has_first_rules):
            continue
        if place in labels and label in known:
            reading.entries.append(Entry(photo, photo.parent, split=split_among(place), labels=(labels[place],)))
        else:
            reading.other_images.add(photo)
            reason = "it is outside the split folders" if place in labels else "it is in no class folder"
            reading.skipped.append(Skipped(str(photo), reason))
    if not reading.entries:
        reading.skipped.clear()
    return reading


def class_path(place: tuple[str, ...]) -> tuple[str, ...]:
    """Return those of a photo's folders that could name its class."""
    return tuple(tidy(part) for part in place if not split_named(part) and normalize_name(part) not in NOT_CLASSES)


def _class_level(folder: Folder, paths: Collection[tuple[str, ...]], settings: DataSettings) -> slice:
    """Decide which of nested folders name the class: `rust/plant7`, `day1/rust` and `tomato/rust` look alike."""
    if settings.class_folder:
        return _LEVELS[settings.class_folder]
    if nested := sorted(path for path in paths if len(path) > 1):
        example = "/".join(nested[0])
        choice = "Set data.class_folder to first, last or all, as in --set data.class_folder=last."
        ends = {(normalize_name(path[0]), normalize_name(path[-1])) for path in nested}
        inner_name_recurs = max(Counter(inner for _, inner in ends).values()) > 1
        grouped_by_folder = normalize_name(settings.group_by or "") == "folder"
        if inner_name_recurs and len(nested) == len(paths) and not grouped_by_folder:
            raise EdgeplantError(
                f"{folder.root} has nested folders, such as {example}, and either level could be the class. {choice}"
            )
        log.warning("Photos in %s count as the class %r. If that is wrong: %s", example, nested[0][0], choice)
    return _LEVELS["first"]
