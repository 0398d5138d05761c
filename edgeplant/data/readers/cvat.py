"""Read CVAT's own XML, "CVAT for images 1.1": boxes, polygons, ellipses, masks and tags."""

from __future__ import annotations

import math
from dataclasses import replace
from xml.etree.ElementTree import Element

import numpy as np

from edgeplant.data.dataset import Shape
from edgeplant.data.names import split_named
from edgeplant.data.readers.folder import Folder
from edgeplant.data.readers.forms import known_form
from edgeplant.data.readers.reading import (
    Entry,
    Reading,
    blaming,
    box,
    class_name,
    ellipse,
    mentions,
    number,
    outline,
    painted,
    points_of,
    regions_or_tags,
    stated_size,
    turned_box,
)
from edgeplant.data.readers.voc import parse_xml
from edgeplant.runtime.photos import MAX_PIXELS
from edgeplant.store.data_settings import DataSettings

MAX_XML_MB = 200  # one file holds the whole dataset


def read(folder: Folder, settings: DataSettings) -> Reading:
    reading = Reading("shapes")
    tagged = []
    for file in folder.annotations(".xml"):
        if not mentions(file, "<annotations") or known_form(file):
            continue
        root = parse_xml(file, MAX_XML_MB)
        images = root.findall("image")
        if not images:
            continue
        with blaming(f"{file}, labels"):
            declared = [label for label in root.iterfind("meta//labels/label") if label.findtext("type") != "tag"]
            reading.classes += [
                class_name(label.findtext("name")) for label in declared if not label.findtext("parent")
            ]
        for image in images:
            where = f"{file}, image {image.get('name', image.get('id'))}"
            with blaming(where):
                name = image.attrib["name"]
                split = split_named(image.get("subset", ""))
                stated_wh = stated_size(image.get("width"), image.get("height"))
                drawn = [_shape(element, stated_wh) for element in image if element.tag != "tag"]
                tags = tuple(dict.fromkeys(class_name(tag.attrib["label"]) for tag in image.iterfind("tag")))
            photo = folder.photo_named(name, file, where, split)
            if photo is None:
                reading.lacks_photo(name, file)
                continue
            entry = Entry(photo, file, split=split or folder.split_of(photo, file), stated_wh=stated_wh)
            reading.add_drawn(replace(entry, shapes=tuple(filter(None, drawn))), len(drawn))
            tagged.append(replace(entry, labels=tags))
    return regions_or_tags(reading, tagged)


def _shape(element: Element, size_wh: tuple[int, int] | None) -> Shape | None:
    """Return the shape of a drawn element, or None for points, lines, skeletons and cuboids."""

    def numbers(*names: str) -> list[float]:
        return [number(element.attrib[name]) for name in names]

    label = class_name(element.attrib["label"])
    if element.tag == "box":
        return turned_box(box(label, *numbers("xtl", "ytl", "xbr", "ybr")), element.get("rotation"))
    if element.tag == "polygon":
        points = points_of([pair.split(",") for pair in element.attrib["points"].split(";")])
        return outline(label, [points]) if len(points) >= 3 else None
    if element.tag == "ellipse":
        x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
        return ellipse(label, x, y, radius_x, radius_y, math.radians(number(element.get("rotation", 0))))
    if element.tag == "mask":
        left, top, width, height = map(round, numbers("left", "top", "width", "height"))
        return painted(label, _decode_runs(element.attrib["rle"], width, height), (left, top), size_wh)
    return None


def _decode_runs(text: str, width: int, height: int) -> np.ndarray:
    """Decode run lengths that go row by row, and start with background, to (height, width) bool."""
    runs = [int(run) for run in text.split(",")]
    if width * height > MAX_PIXELS or min(runs) < 0 or sum(runs) != width * height:
        raise ValueError(f"a mask's run lengths do not add up to {width}x{height} pixels")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
