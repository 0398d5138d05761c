"""Decide whether a table's cell holds one label or several."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from contextlib import suppress

from edgeplant.data.names import normalize_name
from edgeplant.data.readers.columns import key
from edgeplant.data.readers.reading import log
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.data_settings import DataSettings

_SEPARATORS = {"space": r"\s+", "comma": ",", "semicolon": ";", "bar": r"\|"}  # by data.label_separator
_PLURALS = ("labels", "tags", "classes")
_CHOICE = "Set data.label_separator to space if so, and to none if not."


def split_cells(cells: Collection[str], where: object, column: str, settings: DataSettings) -> dict[str, list[str]]:
    """Return the class names in each of a label column's cells.

    A comma or a space can be part of a name, as in `Pepper, bell`. So it parts only a list in brackets, or names
    that stand alone in other rows.
    """
    if settings.label_separator in _SEPARATORS:
        return {cell: re.split(_SEPARATORS[settings.label_separator], cell) for cell in cells}
    if settings.label_separator == "none":
        return {cell: [cell] for cell in cells}
    alone = set(map(normalize_name, cells))
    names = {cell: _split(cell, alone) for cell in cells}
    if settings.has_first_rules or settings.multi_label is False or any(len(each) > 1 for each in names.values()):
        return names
    spaced = sorted(cell for cell in cells if len(cell.split()) > 1 and names[cell] == [cell])
    if _spaces_separate(spaced, alone, where, column):
        log.info("%s: %r and cells like it are read as several labels, parted by spaces.", where, spaced[0])
        return names | {cell: cell.split() for cell in spaced}
    return names


def _split(cell: str, alone: set[str]) -> list[str]:
    if cell.startswith("["):
        with suppress(ValueError, RecursionError):
            return list(map(str, json.loads(cell)))
    if bracketed := re.fullmatch(r"\[([^][]*)\]", cell):  # MakeSense's, or Python's
        return [name.strip(" '\"") for name in bracketed[1].split(",")]
    if "," in cell and alone.issuperset(map(normalize_name, cell.split(","))):
        return cell.split(",")
    return re.split("[;|]", cell)


def _spaces_separate(spaced: list[str], alone: set[str], where: object, column: str) -> bool:
    """Tell `rust scab`, which is two labels beside `rust` and `scab`, from `leaf rust`, which is one."""

    def is_label(word: str) -> bool:
        return word.isdecimal() or normalize_name(word) in alone

    lists = [cell for cell in spaced if all(map(is_label, cell.split()))]
    unclear = [cell for cell in spaced if not all(map(is_label, cell.split()))]
    if lists and unclear:
        raise EdgeplantError(
            f"{where}: {lists[0]!r} looks like several labels, but {unclear[0]!r} may be one name. Do spaces part the "
            f"labels? {_CHOICE}"
        )
    # Kaggle's tables call such a column labels or tags, and join the words of one name with underscores.
    for cell in unclear:
        has_known_word = any(normalize_name(word) in alone for word in cell.split())
        if (key(column) in _PLURALS and (has_known_word or "_" in cell)) or (has_known_word and "_" in cell):
            log.warning("%s: %r is read as one class. Is it several? %s", where, cell, _CHOICE)
            break
    return bool(lists)
