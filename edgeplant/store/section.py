"""The base of every settings section, and validation errors in the user's terms."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo, model_validator

from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.runtime.units import parse_share

SectionT = TypeVar("SectionT", bound="Section")
_UNION_MEMBERS = ("str", "bool", "int", "float", "constrained-int")  # which pydantic puts among the keys of an error

# For a choice among fixed words: Annotated[Literal["adamw", "sgd"], AnyCase]
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
# For a list, which a single value may stand for.
OneOrMore = BeforeValidator(lambda value: value if value is None or isinstance(value, list | tuple) else [value])


def _share(value: Any) -> float:
    if (share := parse_share(value)) > 1:
        raise ValueError(f"{value} is more than the whole. Write a share as 0.05 or as 5%")
    return round(share, 12) if isinstance(value, str) else share  # so that 33.3% equals 0.333


Share = Annotated[float, BeforeValidator(_share), Field(ge=0)]


def _anchor(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, bool) or not isinstance(value, str | Path | int):  # YAML reads the folder 2024 as a number
        return value
    return (info.context or {}).get("folder", Path()).absolute() / Path(str(value)).expanduser()


# A path that is relative to the file that names it.
FilePath = Annotated[Path, BeforeValidator(_anchor)]


def _anchor_file(value: Any, info: ValidationInfo) -> Any:
    is_file = isinstance(value, str | Path) and (Path(value).suffix or len(Path(value).parts) > 1)
    return str(_anchor(value, info)) if is_file else value


# For such a path or a bare word, which names a shipped file: Annotated[str, FileOrName]
FileOrName = BeforeValidator(_anchor_file)
# For DATA, where a bare word is a folder if there is one, and else a shipped recipe.
DataName = BeforeValidator(
    lambda value, info: (
        str(path) if isinstance(path := _anchor(value, info), Path) and path.exists() else _anchor_file(value, info)
    )
)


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
    return str(key).strip().lower().replace("-", "_")


def validate(kind: type[SectionT], values: Any, source: object, folder: Path | None = None) -> SectionT:
    """Build settings from parsed YAML. `source` names them in errors; relative paths start at `folder`."""
    try:
        return kind.model_validate(values, context={"folder": folder or Path()})
    except ValidationError as error:
        problems = (_describe(problem, kind) for problem in error.errors()[:5])
        raise EdgeplantError(f"{source}: {'; '.join(problems)}") from error


def _sections_with(key: object, kind: type[Section]) -> list[str]:
    sections = {name: field.default for name, field in kind.model_fields.items() if isinstance(field.default, Section)}
    return [name for name, section in sections.items() if normal_key(key) in type(section).model_fields]


def _describe(problem: Any, kind: type[Section]) -> str:
    where = ".".join(str(part) for part in problem["loc"] if "[" not in str(part) and part not in _UNION_MEMBERS)
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, _UnknownKeyError) and len(problem["loc"]) < 2 and (homes := _sections_with(cause.key, kind)):
        what = f"unknown key {cause.key!r}. It belongs under {' or '.join(homes)}."
    elif problem["type"] == "value_error":
        what = problem["msg"].removeprefix("Value error, ")
    elif problem["type"] == "model_type":
        what = f"expected keys with values, got {problem['input']!r:.60}"
    else:
        what = problem["msg"] + ("" if problem["type"] == "missing" else f", got {problem['input']!r:.60}")
    return f"{where}: {what}" if where else what
