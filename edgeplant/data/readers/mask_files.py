"""Read mask images, which are paired with their photos by stem."""

from __future__ import annotations

import re
from pathlib import Path

from edgeplant.data.dataset import BACKGROUND, MaskFile, Skipped
from edgeplant.data.readers.folder import MASK_STEM, Folder
from edgeplant.data.readers.mask_legends import MaskValues, find_legends, legend_for, read_values
from edgeplant.data.readers.reading import Entry, Reading, log
from edgeplant.data.readers.voc import find_split, image_sets
from edgeplant.runtime.errors import PhotoError
from edgeplant.runtime.progress import track
from edgeplant.store.data_settings import DataSettings

_PREVIEWS = re.compile("segmentationobject.*|.*visualization", re.IGNORECASE)  # beside VOC's class masks
_MASK_PREFIX = re.compile("mask[ ._-](.+)", re.IGNORECASE)


def read(folder: Folder, settings: DataSettings) -> Reading:
    reading = Reading("masks")
    if folder.only:
        return reading
    previews = {image for image in folder.photos if any(map(_PREVIEWS.fullmatch, folder.parts(image)))}
    masks = sorted(folder.masks - previews)
    if not masks:
        return reading
    reading.other_images = {*masks, *previews}
    photos = Folder(folder.root, (photo for photo in folder.photos if photo not in reading.other_images))
    pairs = {mask: _photo_of(mask, photos) for mask in masks}
    if not any(pairs.values()):
        if photos.photos:
            log.warning("%s looks like a mask, but no photo is named like it, so it is not read as one.", masks[0])
        return Reading("masks")
    values: dict[Path, MaskValues] = {}
    for mask, photo in track(pairs.items(), "Reading masks", len(pairs)):
        if photo is None:
            reading.lacks_photo(mask, mask)
            continue
        try:
            values[mask] = read_values(mask)
        except PhotoError as error:
            reading.other_images.add(photo)
            reading.skipped.append(Skipped(str(photo), f"its mask cannot be read: {error.reason}"))
    legends = find_legends(folder, values, settings)
    splits = image_sets(folder, "segmentation")
    reading.classes = list(dict.fromkeys([BACKGROUND, *(name for key in legends.values() for name in key.classes)]))
    for mask, found in values.items():
        if photo := pairs[mask]:
            legend = legend_for(mask, found, legends[mask.parent])
            labels = tuple({name for name in legend.values() if name != BACKGROUND})
            split = find_split(folder, photo, mask, splits)
            reading.entries.append(
                Entry(photo, mask, split=split, labels=labels, mask=MaskFile(mask, legend), stated_wh=found.size_wh)
            )
    return reading


def _photo_of(mask: Path, photos: Folder) -> Path | None:
    """Find a mask's photo: `7_mask.png` belongs to `7.jpg`, as `masks/7.png` and `masks/mask_7.png` do."""
    match = MASK_STEM.fullmatch(mask.stem)
    if match is None:
        match = _MASK_PREFIX.fullmatch(mask.stem)
    photo = photos.photo_for(mask, stem=match[1]) if match else None
    if photo is None:
        photo = photos.photo_for(mask)
    return photo
