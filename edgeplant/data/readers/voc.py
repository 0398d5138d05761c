"""Read Pascal VOC: an XML file per photo, with splits from folders or from `ImageSets/Main`."""

from __future__ import annotations

from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from edgeplant.data.dataset import SPLITS, Shape
from edgeplant.data.names import normalize_name, split_named
from edgeplant.data.readers.folder import Folder
from edgeplant.data.readers.reading import (
    Entry,
    Reading,
    blaming,
    box,
    class_name,
    mentions,
    number,
    outline,
    points_of,
    stated_size,
    turned_box,
)
from edgeplant.runtime.errors import EdgeplantError, require
from edgeplant.runtime.photos import is_photo
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.text import read_bytes, read_lines

MAX_XML_MB = 20


def read(folder: Folder, settings: DataSettings) -> Reading:
    reading = Reading("shapes")
    files = [
        file
        for file in folder.annotations(".xml")
        if mentions(file, "<annotation", ":annotation", "bndbox")
        or (not file.stat().st_size and folder.photo_for(file))
    ]
    splits = image_sets(folder, "main") if files else {}
    for file in files:
        root = _parse(file)
        if root.tag != "annotation":
            if root.tag == "annotations" and len(files) == 1 and not folder.annotations(".json", ".txt"):
                raise EdgeplantError(f"{file} is in CVAT's own format. Export the task as COCO or Pascal VOC.")
            continue
        name = _text(root, "filename")
        photo = folder.photo_for_sidecar(file, name)
        if photo is None:
            reading.lacks_photo(name if name else file, file)
            continue
        shapes = []
        for index, element in enumerate(root.findall("object"), 1):
            with blaming(f"{file}, object {index}"):
                shapes.append(_shape(element))
        with blaming(f"{file}, size"):
            stated_wh = stated_size(_text(root, "size/width"), _text(root, "size/height"))
        split = find_split(folder, photo, file, splits)
        reading.entries.append(Entry(photo, file, split=split, shapes=tuple(shapes), stated_wh=stated_wh))
    return reading


def image_sets(folder: Folder, task: str) -> dict[tuple[Path, str], str]:
    """Read `ImageSets/TASK/SPLIT.txt` into (the folder that holds ImageSets, a photo's listed name) -> split."""
    lists = [file for file in folder.files if [part.lower() for part in file.parts[-3:-1]] == ["imagesets", task]]
    splits = {}
    for split in ("trainval", *reversed(SPLITS)):  # later ones win
        for file in lists:
            if split not in (split_named(file.stem), file.stem.lower()):
                continue
            for _, text in read_lines(file):
                name = Path(text.replace("\\", "/"))
                if is_photo(name):
                    name = name.with_suffix("")
                for key in (name.name, "/".join(name.parts[-2:])):  # with its folder too, since stems can repeat
                    splits[file.parents[2], normalize_name(key)] = split if split in SPLITS else "train"
    return splits


def find_split(folder: Folder, photo: Path, annotation: Path, splits: dict[tuple[Path, str], str]) -> str | None:
    """Return the split that the photo's folders name, or else the annotation's, or else that `image_sets` lists."""
    for path in (photo, annotation):
        if split := folder.split_of(path):
            return split
    if not splits:
        return None
    for key in (normalize_name(f"{photo.parent.name}/{photo.stem}"), normalize_name(photo.stem)):
        for above in photo.parents:
            if (above, key) in splits:
                return splits[above, key]
    return None


def _parse(file: Path) -> Element:
    try:
        root: Element = require("defusedxml.ElementTree").fromstring(read_bytes(file, MAX_XML_MB).lstrip())
    except (ParseError, ValueError, LookupError) as error:  # ValueError: entities, or an encoding that it lacks
        raise EdgeplantError(f"{file} is not valid XML: {error}. Correct it, or save it again as UTF-8.") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def _text(element: Element, path: str) -> str:
    return element.findtext(path, default="").strip()


def _shape(element: Element) -> Shape:
    """Read an object. Corners are taken as written: LabelImg and later tools count from 0, though VOC counts from 1."""
    label = class_name(_text(element, "name"))
    polygon = element.find("polygon")
    if polygon is not None:  # Roboflow's <x1>, <y1>, <x2>... or LabelMe's <pt>
        points = points_of([number(leaf.text) for leaf in polygon.iter() if leaf.tag[:1] in "xy"])
        if len(points) >= 3:
            return outline(label, [points])
    corners = {name: _text(element, f"bndbox/{name}") for name in ("xmin", "ymin", "xmax", "ymax")}
    if missing := [name for name, text in corners.items() if not text]:
        raise KeyError(f"bndbox/{missing[0]}")
    degrees = _text(element, "attributes/attribute[name='rotation']/value")
    return turned_box(box(label, *map(number, corners.values())), degrees)
