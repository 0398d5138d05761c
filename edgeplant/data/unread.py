"""Account for the files that no reader used: say what each is, and what to do about it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from edgeplant.data.dataset import Skipped
from edgeplant.data.names import listed, split_in_stem
from edgeplant.data.readers.class_numbers import numbered_names
from edgeplant.data.readers.columns import heads_labels
from edgeplant.data.readers.folder import Folder
from edgeplant.data.readers.forms import TEXT_SUFFIXES, is_about_dataset, is_called_labels, known_form, names_photos
from edgeplant.data.readers.reading import Reading, Unread, head_of
from edgeplant.data.readers.sheets import NAME_THE_PHOTOS
from edgeplant.data.readers.yolo import has_rows
from edgeplant.runtime.photos import PHOTO_TYPES, is_photo, is_video
from edgeplant.store.workbooks import WORKBOOK_SUFFIXES

ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")
_RAW_PHOTOS = (".arw", ".cr2", ".cr3", ".dng", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".srw")
_OTHER_PHOTOS = (".gif", ".jxl", ".jp2", ".j2k", ".psd", ".ppm", ".pgm", ".pbm", ".tga", ".exr", ".dcm", ".jpe", ".mpo")
_PHOTO_STARTS = (b"\xff\xd8\xff", b"\x89PNG")
_AS_TABLE = "Save the labels as a CSV with the columns filename and label"
_AS_FILES = "Save the photos as files, and the labels as a CSV with the columns filename and label"
# By suffix: what such a file is, what to do, and whether it holds labels whatever it is called.
_BINARY = {
    **dict.fromkeys((".tfrecord", ".tfrecords", ".tfrec", ".record"), ("a TFRecord file", "Export it as COCO", True)),
    **dict.fromkeys((".arrow", ".feather"), ("an Arrow file", "Save the dataset as Parquet", True)),
    **dict.fromkeys((".npy", ".npz"), ("a NumPy array", _AS_FILES, False)),
    **dict.fromkeys((".h5", ".hdf5"), ("an HDF5 file", _AS_FILES, False)),
    **dict.fromkeys((".pkl", ".pickle"), ("a Python pickle, which is never opened", _AS_TABLE, False)),
    **dict.fromkeys((".rds", ".rdata", ".rda"), ("data of R", _AS_TABLE, False)),
    **dict.fromkeys((".sav", ".dta", ".sas7bdat"), ("data of SPSS, Stata or SAS", _AS_TABLE, False)),
    **dict.fromkeys((".db", ".sqlite", ".sqlite3", ".mdb", ".accdb"), ("a database", _AS_TABLE, False)),
    **dict.fromkeys((".doc", ".docx", ".odt", ".rtf", ".pdf"), ("a document", _AS_TABLE, False)),
    **dict.fromkeys((".geojson", ".shp", ".gpkg"), ("shapes of a GIS or of QuPath", "Convert them to COCO", False)),
    **dict.fromkeys(ARCHIVES, ("an archive", "Unpack it", False)),
    ".mat": ("data of MATLAB", f"{_AS_TABLE}, or the masks as PNG", False),
    ".roi": ("regions of ImageJ", "Save them as mask images", True),
    ".numbers": ("a spreadsheet of Apple's Numbers", "Export it as Excel or CSV", True),
    ".parquet": ("a Parquet file", "If it holds the labels, give it as DATA", False),
}
_LIST_WORDS = frozenset({"files", "filenames", "list", "images", "photos", "all", "exclude", "trainval", "default"})
_CHECKSUM = re.compile(r"[0-9a-f]{32,} +\*?")
_USE_IT = "If it is in a format that is read, give it as DATA. If not, save its labels as a CSV of filename and label"
_USE_THEM = "If that is in a format that is read, choose it with data.format. If not, export it as COCO"
_HEADER_CHARACTERS = 1000  # of a table, in which to look for the names of its columns
_MAX_KINDS = 10  # of file, in one message


def unread_photos(folder: Folder) -> list[Skipped]:
    """List the photos of a type that is not read, each with the reason."""
    skipped = []
    for file in folder.files:
        suffix = file.suffix.lower()
        if suffix in _RAW_PHOTOS:
            skipped.append(Skipped(str(file), "it is a camera's raw file; develop it to JPEG or TIFF"))
        elif suffix in _OTHER_PHOTOS:
            skipped.append(Skipped(str(file), f"{suffix} files are not read; save it as {PHOTO_TYPES}"))
        elif not is_photo(file) and suffix not in TEXT_SUFFIXES and file.is_file() and _starts_like_photo(file):
            skipped.append(Skipped(str(file), "its name does not end as a photo's does; add .jpg or .png"))
    return skipped


def _starts_like_photo(file: Path) -> bool:
    try:
        with file.open("rb") as opened:
            return opened.read(4).startswith(_PHOTO_STARTS)
    except OSError:
        return False


def unread_files(folder: Folder, readings: Sequence[Reading]) -> list[Unread]:
    """Describe what none of the readings used, and may hold labels or photos. A reader's own words come first."""
    used = {entry.file for reading in readings for entry in reading.entries}
    used.update(*(reading.used for reading in readings))
    explained: dict[Path, Unread] = {}
    for reading in readings:
        for each in reading.unread:
            explained.setdefault(each.path, each)
    # A workbook may have one sheet that was read and one that was not.
    found = [each for path, each in explained.items() if path not in used or path.suffix.lower() in WORKBOOK_SUFFIXES]
    for file in [folder.only] if folder.only else folder.files:
        if file in used or file in explained or is_photo(file) or not file.is_file():
            continue
        if unread := _identify(folder, file):
            found.append(unread)
    return found


