"""What people call the columns of a table."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from edgeplant.data.names import normalize_name
from edgeplant.runtime.errors import EdgeplantError

# Names without spaces or punctuation, the likeliest first.
PHOTO = (
    "filepath",
    "imagepath",
    "path",
    "filename",
    "filenames",
    "imagefilename",
    "imagefile",
    "file",
    "imagename",
    "image",
    "images",
    "img",
    "imgpath",
    "imgname",
    "photo",
    "picture",
    "fname",
    "imageid",
    "id",
    "name",
)
SURE_LABEL = ("label", "labels", "class", "classes", "classname", "labelname")  # no class is called one of these
LABEL = (*SURE_LABEL, "category", "disease", "diagnosis", "target", "categoryname", "classid", "categoryid", "tags")
SPLIT = ("split", "set", "subset", "dataset", "partition")
ROW_NUMBERS = frozenset({"", "unnamed0", "index", "id", "no", "row"})
# A table with one of these marks regions, so its labels are not those of whole photos.
GEOMETRY = re.compile(
    r"[xy](min|max|tl|br|[12]|cent(er|re))|cent(er|re)[xy]|c[xy]|bbox(es|[xy])?|box1|boxes(string)?|boundingbox(es)?"
    r"|regionshapeattributes|encodedpixels|rle|polygons?|segmentation|points|geometry"
)
FIRST_GEOMETRY = re.compile("xmin|bbox|bboxx|regionshapeattributes")  # under the first rules
# A table with no other columns describes its photos, and does not label them.
FACTS = re.compile(
    r"(image|file|gps)?(lat(itude)?|lon(g|gitude)?|alt(itude)?|date|time|datetime|timestamp|width|height|size|bytes"
    r"|md5|sha\d*|hash|checksum|url|licen[cs]e|author|photographer|credit|camera)"
)


def key(name: str) -> str:
    """Return the spelling under which column names match."""
    return re.sub(r"[\W_]", "", normalize_name(name))


def find_column(where: object, header: Sequence[str], names: Sequence[str]) -> int | None:
    """Return the index of the column with the first of `names` that the header has."""
    keys = list(map(key, header))
    name = next((name for name in names if name in keys), None)
    if name and keys.count(name) > 1:
        raise EdgeplantError(f"{where} has two columns called {name}. Remove or rename one.")
    return keys.index(name) if name else None


def heads_labels(cells: Iterable[str]) -> bool:
    """Tell whether one of these cells is what people call a column of classes, or of a box's corner."""
    return any(name in LABEL or name in ("xmin", "x1", "bbox") for name in map(key, cells))
