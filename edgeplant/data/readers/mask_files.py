"""Read mask images, which are paired with their photos by stem."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from edgeplant.data.dataset import BACKGROUND, MaskFile, Skipped
from edgeplant.data.names import listed, normalize_name
from edgeplant.data.readers.folder import MASK_STEM, Folder
from edgeplant.data.readers.mask_legends import MaskValues, find_legends, legend_for, read_values
from edgeplant.data.readers.reading import Entry, Reading, Unread
from edgeplant.data.readers.voc import find_split, image_sets
from edgeplant.runtime.errors import EdgeplantError, PhotoError, suggest
from edgeplant.runtime.photos import open_image
from edgeplant.runtime.progress import track
from edgeplant.store.data_settings import DataSettings

_PREVIEWS = re.compile("segmentationobject.*|.*visualization", re.IGNORECASE)  # beside VOC's class masks
_MASK_PREFIX = re.compile(r"(?:mask|label|gt|seg)(?:[ ._-]|(?=\d))(.+)", re.IGNORECASE)
_PHOTO_WORDS = "image|img|photo|rgb|original|orig|raw|input"
_PHOTO_STEM = re.compile(rf"(.+?)[ ._-](?:{_PHOTO_WORDS})|(?:{_PHOTO_WORDS})(?:[ ._-]|(?=\d))(.+)", re.IGNORECASE)
_MAX_MASK_COLOURS = 32
_IMAGES_TRIED = 3  # of a folder, to see whether it holds masks


def read(folder: Folder, settings: DataSettings) -> Reading:
    reading = Reading("masks")
    if folder.only:
        return reading
    previews = {image for image in folder.photos if any(map(_PREVIEWS.fullmatch, folder.parts(image)))}
    masks = _chosen_masks(folder, settings.mask_folder) if settings.mask_folder else sorted(folder.masks - previews)
    if not masks:
        return reading
    reading.other_images = {*masks, *folder.masks, *previews}
    photos = Folder(folder.root, (photo for photo in folder.photos if photo not in reading.other_images))
    pairs = _pair(masks, photos)
    if not any(pairs.values()):
        return Reading("masks")
    _refuse_several_sets(folder, pairs)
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


def unread_masks(folder: Folder) -> list[Unread]:
    """Find images that were not read as masks and look like them, by their few colours and by their names."""
    by_folder = defaultdict(list)
    for image in folder.photos:
        by_folder[image.parent].append(image)
    unread = []
    for parent, images in by_folder.items():
        if named := [image for image in images if image in folder.masks]:
            if any(map(_has_few_colours, named[:_IMAGES_TRIED])):
                remedy = "Name each mask as its photo is named, with or without _mask at the end"
                unread += [Unread(image, "masks that match no photo's name", remedy) for image in named]
            continue
        twins = [(image, twin) for image in images[:_IMAGES_TRIED] for twin in folder.namesakes(image)[:1]]
        if twins and all(_has_few_colours(image) and not _has_few_colours(twin) for image, twin in twins):
            remedy = f"If so, give --set data.mask_folder={parent.name}"
            unread.append(Unread(parent, "images with few colours, named like the photos, which may be masks", remedy))
    return unread


def _has_few_colours(path: Path) -> bool:
    """Tell whether an image has a mask's few colours, or is black and white but for the blur that JPEG gives it."""
    try:
        with open_image(path) as image:
            rgb = image.convert("RGB")
            counts = rgb.convert("L").histogram()
            return rgb.getcolors(_MAX_MASK_COLOURS) is not None or sum(counts[32:224]) < 0.02 * sum(counts)
    except PhotoError:
        return False


def _chosen_masks(folder: Folder, name: str) -> list[Path]:
    """List the images in every folder of this name, such as `train/binary` and `val/binary`, or at this path."""
    wanted = normalize_name(name.replace("\\", "/").removeprefix("./").strip("/"))
    masks = [image for image in folder.photos if f"/{wanted}/" in normalize_name(f"/{'/'.join(folder.parts(image))}/")]
    if not masks and folder.masks:
        names = sorted({part for image in folder.photos for part in folder.parts(image)})
        raise EdgeplantError(f"data.mask_folder: {folder.root} has no images in {name!r}. {suggest(name, names)}")
    return masks


def _pair(masks: Sequence[Path], photos: Folder) -> dict[Path, Path | None]:
    """Find each mask's photo: `7_mask.png`, `masks/7.png` and `masks/mask_7.png` belong to `7.jpg` or `7_image.jpg`."""
    longer = defaultdict(set)
    for photo in photos.photos:
        if match := _PHOTO_STEM.fullmatch(photo.stem):
            longer[normalize_name(match[1] or match[2])].add(photo.stem)
    pairs = {}
    for mask in masks:
        match = MASK_STEM.fullmatch(mask.stem) or _MASK_PREFIX.fullmatch(mask.stem)
        core = match[1] if match else mask.stem
        others = longer.get(normalize_name(core), set())
        stems = [core, mask.stem, *(others if len(others) == 1 else ())]
        pairs[mask] = next(filter(None, (photos.photo_for(mask, stem) for stem in stems)), None)
    return pairs


def _refuse_several_sets(folder: Folder, pairs: Mapping[Path, Path | None]) -> None:
    """Refuse masks of one photo in several folders, and name the folders to choose from."""
    masks_of = defaultdict(list)
    for mask, photo in pairs.items():
        if photo:
            masks_of[photo].append(mask)
    for photo, masks in masks_of.items():
        places = {folder.parts(mask) for mask in masks}
        if len(places) > 1:
            shared = set.intersection(*map(set, places))
            names = sorted("/".join([part for part in place if part not in shared] or place) for place in places)
            raise EdgeplantError(
                f"{photo} has a mask in each of {listed(names)}. Choose one of the folders, as in "
                f"--set data.mask_folder={next(filter(None, names))}."
            )