def _identify(folder: Folder, file: Path) -> Unread | None:
    suffix = file.suffix.lower()
    if is_video(file):
        return Unread(file, "a video", "Save its frames as photos", is_labels=False)
    if is_about_dataset(file) or suffix not in {*TEXT_SUFFIXES, *WORKBOOK_SUFFIXES, *_BINARY}:
        return None
    if form := known_form(file):
        return form
    if suffix in _BINARY:
        what, remedy, always = _BINARY[suffix]
        return Unread(file, what, remedy, is_labels=always or is_called_labels(file) or folder.is_sidecar(file))
    if suffix not in WORKBOOK_SUFFIXES:
        return _identify_text(folder, file)
    if file.name.startswith("~$"):
        return None
    return Unread(file, "a workbook", "If it holds the labels, give it as DATA", is_labels=is_called_labels(file))


def _identify_text(folder: Folder, file: Path) -> Unread | None:
    suffix = file.suffix.lower()
    if folder.is_sidecar(file):
        return Unread(file, "named like a photo, and so probably its annotation", _USE_THEM)
    head = head_of(file)
    if not head.strip():
        is_labels = is_called_labels(file) or suffix in (".csv", ".tsv", ".json", ".jsonl", ".xml")
        return Unread(file, "an empty file, as a failed export leaves", "Export the labels again", is_labels)
    if re.search(r"(?m)^(# )?format_version:", head):
        return None  # one of our own exclusion lists, recipes or label maps
    if re.match(r'\{\s*"format_version":', head):
        return None  # one of our own records, as `suggest` writes beside its photos
    if suffix == ".txt" and has_rows(file):
        return Unread(file, "YOLO labels that match no photo's name", "Name each file as its photo is named")
    if names_photos(folder, head):
        return _identify_listing(folder, file, head)
    if numbered_names(folder, file) is not None or re.search(r"(?m)^\W*(class_)?names\b", head):
        return None
    if suffix in (".csv", ".tsv") and heads_labels(re.split(r"[,;\t|\n]", head[:_HEADER_CHARACTERS])):
        return Unread(file, "a table of labels that names none of the photos", NAME_THE_PHOTOS)
    return Unread(file, "called labels, but names none of the photos", _AS_TABLE) if is_called_labels(file) else None


def _identify_listing(folder: Folder, file: Path, head: str) -> Unread:
    """Describe a text that names photos. A bare list of them labels nothing, unless its own name could be a class."""
    lines = head.splitlines()[:-1] or head.splitlines()  # the last may be cut short
    if not all(_is_bare_name(folder, line) for line in lines) or head.lstrip().startswith(("[", "{")):
        return Unread(file, "a file that names photos", _USE_IT)
    words = re.findall("[a-z]+", file.stem.lower())
    is_plain_list = bool(split_in_stem(file.stem)) or not _LIST_WORDS.isdisjoint(words)
    remedy = "To use it as a split or a class, make one CSV with the columns filename, label and split"
    return Unread(file, "a list of photos", remedy, is_labels=not is_plain_list)


def _is_bare_name(folder: Folder, line: str) -> bool:
    """Tell whether a line holds a name and no more, but for a checksum or a comment."""
    name = _CHECKSUM.sub("", line).partition("#")[0].strip()
    return not re.search(r"[,;\t]", name) and (folder.has_photo(name) or not re.search(r'[\s"<:]', name))


def describe(root: Path, unread: Iterable[Unread]) -> str:
    """Return a line for each kind of file, with the names of the first ones and the remedy."""
    return "\n".join(_lines(root, unread))


def _lines(root: Path, unread: Iterable[Unread]) -> Iterator[str]:
    kinds = defaultdict(list)
    for each in sorted(unread, key=lambda each: not each.is_labels):
        path = each.path.relative_to(root) if each.path.is_relative_to(root) else each.path
        kinds[each.what, each.remedy].append(path.as_posix())
    for (what, remedy), names in list(kinds.items())[:_MAX_KINDS]:
        yield f"  {listed(names)}: {what}. {remedy}{'' if remedy.endswith('?') else '.'}"
    if rest := sum(map(len, list(kinds.values())[_MAX_KINDS:])):
        yield f"  and {rest:,} files of other kinds"
