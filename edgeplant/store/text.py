"""Reading the YAML, JSON, CSV and plain text that people type."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from edgeplant.runtime.errors import EdgeplantError, require
from edgeplant.runtime.photos import PHOTO_SUFFIXES

MAX_TEXT_MB = 1000  # JSON, CSV and plain text; COCO's own training annotations are 470 MB
MAX_YAML_MB = 1
MAX_YAML_DEPTH = 50
MAX_YAML_VALUES = 100_000  # with aliases expanded
_TITLE_LINES = 30  # how far down a table's header may be
_MOST_CELL_CHARACTERS = 10**7  # VIA keeps a whole polygon in one cell
_MOST_HEADER_CHARACTERS = 10**6
_DELIMITERS = ",;\t|"
_TAG = "tag:yaml.org,2002:"


class _TextLoader(yaml.SafeLoader):
    """Every scalar but null is text, keys cannot repeat, and depth and size are bounded."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self._depth = 0
        self._values = 0  # so far, with aliases expanded
        self._values_in: dict[int, int] = {}  # a node's id -> the values that it holds

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        before = self._values
        self._depth += 1
        if self._depth > MAX_YAML_DEPTH:
            raise yaml.MarkedYAMLError(None, None, f"it nests over {MAX_YAML_DEPTH} levels deep", event.start_mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(event, yaml.AliasEvent):  # one that is not yet counted lies inside its own anchor
            self._values += self._values_in.get(id(node), MAX_YAML_VALUES)
        else:
            self._values += 1
            self._values_in[id(node)] = self._values - before
        if self._values > MAX_YAML_VALUES:
            raise yaml.MarkedYAMLError(None, None, f"it expands to over {MAX_YAML_VALUES:,} values", event.start_mark)
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _TAG + "merge":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"the key {key.value!r} is given twice", key.start_mark)
                seen.add(key.value)
                key.tag = _TAG + "str"
        return node


_TextLoader.add_implicit_resolver(_TAG + "null", re.compile(r"(~|null|Null|NULL|)$"), None)
_TextLoader.add_implicit_resolver(_TAG + "merge", re.compile(r"<<$"), None)


class _Loader(_TextLoader):
    """Adds numbers and booleans much as YAML 1.2 spells them: `1e-3` is a number; `no`, `01` and `1:30` are text."""


for _name, _pattern in (
    ("bool", r"(?i:true|false)$"),
    ("int", r"[-+]?(0|[1-9][0-9_]{0,30})$"),
    ("float", r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)$"),
):
    _Loader.add_implicit_resolver(_TAG + _name, re.compile(_pattern), None)


