"""Read the VGG Image Annotator (VIA) 1 and 2: its JSON export, its project file and its CSV export."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgeplant.data.dataset import Shape
from edgeplant.data.names import normalize_name
from edgeplant.data.readers.folder import Folder
from edgeplant.data.readers.reading import (
    Entry,
    Reading,
    blaming,
    box,
    class_name,
    ellipse,
    log,
    mentions,
    number,
    outline,
    points_of,
)
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.text import read_json, read_table

_LABEL = ("label", "labels", "class", "category", "disease", "name", "type")
_UNNAMED = "lesion"


@dataclass(frozen=True)
class _Regions:
    """One photo's regions, each with where it is written, its geometry and its attributes."""

    name: str
    regions: list[tuple[str, dict[str, Any], dict[str, Any]]] = field(default_factory=list)


def read(folder: Folder, settings: DataSettings) -> Reading:
    reading = Reading("shapes")
    exports = {}
    for file in folder.annotations(".json"):
        if mentions(file, '"regions"', '"_via_settings"'):
            exports[file] = _from_json(file)
    for file in folder.annotations(".csv"):
        if mentions(file, "region_shape_attr", "region shape attr"):
            exports[file] = _from_csv(file)
    seen: dict[Path, set[object]] = {}
    for file, photos in exports.items():
        if photos:
            reading.used.add(file)
        attribute = _class_attribute(file, photos, settings)
        for listed in photos:
            photo = folder.photo_named(listed.name, file, where=file)
            if photo is None:
                reading.lacks_photo(listed.name, file)
                continue
            shapes = []
            for where, geometry, attributes in listed.regions:
                with blaming(where):
                    label = _UNNAMED if attribute is None else _class_of(attributes[attribute])
                    if shape := _shape(label, geometry):
                        shapes.append(shape)
            # Importing a file into the project that it came from doubles every region.
            unique = {_identity(shape): shape for shape in shapes}
            if repeats := len(shapes) - len(unique):
                log.warning("%s repeats %d regions of %s exactly. Each is read once.", file, repeats, listed.name)
            # People keep the project beside its exports. Those that agree are one annotation.
            if seen.get(photo) != unique.keys():
                seen[photo] = set(unique)
                entry = Entry(photo, file, split=folder.split_of(photo, file), shapes=tuple(unique.values()))
                reading.add_drawn(entry, len(listed.regions) - repeats)
    return reading


def _identity(shape: Shape) -> object:
    """Return a key that is equal for shapes that were drawn exactly alike."""
    return shape.label, shape.xyxy, *(points.tobytes() for points in shape.polygons)


def _from_json(file: Path) -> list[_Regions]:
    document = read_json(file)
    items = document.get("_via_img_metadata", document) if isinstance(document, dict) else None
    photos: list[_Regions] = []
    if not isinstance(items, dict) or not any(isinstance(item, dict) and "regions" in item for item in items.values()):
        return photos
    for key, item in items.items():
        with blaming(f"{file}, {key}"):
            photo = _Regions(str(item["filename"]))
            photos.append(photo)
            regions = item["regions"]
            for index, region in enumerate(regions.values() if isinstance(regions, dict) else regions, 1):
                where = f"{file}, region {index} of {photo.name}"
                photo.regions.append((where, dict(region["shape_attributes"]), dict(region["region_attributes"])))
    return photos


def _from_csv(file: Path) -> list[_Regions]:
    table = read_table(file, lambda cells: "region_shape_attributes" in map(_column, cells))
    if table is None:
        return []
    header = list(map(_column, table.header))
    photos: dict[str, _Regions] = {}
    for line, cells in table.rows:
        row = dict(zip(header, cells, strict=True))
        where = f"{file}, line {line}"
        with blaming(where):
            photo = photos.setdefault(row["filename"], _Regions(row["filename"]))
            if geometry := dict(json.loads(row["region_shape_attributes"])):
                photo.regions.append((where, geometry, dict(json.loads(row["region_attributes"]))))
    return list(photos.values())


def _column(name: str) -> str:
    return normalize_name(name).lstrip("#").replace(" ", "_").replace("file_name", "filename")


def _class_attribute(file: Path, photos: list[_Regions], settings: DataSettings) -> str | None:
    """Find the attribute that holds the class, which users name. Projects with one class may have none."""
    regions = [attributes for photo in photos for _, _, attributes in photo.regions]
    names = {
        normalize_name(name): name
        for attributes in regions
        for name, value in attributes.items()
        if value not in ("", {})
    }
    if regions and not names and not settings.label_column:
        log.warning("The regions in %s have no class, so each is a %r.", file, _UNNAMED)
    if not regions or not (names or settings.label_column):
        return None
    if settings.label_column:
        wanted = [normalize_name(settings.label_column)]
    elif len(names) == 1:
        wanted = list(names)
    else:
        wanted = list(_LABEL)
    found = [names[name] for name in wanted if name in names]
    if len(found) != 1:
        raise EdgeplantError(
            f"The regions in {file} have the attributes {', '.join(names.values()):.200}. "
            "Say which holds the class, as in --set data.label_column=NAME."
        )
    return found[0]


def _class_of(value: Any) -> str:
    """Return the class in an attribute: a text or radio value, or a checkbox's one ticked option."""
    if isinstance(value, dict):
        ticked = [option for option, on in value.items() if on]
        if len(ticked) != 1:
            raise ValueError(f"a region needs one class, and {len(ticked)} are ticked")
        value = ticked[0]
    return class_name(value)


def _shape(label: str, geometry: dict[str, Any]) -> Shape | None:
    def numbers(*keys: str) -> list[float]:
        return [number(geometry[key]) for key in keys]

    kind = normalize_name(geometry["name"])
    if kind == "rect":
        x, y, width, height = numbers("x", "y", "width", "height")
        return box(label, x, y, x + width, y + height)
    if kind == "circle":
        x, y, radius = numbers("cx", "cy", "r")
        return ellipse(label, x, y, radius, radius)
    if kind == "ellipse":
        x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
        return ellipse(label, x, y, radius_x, radius_y, number(geometry.get("theta", 0)))
    if kind not in ("polygon", "polyline", "point"):
        raise ValueError(f"the shape {kind!r} is not one of VIA's")
    if kind != "polygon":
        return None
    if len(geometry["all_points_x"]) != len(geometry["all_points_y"]):
        raise ValueError("all_points_x and all_points_y differ in length")
    points = points_of(list(zip(geometry["all_points_x"], geometry["all_points_y"], strict=True)))
    return outline(label, [points]) if len(points) >= 3 else None
