"""This table says where each public dataset is kept, and how it becomes a folder that our readers open."""

from __future__ import annotations

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element, ParseError, SubElement, tostring

from defusedxml.ElementTree import fromstring

from edgeplant.data.dataset import SPLITS, Skipped
from edgeplant.data.download import Archive
from edgeplant.data.safe_names import class_folders, unique_names
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.runtime.files import write_csv
from edgeplant.runtime.photos import is_photo, read_header
from edgeplant.runtime.progress import track

_STRESSES = ("healthy", "miner", "rust", "phoma", "cercospora")  # in the order of BRACOL's codes
_SYMPTOM_FOLDERS = dict(zip(("1_health", "2_miner", "3_rust", "4_phoma", "5_cercospora"), _STRESSES, strict=True))
_OWN_CROP = re.compile(r"\d+(_\d+){4}")  # leaf, x, y, width, height


@dataclass
class Unpacker:
    """Copies files from an archive into a folder, and records what it left out or mended."""

    archive: Archive
    folder: Path
    photos: dict[str, Path] = field(default_factory=dict)  # path in the archive -> the file written
    left_out: list[Skipped] = field(default_factory=list)
    mended: list[Skipped] = field(default_factory=list)

    def leave_out(self, path: object, reason: str) -> None:
        self.left_out.append(Skipped(str(path), reason))

    def copy(self, path: str | PurePosixPath, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(self.archive.read(path))

    def copy_photos(self, folders: Mapping[PurePosixPath, str]) -> dict[PurePosixPath, Path]:
        """Put each photo in its folder under a portable name. Returns those that are readable."""
        wanted: dict[str, dict[str, str]] = defaultdict(dict)
        for path, folder in folders.items():
            wanted[folder][str(path)] = path.stem
        stems = {key: stem for names in wanted.values() for key, stem in unique_names(names).items()}
        written = {}
        for path, folder in track(folders.items(), "Unpacking", len(folders)):
            target = self.folder / folder / (stems[str(path)] + path.suffix)
            self.copy(path, target)
            try:
                read_header(target)
            except PhotoError as error:
                target.unlink()
                self.leave_out(path, error.reason)
                continue
            written[path] = target
            self.photos[str(path)] = target
        return written

    def photos_below(self, folder: str) -> list[PurePosixPath]:
        return [path for path in self.archive.below(folder) if is_photo(Path(path.name))]


def _plantdoc(unpacker: Unpacker) -> None:
    """Unpack TRAIN/ and TEST/, whose photos lie beside Pascal VOC files and are named after web addresses."""
    folders = {}
    for split in ("train", "test"):
        photos = unpacker.photos_below(split.upper())
        unpaired = dict.fromkeys(path for path in unpacker.archive.below(split.upper()) if path.suffix == ".xml")
        for path in photos:
            if path.with_suffix(".xml") in unpaired:
                del unpaired[path.with_suffix(".xml")]
                folders[path] = split
            else:
                unpacker.leave_out(path, "it has no annotation file")
        for path in unpaired:
            unpacker.leave_out(path, "its photo is not in the repository")
    for path, photo in unpacker.copy_photos(folders).items():
        annotation = path.with_suffix(".xml")
        try:
            root = fromstring(unpacker.archive.read(annotation))
            unpacker.mended += [Skipped(str(annotation), what) for what in _mend_voc(root, photo)]
            photo.with_suffix(".xml").write_bytes(tostring(root, encoding="utf-8"))
        except (ParseError, ValueError, LookupError) as error:
            unpacker.photos.pop(str(path)).unlink()
            unpacker.leave_out(path, f"its annotation is unusable: {error}")


def _mend_voc(root: Element, photo: Path) -> list[str]:
    """Point an annotation at its renamed photo, and repair what has one clear repair. Returns the repairs."""
    mended = []
    for element in (*root.findall("filename"), *root.findall("path"), *root.findall("folder")):
        root.remove(element)
    SubElement(root, "filename").text = photo.name
    if not all(float(root.findtext(f"size/{side}") or 0) for side in ("width", "height")):
        mended.append("the photo's size was missing, and is filled in")
        for element in root.findall("size"):
            root.remove(element)
        size = SubElement(root, "size")
        width, height = read_header(photo).size_wh
        SubElement(size, "width").text = str(width)
        SubElement(size, "height").text = str(height)
    for item in root.findall("object"):
        left, top, right, bottom = (float(item.findtext(f"bndbox/{k}", "")) for k in ("xmin", "ymin", "xmax", "ymax"))
        if right <= left or bottom <= top:
            mended.append("a box with no area is removed")
            root.remove(item)
    return mended


def _plantdoc_classes(unpacker: Unpacker) -> None:
    photos = [path for split in SPLITS for path in unpacker.photos_below(split) if len(path.parts) == 3]
    classes = class_folders(path.parts[1] for path in photos)
    unpacker.copy_photos({path: f"{path.parts[0]}/{classes[path.parts[1]]}" for path in photos})


def _bracol_symptoms(unpacker: Unpacker) -> None:
    folders = {}
    for split in SPLITS:
        for path in unpacker.photos_below(f"classification/dataset/symptom/{split}"):
            if path.parent.name not in _SYMPTOM_FOLDERS:
                unpacker.leave_out(path, "it is in none of BRACOL's five classes")
            elif not _OWN_CROP.fullmatch(path.stem):
                unpacker.leave_out(path, "it is not cut from a BRACOL leaf (the makers added crops from Digipathos)")
            else:
                folders[path] = f"{split}/{_SYMPTOM_FOLDERS[path.parent.name]}"
    unpacker.copy_photos(folders)


def _bracol_leaves(unpacker: Unpacker) -> None:
    table = "classification/dataset/dataset.csv"
    rows = csv.DictReader(io.StringIO(unpacker.archive.read(table).decode("utf-8-sig", errors="replace")))
    codes = {str(code): stress for code, stress in enumerate(_STRESSES)}
    try:
        labels = {row["id"]: (codes[row["predominant_stress"]], row["severity"]) for row in rows}
    except (KeyError, csv.Error) as error:
        where = f"{table} in {unpacker.archive.url}, line {rows.line_num}"
        raise EdgeplantError(f"{where}: expected id, predominant_stress (0 to 4) and severity. Check --url.") from error
    photos = unpacker.photos_below("classification/dataset/leaf")
    for path in photos:
        if path.stem not in labels:
            unpacker.leave_out(path, "no one stress predominates on it")
    for leaf in sorted(labels.keys() - {path.stem for path in photos}):
        unpacker.leave_out(f"{table}, leaf {leaf}", "its photo is not in the repository")
    written = unpacker.copy_photos({path: "images" for path in photos if path.stem in labels})
    lines = [(f"images/{photo.name}", *labels[path.stem]) for path, photo in written.items()]
    write_csv(unpacker.folder / "labels.csv", ("filename", "label", "severity_grade"), lines)


def _bracol_lesions(unpacker: Unpacker) -> None:
    root = "segmentation/dataset"
    unpacker.copy(f"{root}/annotations-info.txt", unpacker.folder / "annotations-info.txt")
    masks = {}
    folders = {}
    for split in SPLITS:
        for path in unpacker.photos_below(f"{root}/images/{split}"):
            mask = PurePosixPath(root, "annotations", split, f"{path.stem}_mask.png")
            if mask in unpacker.archive.files:
                masks[path] = mask
                folders[path] = f"images/{split}"
            else:
                unpacker.leave_out(path, "it has no mask")
    for path, photo in unpacker.copy_photos(folders).items():
        unpacker.copy(masks[path], unpacker.folder / "masks" / photo.parent.name / f"{photo.stem}_mask.png")
    for path in sorted(set(unpacker.photos_below(f"{root}/annotations")) - set(masks.values())):
        unpacker.leave_out(path, "its photo is not in the repository")


@dataclass(frozen=True)
class PublicDataset:
    """A dataset that `edgeplant data fetch` can download."""

    repository: str  # on GitHub
    revision: str
    credit: str
    unpack: Callable[[Unpacker], None]

    @property
    def url(self) -> str:
        return f"https://github.com/{self.repository}/archive/{self.revision}.zip"


_PLANTDOC = (
    "PlantDoc was collected and labelled by Davinder Singh, Naman Jain, Pranjali Jain, Pratik Kayal, Sudhakar Kumawat "
    'and Nipun Batra: "PlantDoc: A Dataset for Visual Plant Disease Detection", CoDS-COMAD 2020, '
    "doi 10.1145/3371158.3371196. Licence: CC BY 4.0, https://creativecommons.org/licenses/by/4.0/"
)
_BRACOL = (
    "BRACOL was collected and labelled by Krohling, Esgario and Ventura (2019). Their paper: "
    '"Deep Learning for Classification and Severity Estimation of Coffee Leaf Biotic Stress", '
    "Computers and Electronics in Agriculture. Licence of the repository: MIT."
)

PUBLIC_DATASETS = {
    "plantdoc": PublicDataset(
        "pratikkayal/PlantDoc-Object-Detection-Dataset",
        "4730a233a555b30ee98e0879c63ad25d82407455",
        _PLANTDOC,
        _plantdoc,
    ),
    "plantdoc-classes": PublicDataset(
        "pratikkayal/PlantDoc-Dataset", "5467f6012d78d1c446145d5f582da6096f852ae8", _PLANTDOC, _plantdoc_classes
    ),
    "bracol": PublicDataset("esgario/lara2018", "master", _BRACOL, _bracol_symptoms),
    "bracol-leaves": PublicDataset("esgario/lara2018", "master", _BRACOL, _bracol_leaves),
    "bracol-lesions": PublicDataset("esgario/lara2018", "master", _BRACOL, _bracol_lesions),
}
