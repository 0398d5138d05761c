"""A dataset's files, and finding the photo that an annotation means."""

from __future__ import annotations

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from edgeplant.data.names import normalize_name, split_among, split_in_stem, split_named
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.photos import is_photo, walk_files

ANNOTATION_FOLDERS = frozenset({"annotations", "annotation", "ann", "labels", "label"})
_MASK_WORDS = "masks?|labels?|annotations?|ann|seg|segmentations?|gt|ground[ _-]?truths?"
MASK_STEM = re.compile(rf"(.+?)[ ._-](?:{_MASK_WORDS})", re.IGNORECASE)
_MASK_FOLDER = re.compile(
    rf"(?!seg\w*[ _-](?:images|imgs|photos)$)(?:.*[ _-])?(?:{_MASK_WORDS})(?:[ _-].*)?|segmentation(?:class|object).*",
    re.IGNORECASE,
)


def absolute(path: Path) -> Path:
    """With no `..` in it, and links left as they are."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def shared_depth(paths: Iterable[Sequence[str]]) -> int:
    """How many leading parts all of the paths have in common."""
    return len(list(itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))))


class Folder:
    """The files below a dataset's root. If the user named one annotation file, that is `only`."""

    def __init__(self, root: Path, files: Iterable[Path], only: Path | None = None) -> None:
        self.root, self.only, self.files = root, only, tuple(files)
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
        """The folder for a DATA argument. A file in `annotations/` has its photos one level up."""
        if path.is_dir():
            return cls(path, walk_files(path))
        root = path.parent.parent if normalize_name(path.parent.name) in ANNOTATION_FOLDERS else path.parent
        return cls(root, walk_files(root), path)

    @cached_property
    def masks(self) -> frozenset[Path]:
        """The images whose name or folder says that they are masks."""
        places = {self.parts(image) for image in self.photos}
        wrappers = shared_depth(places)  # a folder that holds everything, such as `leaf_segmentation`, says nothing
        named = {place for place in places if any(map(_MASK_FOLDER.fullmatch, place[wrappers:]))}
        return frozenset(
            image for image in self.photos if self.parts(image) in named or MASK_STEM.fullmatch(image.stem)
        )

    def annotations(self, *suffixes: str) -> list[Path]:
        """The files of these types that a reader may take as annotations."""
        return [path for path in ([self.only] if self.only else self.files) if path.suffix.lower() in suffixes]

    def parts(self, path: Path) -> tuple[str, ...]:
        """The folders between the root and a file; none if it lies elsewhere."""
        depth, parts = len(self.root.parts), path.parts
        return parts[depth:-1] if parts[:depth] == self.root.parts else ()

    def split_of(self, photo: Path, listing: Path | None = None) -> str | None:
        """The split that a photo's folders name, or else the name or folders of the file that lists it.

        Where there is such a file for each split, they decide: people split a folder called `train` that way.
        """
        named = split_among(self.parts(photo))
        if listing is None:
            return named
        if (own := split_in_stem(listing.stem)) and len(self._listed_splits[listing.parent, listing.suffix]) > 1:
            return own
        return named or own or split_among(self.parts(listing))

    @cached_property
    def _listed_splits(self) -> dict[tuple[Path, str], set[str]]:
        """(folder, suffix) -> the splits that such files are named for."""
        splits = defaultdict(set)
        for file in self.files:
            if file not in self._photos and (split := split_in_stem(file.stem)):
                splits[file.parent, file.suffix].add(split)
        return splits

    def nearest(self, candidates: Iterable[Path], file: Path) -> Path | None:
        """The candidate that shares the most leading folders with a file; of those, the least deep."""
        return max(
            candidates,
            key=lambda path: (shared_depth([path.parts[:-1], file.parts[:-1]]), -len(path.parts)),
            default=None,
        )

    def photo_for(self, file: Path, stem: str | None = None) -> Path | None:
        """The photo with the same stem as a per-photo annotation file."""
        return self._closest(stem or file.stem, "", self._folders_of(file), file, file)

    def photo_named(self, written: str, file: Path, where: object, split: str | None = None) -> Path | None:
        """The photo that `file` names, perhaps by a path on another machine, in other case, or with no extension."""
        name = Path(written.strip().replace("\\", "/"))
        nearby = [absolute(base / name) for base in (file.parent, self.root)]
        if found := next((path for path in nearby if path in self._photos), None):
            return found
        outside = next((path for path in nearby if is_photo(path) and os.path.isfile(path)), None)  # noqa: PTH113
        if outside and not name.is_absolute():
            return outside
        stem, suffix = (name.stem, name.suffix) if is_photo(name) else (name.name, "")
        folders = (*self._folders_of(file), *map(_folder_key, name.parts[-2:-1]))
        hints = (*map(_folder_key, name.parts[:-1]), normalize_name(file.stem), split or split_in_stem(file.stem) or "")
        return self._closest(stem, suffix, folders, file, where, hints) or outside

    def _closest(
        self, stem: str, suffix: str, folders: tuple[str, ...], file: Path, where: object, hints: tuple[str, ...] = ()
    ) -> Path | None:
        # An annotation under day1/ or train/ never takes a photo from day2/ or val/, even if its own is gone.
        required = self._photo_folders.intersection(folders)
        shortest = min((self._by_stem.get((normalize_name(stem), folder), []) for folder in ("", *required)), key=len)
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

    def _folders_of(self, path: Path) -> tuple[str, ...]:
        if (parent := path.parent) not in self._folders:
            self._folders[parent] = tuple(map(_folder_key, self.parts(path)))
        return self._folders[parent]


def _folder_key(name: str) -> str:
    return split_named(name) or normalize_name(name)
