"""Find the photos that a dataset itself declares unlabelled, such as a competition's test photos."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from edgeplant.data.names import is_unlabelled_folder
from edgeplant.data.readers.folder import Folder, is_submission
from edgeplant.data.readers.reading import Reading
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.text import read_lines


def withheld_photos(folder: Folder, readings: Sequence[Reading], settings: DataSettings) -> set[Path]:
    """Return the photos with no annotation that lie in a `no_label` folder, or that a Kaggle submission lists.

    They are left out, however many they are, and are never taken for background.
    """
    withheld = {photo for reading in readings for photo in reading.withheld}
    if folder.only:
        return withheld
    labelled = {entry.photo for reading in readings for entry in reading.entries}
    bare = [photo for photo in folder.photos if photo not in labelled]
    if not settings.has_first_rules:
        withheld.update(photo for photo in bare if any(map(is_unlabelled_folder, folder.parts(photo))))
    lines = (text for file in filter(is_submission, folder.files) for _, text in read_lines(file))
    names = {Path(re.split("[,;\t]", text)[0].strip('" ')).name.lower() for text in lines}
    listed = {photo for photo in bare if photo.name.lower() in names or photo.stem.lower() in names}
    # A sample may list only some of a test folder.
    homes = {photo.parent for photo in listed} - {photo.parent for photo in labelled}
    return withheld | listed | {photo for photo in bare if photo.parent in homes}
