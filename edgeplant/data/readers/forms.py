"""Recognise the forms of annotation that edgeplant does not read, and other text that names photos."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from edgeplant.data.readers.folder import ANNOTATION_FOLDERS, Folder, is_submission
from edgeplant.data.readers.reading import Unread, head_of
from edgeplant.runtime.photos import PHOTO_SUFFIXES

TEXT_SUFFIXES = frozenset(
    {".txt", ".csv", ".tsv", ".tab", ".json", ".jsonl", ".ndjson", ".manifest", ".xml", ".yaml", ".yml", ".lst", ".dat"}
)
PHOTO_ENDING = re.compile(rf"(?:{'|'.join(map(re.escape, PHOTO_SUFFIXES))})\b")
_ABOUT_DATASET = re.compile(r"(read_?me|licen[cs]e|credits?|citation|changelog|requirements)\b|.*(sums?|checksums)$")
_LABEL_WORD = re.compile(
    r"(?<![a-z])(labels?(?![ _-]?map)|labell?ed|annotations?|gt|(ground[ _-]?)?truth|targets)(?![a-z])"
)
_WORD = re.compile(r"""[^\s,;|"'<>/\\\[\]{}=:]+""")
_MIN_NAMED = 3  # photos, before a text that gives no extensions counts as naming them
_NUMBER = r"[-+]?[\d.]+(?:e[-+]?\d+)?"
_COCO = "Export it as COCO"
_COCO_OR_VOC = "Export it as COCO or Pascal VOC"


@dataclass(frozen=True)
class _Form:
    what: str
    remedy: str
    suffixes: tuple[str, ...]
    signs: tuple[str, ...]  # regular expressions, all of which its start holds, in lower case


_JSON = (".json", ".jsonl", ".ndjson", ".manifest")
_FORMS = (
    _Form(
        "oriented boxes in DOTA's form (Roboflow's YOLOv5 OBB)",
        "Export them as YOLOv8 OBB or COCO",
        (".txt",),
        (rf"(?m)^(?:{_NUMBER}[ ,]+){{8}}[^\W\d].*$",),
    ),
    _Form("boxes in KITTI's form", _COCO_OR_VOC, (".txt",), (rf"\A[^\W\d]\S*(?: {_NUMBER}){{14,15}}\s*(\n|\Z)",)),
    _Form(
        "boxes in the form of Keras's YOLO", _COCO_OR_VOC, (".txt",), (r"(?m)\.\w{3,4} \d+,\d+,\d+,\d+,\d+( |\s*$)",)
    ),
    _Form("boxes in WIDER Face's form", _COCO_OR_VOC, (".txt",), (r"\A.+\.(jpe?g|png)\s*\n\d+\s*\n[\d.]+ [\d.]+ ",)),
    _Form(
        "boxes in the form of Google's AutoML",
        _COCO_OR_VOC,
        (".csv",),
        (rf"(?m)^[^,\n]*,[^,\n]+\.\w{{3,4}},[^,\n]+,{_NUMBER},{_NUMBER},,,",),
    ),
    _Form(
        "tracks in the form CVAT for video",
        'Export the task as "CVAT for images"',
        (".xml",),
        ("<annotations", "<track "),
    ),
    _Form("turned boxes of roLabelImg", "Convert them to COCO polygons", (".xml",), ("<robndbox",)),
    _Form("annotations of Supervisely", _COCO, _JSON, ('"classtitle"|"geometrytype"',)),
    _Form("annotations of Supervisely", _COCO, _JSON, ('"size"', '"tags"', '"objects"', '"description"')),
    _Form("boxes in CreateML's form", _COCO_OR_VOC, _JSON, (r'"annotations?"', r'"coordinates"\s*:\s*{', '"label"')),
    _Form("annotations of VoTT", "Export them as Pascal VOC", _JSON, ('"assets?"', '"regions"', '"boundingbox"')),
    _Form("annotations of Labelbox", "Convert them to COCO", _JSON, ('"data_row"|"labeled data"|"datarow id"',)),
    _Form("annotations of V7 Darwin", _COCO, _JSON, ('darwin|"slot_names"', '"annotations"')),
    _Form(
        "annotations in Datumaro's form", _COCO, _JSON, ('"categories"', '"items"', '"label_id"|"dm_format_version"')
    ),
    _Form("a project of VIA 3", "Annotate with VIA 2, or convert it to COCO", _JSON, ('"vid_list"',)),
    _Form("a manifest of Amazon SageMaker", "Convert it to COCO, or to a CSV", _JSON, ('"source-ref"',)),
    _Form("prompts for a language model, as Roboflow exports them", _COCO, _JSON, (r'"prefix".*"suffix"|"messages"',)),
    _Form("a dataset of FiftyOne", _COCO, _JSON, ('"samples"', '"filepath"', '"_cls"')),
    _Form("polygons in Cityscapes' form", _COCO, _JSON, ('"imgheight"', '"polygon"')),
    _Form("annotations in Scalabel's form", _COCO, _JSON, ('"box2d"|"poly2d"',)),
)


def known_form(file: Path) -> Unread | None:
    """Say what a file is, if it is in a form that has a name and no reader."""
    if is_submission(file):
        what = "a Kaggle submission, whose labels are placeholders or a model's answers"
        return Unread(file, what, "Give the folder that holds it and train.csv", is_labels=False)
    head = head_of(file)
    if head.startswith("version https://git-lfs."):
        return Unread(file, "a Git LFS pointer, not the file itself", "Run `git lfs pull` in its repository")
    suffix = file.suffix.lower()
    for form in _FORMS:
        if suffix in form.suffixes and all(re.search(sign, head) for sign in form.signs):
            return Unread(file, form.what, form.remedy)
    return None


def is_about_dataset(file: Path) -> bool:
    """Tell whether a file's name or place says that it describes the dataset, and labels nothing."""
    in_image_sets = any(part.lower() == "imagesets" for part in file.parts[-3:-1])
    return in_image_sets or bool(_ABOUT_DATASET.match(file.stem.lower()))


def is_called_labels(file: Path) -> bool:
    """Tell whether a file's name, or its folder's, says that it holds labels."""
    return bool(_LABEL_WORD.search(file.stem.lower())) or file.parent.name.lower() in ANNOTATION_FOLDERS


def names_photos(folder: Folder, head: str, by_number: bool = True) -> bool:
    """Tell whether the start of a text names photos: with their extensions, or by the stems of several that are here.

    Any table has numbers, so those count only with `by_number`, and only if most lines start with a photo's.
    """
    if PHOTO_ENDING.search(head):
        return True
    needed = max(1, min(_MIN_NAMED, len(folder.photos)))
    words = {word for word in _WORD.findall(head) if not word.isdecimal()}
    if sum(map(folder.has_photo, words)) >= needed:
        return True
    firsts = [match[0] for line in head.splitlines() if (match := _WORD.search(line))]
    return by_number and sum(map(folder.has_photo, set(firsts))) >= max(needed, len(firsts) / 2)
