"""The words file of the phone app: a table of class names, advice and the app's own words."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.runtime.files import unescaped
from edgeplant.store.text import Table, read_bytes, read_table, table_in
from edgeplant.store.workbooks import WORKBOOK_SUFFIXES, read_workbook
from edgeplant.web.app_builder.words import ANSWERS, APP_PREFIX, ENGLISH, LANGUAGE, Phrase, Words

MAX_WORDS_MB = 5
MAX_CHARACTERS = {"text": 300, "advice": 5000}
# Each column, and the titles that it may have.
_TITLES = {"key": ("key", "class", "label"), "text": ("text", "name", "translation"), "advice": ("advice",)}
_LANGUAGE_CODE = re.compile(r"[a-z]{2,3}(-[a-z]{4})?(-([a-z]{2}|\d{3}))?", re.IGNORECASE | re.ASCII)
_TEMPLATE = "`edgeplant app BUNDLE --template words.csv` writes one to fill in."


def read_words(path: Path, classes: Sequence[str]) -> Words:
    """Read a CSV file or a workbook. A key is one of `classes`, or one of the app's words."""
    table = _read_table(path)
    columns = _columns(path, table)
    # The later of two that are spelled alike wins: `healthy` is the class, if there is one.
    keys = {_normal(key): APP_PREFIX + key for key in ENGLISH}
    keys |= {_normal(key): key for key in (*(APP_PREFIX + key for key in ENGLISH), *classes)}
    phrases: dict[str, Phrase] = {}
    lines: dict[str, int] = {}
    for line, cells in table.rows:
        where = f"{path}, line {line}"
        given = {name: unescaped(cells[index]) for name, index in columns.items()}
        phrase = Phrase(" ".join(given.get("text", "").split()), given.get("advice", ""))
        if not any(phrase):
            continue
        key = given["key"] if given["key"] in classes else keys.get(_normal(given["key"]))
        if key is None:
            raise EdgeplantError(f"{where}: {_unknown_key(given['key'], classes)}")
        if phrases.setdefault(key, phrase) != phrase:
            raise EdgeplantError(f"{where}: {key} has other words on line {lines[key]}. Remove one of the two.")
        lines[key] = line
        _check_cells(where, phrase)
        if key not in classes:
            phrases[key] = _checked_app_phrase(where, key.removeprefix(APP_PREFIX), phrase)
    if not phrases:
        raise EdgeplantError(f"{path} gives no words. Write yours in the columns text and advice.")
    return Words(
        app={key.removeprefix(APP_PREFIX): phrase for key, phrase in phrases.items() if key not in classes},
        classes={key: phrase for key, phrase in phrases.items() if key in classes},
    )


def _read_table(path: Path) -> Table:
    read_bytes(path, MAX_WORDS_MB)
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        tables = {name: table for name, rows in read_workbook(path).items() if (table := table_in(rows, _is_header))}
        if len(tables) > 1:
            raise EdgeplantError(f"{path} has words on the sheets {', '.join(tables)}. Keep one to a file.")
        table = next(iter(tables.values()), None)
    else:
        table = read_table(path, _is_header, has_prose=True)
    if table is None:
        raise EdgeplantError(f"{path} is not a table with the columns key, text and advice. {_TEMPLATE}")
    return table


def _is_header(cells: list[str]) -> bool:
    titles = set(map(_normal, cells))
    return not titles.isdisjoint(_TITLES["key"]) and not titles.isdisjoint(_TITLES["text"] + _TITLES["advice"])


def _columns(path: Path, table: Table) -> dict[str, int]:
    """Find each column's place. Others are remarks, unless their title is one of ours misspelled."""
    name_of = {title: name for name, titles in _TITLES.items() for title in titles}
    columns: dict[str, int] = {}
    for index, title in enumerate(table.header):
        name = name_of.get(_normal(title))
        if name is not None and columns.setdefault(name, index) != index:
            raise EdgeplantError(f"{path} has the columns {table.header[columns[name]]} and {title}. Keep one.")
    for title in table.header:
        missing = [name for name in _TITLES if name not in columns]
        if _normal(title) not in name_of and (nearest := suggest(title, missing, most_listed=0)):
            raise EdgeplantError(f"{path}, line {table.line}: the column {title!r} is not known. {nearest}")
    return columns


def _unknown_key(key: str, classes: Sequence[str]) -> str:
    if not key:
        return "these words have no key. Write the class that they are for."
    nearest = suggest(key, [*classes, *(APP_PREFIX + each for each in ENGLISH)], most_listed=0)
    return f"{key!r} is neither a class of the model nor a word of the app. {nearest or _TEMPLATE}"


def _check_cells(where: str, phrase: Phrase) -> None:
    for name, cell in phrase._asdict().items():
        if len(cell) > MAX_CHARACTERS[name]:
            raise EdgeplantError(f"{where}: the {name} is over {MAX_CHARACTERS[name]:,} characters. Shorten it.")
        if "???" in cell and not any(map(str.isalpha, cell)):
            raise EdgeplantError(f"{where}: the {name} has lost its letters. Save the file as CSV UTF-8 or as .xlsx.")


def _checked_app_phrase(where: str, key: str, phrase: Phrase) -> Phrase:
    if phrase.advice and key not in ANSWERS:
        raise EdgeplantError(f"{where}: {APP_PREFIX}{key} is no diagnosis, and so takes no advice. Remove that.")
    if key != LANGUAGE:
        return phrase
    code = phrase.text.replace("_", "-")
    if not _LANGUAGE_CODE.fullmatch(code):
        raise EdgeplantError(f"{where}: the language is a code such as sw, pt-BR or ar, and not {phrase.text!r}.")
    return Phrase(code)


def _normal(key: str) -> str:
    """Keys match whatever their letter case, and whether a space, a dash or an underscore parts their words."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", key).casefold()).strip()
