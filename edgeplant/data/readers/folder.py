"""Index a dataset's files, and find the photo that an annotation means."""

from __future__ import annotations

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from edgeplant.data.names import is_unlabelled_folder, normalize_name, split_among, split_in_stem, split_named
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.photos import PHOTO_SUFFIXES, is_photo, walk_files

ANNOTATION_FOLDERS = frozenset({"annotations", "annotation", "ann", "labels", "label"})
_MASK_WORDS = "masks?|labels?|annotations?|ann|seg|segmentations?|gt|ground[ _-]?truths?"
MASK_STEM = re.compile(rf"(.+?)[ ._-](?:{_MASK_WORDS})", re.IGNORECASE)
_MASK_FOLDER = re.compile(
    rf"(?!seg\w*[ _-](?:images|imgs|photos)$)(?:.*[ _-])?(?:{_MASK_WORDS})(?:[ _-].*)?|segmentation(?:class|object).*",
    re.IGNORECASE,
)
_UPLOADED = re.compile(r"(?!(?:19|20)\d{6})[0-9a-f]{8}(?:-|__)(.+)")  # Label Studio's prefix, which a date is not


def is_submission(path: Path) -> bool:
    """Tell whether a table is Kaggle's `sample_submission.csv`, or an entry made from it."""
    is_table = path.suffix.lower() in (".csv", ".tsv", ".txt")
    return is_table and bool(re.fullmatch(r"(sample|example)[ _-]?submi.*|submission([ _(-].*|\d*)", path.stem.lower()))


