"""The base of every settings section, and validation errors in the user's terms."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo, model_validator

from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.runtime.units import parse_share

SectionT = TypeVar("SectionT", bound="Section")
_UNION_MEMBERS = ("str", "bool", "int", "float", "constrained-int")  # which pydantic puts among the keys of an error
_MOST_PROBLEMS = 5  # in one message


def _lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _as_list(value: Any) -> Any:
    return value if value is None or isinstance(value, list | tuple) else [value]


def _as_share(value: Any) -> float:
    share = parse_share(value)
    if share > 1:
        raise ValueError(f"{value} is more than the whole. Write a share as 0.05 or as 5%")
    return round(share, 12) if isinstance(value, str) else share  # so that 33.3% equals 0.333


def _resolve_path(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, os.PathLike):  # such as a Run
        value = os.fspath(value)
    if isinstance(value, bool) or not isinstance(value, str | int):  # YAML reads the folder 2024 as a number
        return value
    folder = info.context.get("folder", Path()) if info.context else Path()
    return folder.absolute() / Path(str(value)).expanduser()


def _resolve_unless_bare_word(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, str | os.PathLike) and (Path(value).suffix or len(Path(value).parts) > 1):
        return str(_resolve_path(value, info))
    return value


def _resolve_data(value: Any, info: ValidationInfo) -> Any:
    path = _resolve_path(value, info)
    if isinstance(path, Path) and path.exists():
        return str(path)
    return _resolve_unless_bare_word(value, info)


# For a choice among fixed words: Annotated[Literal["adamw", "sgd"], AnyCase]
AnyCase = BeforeValidator(_lower_case)
# For a list, which a single value may stand for.
OneOrMore = BeforeValidator(_as_list)
# A number from 0 to 1, which may be written as a percentage.
Share = Annotated[float, BeforeValidator(_as_share), Field(ge=0)]
# A path that is relative to the file that names it.
FilePath = Annotated[Path, BeforeValidator(_resolve_path)]
# For such a path or a bare word, which names a shipped file: Annotated[str, FileOrName]
FileOrName = BeforeValidator(_resolve_unless_bare_word)
# For DATA, where a bare word is a folder if there is one, and else a shipped recipe.
DataName = BeforeValidator(_resolve_data)


class _UnknownKeyError(ValueError):
    def __init__(self, key: object, known: Iterable[str]) -> None:
        super().__init__(f"unknown key {key!r}. {suggest(normal_key(key), known)}")
        self.key = key


class Section(BaseModel):
    """Frozen settings. Keys match in any letter case, with - or _; an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if given is None:  # a heading with nothing under it
            return {}
        if not isinstance(given, dict):
            return given
        values = {}
        for key, value in given.items():
            name = normal_key(key)
            if name not in cls.model_fields:
                raise _UnknownKeyError(key, cls.model_fields)
            if name in values:
                raise ValueError(f"the key {name!r} is given twice")
            values[name] = value
        return values


def normal_key(key: object) -> str:
    """Spell a key as its field is named: in lower case, with _ for -."""
    return str(key).strip().lower().replace("-", "_")


def validate(kind: type[SectionT], values: Any, source: object, folder: Path | None = None) -> SectionT:
    """Build settings from parsed YAML. `source` names them in errors; relative paths start at `folder`."""
    try:
        return kind.model_validate(values, context={"folder": Path() if folder is None else folder})
    except ValidationError as error:
        problems = (_describe(problem, kind) for problem in error.errors()[:_MOST_PROBLEMS])
        raise EdgeplantError(f"{source}: {'; '.join(problems)}") from error


def _sections_with(key: object, kind: type[Section]) -> list[str]:
    sections = {name: field.default for name, field in kind.model_fields.items() if isinstance(field.default, Section)}
    return [name for name, section in sections.items() if normal_key(key) in type(section).model_fields]


def _describe(problem: Any, kind: type[Section]) -> str:
    """Word one of pydantic's errors as the dotted key, and what is wrong with it."""
    where = ".".join(str(part) for part in problem["loc"] if "[" not in str(part) and part not in _UNION_MEMBERS)
    what = _complaint(problem, kind)
    return f"{where}: {what}" if where else what


def _complaint(problem: Any, kind: type[Section]) -> str:
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, _UnknownKeyError) and len(problem["loc"]) < 2:
        sections = _sections_with(cause.key, kind)
        if sections:
            return f"unknown key {cause.key!r}. It belongs under {' or '.join(sections)}."
    if problem["type"] == "value_error":
        return problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "missing":
        return problem["msg"]
    expected = "expected keys with values" if problem["type"] == "model_type" else problem["msg"]
    return f"{expected}, got {problem['input']!r:.60}"