def read_bytes(path: Path, most_mb: int = MAX_TEXT_MB) -> bytes:
    """Read a file, unless it is over the size limit."""
    try:
        if path.stat().st_size > most_mb * 10**6:
            raise EdgeplantError(f"{path} is over {most_mb} MB, the limit for this kind of file. Split it up.")
        return path.read_bytes()
    except OSError as error:
        raise EdgeplantError(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def read_text(path: Path, most_mb: int = MAX_TEXT_MB) -> str:
    """Read UTF-8 text, with or without a byte-order mark. Every kind of line ending becomes a line feed."""
    try:
        text = io.TextIOWrapper(io.BytesIO(read_bytes(path, most_mb)), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise EdgeplantError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from error
    if "\0" in text:
        raise EdgeplantError(f"{path} holds zero bytes, so it is not UTF-8 text. Save the file as UTF-8.")
    return text


def read_typed_text(path: Path) -> str:
    """Read text as Excel and Notepad save it: UTF-8, UTF-16 with a byte-order mark, or Windows-1252."""
    contents = read_bytes(path) or b"\n"  # the library warns of an empty file
    text = require("bs4").UnicodeDammit(contents, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if "\0" in text:
        raise EdgeplantError(f"{path} holds zero bytes, so it is not UTF-8 text. Save the file as UTF-8.")
    return io.StringIO(text, newline=None).read()


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Return the lines that are not blank, stripped, each with its number."""
    lines = read_typed_text(path).split("\n")
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]


def read_yaml(path: Path, *, as_text: bool = False) -> Any:
    """Parse a YAML file. Keys are text. With `as_text` values are too, which keeps a class named `1.10` or `true`."""
    return _load_yaml(read_text(path, MAX_YAML_MB), path, _TextLoader if as_text else _Loader)


def parse_yaml(text: str, source: str) -> Any:
    """Parse YAML that did not come from a file, such as the value of `--set`. `source` names it in errors."""
    return _load_yaml(text, source, _Loader)


def _load_yaml(text: str, source: object, loader: type[_TextLoader]) -> Any:
    try:
        documents = [document for document in yaml.load_all(text, loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = _with_remedy(str(error.problem), text)
        raise EdgeplantError(f"{source}{line} is not valid YAML: {problem}.") from error
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:  # the last three: a tag such as !!int
        raise EdgeplantError(f"{source} is not valid YAML: {error}") from error
    if len(documents) > 1:
        raise EdgeplantError(f"{source} holds {len(documents)} YAML documents. Remove the --- between them.")
    return documents[0] if documents else None


def _with_remedy(problem: str, text: str) -> str:
    """Add a remedy to PyYAML's words for the commonest slips."""
    if "'\\t'" in problem:
        return "it has a tab; use spaces"
    if "\xa0" in text:
        return f"{problem}; if it was pasted, type its non-breaking spaces again as plain ones"
    if "escape" in problem:
        return f"{problem}; write a Windows path in single quotes or with /"
    return problem


def read_json(path: Path) -> Any:
    """Parse a JSON file, in which no key may repeat."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, value in pairs:
            if key in values:
                raise ValueError(f"the key {key!r} is given twice")
            values[key] = value
        return values

    try:
        return json.loads(read_text(path), object_pairs_hook=unique)
    except RecursionError as error:
        raise EdgeplantError(f"{path} nests too deeply to be read. Export it again.") from error
    except ValueError as error:
        raise EdgeplantError(f"{path} is not valid JSON: {error}. Correct it, or export it again.") from error


@dataclass(frozen=True)
class Table:
    """The cells of a CSV file, with the line numbers that messages cite."""

    header: tuple[str, ...]
    rows: tuple[tuple[int, tuple[str, ...]], ...]  # (line number, as many stripped cells as the header has)
    line: int  # the header's


def read_table(path: Path, is_header: Callable[[list[str]], bool], has_prose: bool = False) -> Table | None:
    """Read a CSV whose cells are parted by commas, semicolons, tabs or bars; None if it has no such header.

    The header is the first line that `is_header` accepts. Titles above it and blank rows are passed over.
    With `has_prose`, a quoted cell may hold paragraphs with any separators, and so its quotes must be exact.
    """
    lines = io.StringIO(read_typed_text(path)).readlines()
    found = _first_row(lines, is_header)
    if found is None:
        return None
    number, delimiter, columns = found
    header = stripped_cells(columns)
    rows = _rows(
        path, lines, start=number, delimiter=delimiter, header=header, columns=len(columns), has_prose=has_prose
    )
    return Table(tuple(header), rows, line=number)


def read_rows(path: Path, is_row: Callable[[list[str]], bool]) -> list[tuple[int, list[str]]]:
    """Read all the lines of a CSV that may have no header, with the separator under which `is_row` accepts one."""
    lines = io.StringIO(read_typed_text(path)).readlines()
    found = _first_row(lines, is_row)
    if found is None:
        return []
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            cells = stripped_cells(next(csv.reader([line], delimiter=found[1], skipinitialspace=True, strict=True), []))
        except csv.Error as error:
            raise EdgeplantError(f"{path}, line {number}: {error}. Check its separators and quotes.") from error
        if cells:
            rows.append((number, cells))
    return rows


def table_in(rows: Sequence[tuple[int, list[str]]], is_header: Callable[[list[str]], bool]) -> Table | None:
    """Make a table of numbered rows, as `read_table` does of a file. Cells right of the header are remarks."""
    for index, (line, header) in enumerate(rows[:_TITLE_LINES]):
        if is_header(header):
            padded = ((number, [*cells, *[""] * len(header)][: len(header)]) for number, cells in rows[index + 1 :])
            body = tuple((number, tuple(cells)) for number, cells in padded if any(cells) and cells != header)
            return Table(tuple(header), body, line)
    return None


def _first_row(lines: list[str], accepts: Callable[[list[str]], bool]) -> tuple[int, str, list[str]] | None:
    """Find the first line that is accepted under some separator. Returns its number, the separator and its cells."""
    csv.field_size_limit(max(csv.field_size_limit(), _MOST_CELL_CHARACTERS))
    for number, line in enumerate(lines[:_TITLE_LINES], 1):
        for delimiter in _DELIMITERS:
            reader = csv.reader([line[:_MOST_HEADER_CHARACTERS]], delimiter=delimiter, skipinitialspace=True)
            cells = next(reader, [])
            if accepts(stripped_cells(cells)):
                return number, delimiter, cells
    return None


def cell_text(value: object) -> str:
    """Write a typed value as a CSV would hold it. A spreadsheet keeps the class 3 as 3.0."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).strip()


def stripped_cells(row: list[str]) -> list[str]:
    """Strip a row's cells, and drop the empty ones at its end."""
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _rows(
    path: Path, lines: list[str], start: int, delimiter: str, header: list[str], columns: int, has_prose: bool
) -> tuple[tuple[int, tuple[str, ...]], ...]:
    """Read the rows below line `start`. `columns` counts those without a title too, whose cells are remarks."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=has_prose)
    rows = []
    number = start + 1
    try:
        for cells in map(stripped_cells, reader):
            if len(cells) > columns:
                raise csv.Error(f"it has {len(cells)} cells and the header has {len(header)}")
            further_lines = (cell.partition("\n")[2] for cell in cells if "\n" in cell)
            if not has_prose and any(_is_row(text, delimiter, len(header)) for text in further_lines):
                raise csv.Error("a quotation mark opens and swallows the next row")
            if cells and cells != header:  # files that were joined repeat their header
                padded = cells + [""] * len(header)
                rows.append((number, tuple(padded[: len(header)])))
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise EdgeplantError(f"{path}, line {number}: {error}. Check its separators and quotes.") from error
    return tuple(rows)


def _is_row(text: str, delimiter: str, columns: int) -> bool:
    """Whether the further lines of a quoted cell are more likely a table's row than the rest of a note."""
    names_a_photo = any(suffix in text.lower() for suffix in PHOTO_SUFFIXES)
    return text.count(delimiter) >= (1 if names_a_photo else columns - 1)