def absolute(path: Path) -> Path:
    """Return an absolute path with no `..` in it, and links left as they are."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def shared_depth(paths: Iterable[Sequence[str]]) -> int:
    """Count the leading parts that all of the paths have in common."""
    return len(list(itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))))


class Folder:
    """The files below a dataset's root. If the user named one annotation file, that is `only`."""

    def __init__(self, root: Path, files: Iterable[Path], only: Path | None = None) -> None:
        self.root = root
        self.only = only
        self.files = tuple(files)
        self.photos = tuple(filter(is_photo, self.files))
        self._photos = frozenset(self.photos)
        self._folders: dict[Path, tuple[str, ...]] = {}
        # Keyed by stem, and by stem with each folder above it, so that a thousand `1.jpg` stay cheap to tell apart.
        self._by_stem: dict[tuple[str, str], list[Path]] = defaultdict(list)
        for photo in self.photos:
            for folder in {"", *self._folders_of(photo)}:
                self._by_stem[normalize_name(photo.stem), folder].append(photo)
        self._photo_folders = {folder for _, folder in self._by_stem} - ANNOTATION_FOLDERS - {""}

    @classmethod
    def at(cls, path: Path) -> Folder:
        """Index the folder that a DATA argument means. A file in `annotations/` has its photos one level up."""
        if path.is_dir():
            return cls(path, walk_files(path))
        root = path.parent.parent if normalize_name(path.parent.name) in ANNOTATION_FOLDERS else path.parent
        return cls(root, walk_files(root), path)

    @cached_property
    def masks(self) -> frozenset[Path]:
        """The images whose name or folder says that they are masks."""
        places = {self.parts(image) for image in self.photos}
        wrappers = shared_depth(places)  # a folder that holds everything, such as `leaf_segmentation`, says nothing
        named = {
            place
            for place in places
            if any(_MASK_FOLDER.fullmatch(part) and not is_unlabelled_folder(part) for part in place[wrappers:])
        }
        return frozenset(
            image for image in self.photos if self.parts(image) in named or MASK_STEM.fullmatch(image.stem)
        )

    def annotations(self, *suffixes: str) -> list[Path]:
        """List the files of these types that a reader may take as annotations."""
        files = [self.only] if self.only else self.files
        return [path for path in files if path.suffix.lower() in suffixes and not is_submission(path)]

    def has_photo(self, written: str) -> bool:
        """Tell whether some photo has the stem of this name, in whichever folder."""
        name = written.replace("\\", "/").rpartition("/")[2]
        stem, dot, suffix = name.rpartition(".")
        if dot and f".{suffix.lower()}" in PHOTO_SUFFIXES:
            name = stem
        return (self._stem_here(name), "") in self._by_stem

    def is_sidecar(self, file: Path) -> bool:
        """Tell whether a file is named like a photo, as `1.txt` and `1.jpg.json` are."""
        return self.has_photo(file.stem)

    def namesakes(self, photo: Path) -> list[Path]:
        """List the photos of the same stem in other folders."""
        return [other for other in self._by_stem[normalize_name(photo.stem), ""] if other.parent != photo.parent]

    def parts(self, path: Path) -> tuple[str, ...]:
        """Return the folders between the root and a file, or none if it lies elsewhere."""
        depth = len(self.root.parts)
        return path.parts[depth:-1] if path.parts[:depth] == self.root.parts else ()

    def split_of(self, photo: Path, listing: Path | None = None) -> str | None:
        """Return the split that a photo's folders name, or else the name or folders of the file that lists it.

        Where there is such a file for each split, they decide: people split a folder called `train` that way.
        """
        named = split_among(self.parts(photo))
        if listing is None:
            return named
        own = split_in_stem(listing.stem)
        if own and len(self._listed_splits[listing.parent, listing.suffix]) > 1:
            return own
        if named:
            return named
        return own if own else split_among(self.parts(listing))

    @cached_property
    def _listed_splits(self) -> dict[tuple[Path, str], set[str]]:
        """Map (folder, suffix) to the splits that such files are named for."""
        splits = defaultdict(set)
        for file in self.files:
            if file in self._photos:
                continue
            if split := split_in_stem(file.stem):
                splits[file.parent, file.suffix].add(split)
        return splits

    def nearest(self, candidates: Iterable[Path], file: Path) -> Path | None:
        """Return the candidate that shares the most leading folders with a file; of those, the least deep."""
        return max(
            candidates,
            key=lambda path: (shared_depth([path.parts[:-1], file.parts[:-1]]), -len(path.parts)),
            default=None,
        )

    def photo_for(self, file: Path, stem: str | None = None) -> Path | None:
        """Find the photo with the same stem as a per-photo annotation file, or with `stem` if that is given."""
        if not stem:
            stem = file.stem
        return self._closest(stem, suffix="", folders=self._folders_of(file), file=file, where=file)

    def photo_for_sidecar(self, file: Path, written: str | None) -> Path | None:
        """Find the photo of a per-photo annotation file that also holds the photo's name, `written`.

        The stem comes first, since files get renamed in pairs and the name inside goes stale.
        """
        photo = self.photo_for(file)
        if photo is None and written:
            photo = self.photo_named(written, file, where=file)
        return photo

    def photo_named(self, written: str, file: Path, where: object, split: str | None = None) -> Path | None:
        """Find the photo that `file` names, perhaps by another machine's path, in other case, or with no extension."""
        name = Path(written.strip().replace("\\", "/"))
        nearby = [absolute(base / name) for base in (file.parent, self.root)]
        if found := next((path for path in nearby if path in self._photos), None):
            return found
        outside = next((path for path in nearby if is_photo(path) and os.path.isfile(path)), None)  # noqa: PTH113
        if outside and not name.is_absolute():
            return outside
        stem, suffix = (name.stem, name.suffix) if is_photo(name) else (name.name, "")
        folders = (*self._folders_of(file), *map(_folder_key, name.parts[-2:-1]))
        if not split:
            split = split_in_stem(file.stem)
        hints = (*map(_folder_key, name.parts[:-1]), normalize_name(file.stem), split or "")
        closest = self._closest(stem, suffix, folders, file, where, hints)
        return outside if closest is None else closest

    def _closest(
        self, stem: str, suffix: str, folders: tuple[str, ...], file: Path, where: object, hints: tuple[str, ...] = ()
    ) -> Path | None:
        # An annotation under day1/ or train/ never takes a photo from day2/ or val/, even if its own is gone.
        required = self._photo_folders.intersection(folders)
        key = self._stem_here(stem)
        shortest = min((self._by_stem.get((key, folder), []) for folder in ("", *required)), key=len)
        photos = [photo for photo in shortest if required.issubset(self._folders_of(photo))]
        if len(photos) < 2:
            return photos[0] if photos else None

        def similarity(photo: Path) -> tuple[int, ...]:
            shared = len({*folders, *hints}.intersection(self._folders_of(photo)))
            same_type = photo.suffix.lower() == suffix.lower()
            return photo not in self.masks, same_type, shared, photo.parent == file.parent, photo.stem == stem

        best, second, *_ = sorted(photos, key=similarity, reverse=True)
        if similarity(best) == similarity(second):
            raise EdgeplantError(f"{where} could mean {best} or {second}. Rename one, or name the photo's folder.")
        return best

    def _stem_here(self, stem: str) -> str:
        """Return a stem's key. Label Studio renames what is uploaded: `leaf 1` becomes `1c5827de-leaf_1`."""
        key = normalize_name(stem)
        uploaded = _UPLOADED.fullmatch(key)
        if not uploaded or (key, "") in self._by_stem:
            return key
        original = normalize_name(re.split(r"[/\\]", unquote(uploaded[1]))[-1])
        return original if (original, "") in self._by_stem else self._by_uploaded_stem.get(original, key)

    @cached_property
    def _by_uploaded_stem(self) -> dict[str, str]:
        stems = defaultdict(set)
        for stem, _ in self._by_stem:
            stems[re.sub(r"[^-\w.]", "", stem.replace(" ", "_"))].add(stem)
        return {uploaded: originals.pop() for uploaded, originals in stems.items() if len(originals) == 1}

    def _folders_of(self, path: Path) -> tuple[str, ...]:
        parent = path.parent
        if parent not in self._folders:
            self._folders[parent] = tuple(map(_folder_key, self.parts(path)))
        return self._folders[parent]


def _folder_key(name: str) -> str:
    """Return the key under which folders match, so that `valid` is the same folder as `val2017`."""
    if split := split_named(name):
        return split
    return normalize_name(name)
