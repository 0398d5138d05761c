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
    painted,
    points_of,
    stated_size,
    turned_box,
)
from edgeplant.runtime.errors import EdgeplantError, require
from edgeplant.runtime.photos import is_photo, read_photo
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
        if mentions(file, "<annotations"):  # CVAT's own, which may be far larger
            continue
        root = parse_xml(file, MAX_XML_MB)
        if root.tag != "annotation" or root.find("object/robndbox") is not None:
            continue
        name = _text(root, "filename")
        photo = folder.photo_for_sidecar(file, name)
        if photo is None:
            reading.lacks_photo(name if name else file, file)
            continue
        with blaming(f"{file}, size"):
            stated_wh = stated_size(_text(root, "size/width"), _text(root, "size/height"))
        shapes = []
        for index, element in enumerate(root.findall("object"), 1):
            with blaming(f"{file}, object {index}"):
                if _text(element, "deleted") != "1":
                    shapes.append(
                        _shape(element) if element.find("segm") is None else _masked(root, element, file, reading)
                    )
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


def parse_xml(file: Path, most_mb: int) -> Element:
    """Parse a file, with its tags in lower case and without their namespaces."""
    try:
        root: Element = require("defusedxml.ElementTree").fromstring(read_bytes(file, most_mb).lstrip())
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
    degrees = _text(element, "attributes/attribute[name='rotation']/value")
    return turned_box(_box(label, element, "bndbox"), degrees)


def _box(label: str, element: Element, path: str) -> Shape:
    corners = {name: _text(element, f"{path}/{name}") for name in ("xmin", "ymin", "xmax", "ymax")}
    if missing := [name for name, text in corners.items() if not text]:
        raise KeyError(f"{path}/{missing[0]}")
    return box(label, *map(number, corners.values()))


def _masked(root: Element, element: Element, file: Path, reading: Reading) -> Shape:
    """Read an object of LabelMe 3, as CVAT exports it: a box, and an image in `Masks` of the photo or of that box."""
    stated = _box(class_name(_text(element, "name")), element, "segm/box")
    name = Path(_text(element, "segm/mask").replace("\\", "/")).name
    places = (file.parent / "Masks" / name, file.parent / name, file.parent.parent / "Masks" / name)
    path = next((place for place in places if place.is_file()), None)
    if path is None:
        raise ValueError(f"its mask {name!r} is not in the folder Masks")
    reading.other_images.add(path)
    patch = read_photo(path).max(axis=2) > 0
    size_wh = stated_size(_text(root, "imagesize/ncols"), _text(root, "imagesize/nrows"))
    corner_xy = (0, 0) if patch.shape[::-1] == size_wh else (round(stated.xyxy[0]), round(stated.xyxy[1]))
    return painted(stated.label, patch, corner_xy, size_wh) or stated
