"""The Recipe: everything that a command needs to know, from YAML and flags."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field

from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.runtime.files import write_atomic
from edgeplant.runtime.migrations import upgrade_recipe
from edgeplant.store.adapt_settings import AdaptSettings
from edgeplant.store.confidence_settings import ConfidenceSettings
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.external_settings import ExternalSettings
from edgeplant.store.imported_settings import ImportedSettings
from edgeplant.store.lesion_settings import ClassifierSettings, SeveritySettings, VoteSettings
from edgeplant.store.model_settings import ExportSettings, ModelSettings, TrainSettings
from edgeplant.store.search_settings import SearchSettings
from edgeplant.store.section import AnyCase, Section, normal_key, validate
from edgeplant.store.shipped import shipped
from edgeplant.store.study_paths import RUN_SETTINGS, located_path, stored_path
from edgeplant.store.text import read_yaml

FORMAT_VERSION = 1
TaskName = Literal["classify", "detect", "instances", "segment", "lesion-vote", "joint"]
_VARIABLE = re.compile(r"\$\{(?P<name>\w+)(?::-(?P<default>[^}]*))?\}")  # ${NAME} or ${NAME:-default}
_SHORT_FORMS = {"data": "root", "model": "name", "classifier": "name"}  # `model: x` stands for `model: {name: x}`
_YOLO_DATASET_KEYS = {"names", "nc"}
# Below these keys the names are the user's own (classes, search variables), so they keep their spelling.
_USER_NAMED = (
    "data.label_map",
    "external.label_map",
    "data.mask_values",
    "search.space",
    "search.limits.min_recall",
    "search.weights",
)


@dataclass(frozen=True)
class Difference:
    """A setting that differs between two recipes. As text, it is a clause for an error message."""

    key: str  # dotted
    old: Any
    new: Any

    def __str__(self) -> str:
        return f"{self.key} was {self.old!r} and is now {self.new!r}"


class Recipe(Section):
    """Every setting of every command, in sections. It is frozen: `changed` makes a copy."""

    format_version: int = Field(default=FORMAT_VERSION, ge=1)
    description: str | None = None
    task: Annotated[TaskName | None, AnyCase] = None  # None: inferred from the data
    seed: int = Field(default=0, ge=0, lt=2**32)
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    imported: ImportedSettings = ImportedSettings()
    severity: SeveritySettings = SeveritySettings()
    classifier: ClassifierSettings = ClassifierSettings()
    vote: VoteSettings = VoteSettings()
    adapt: AdaptSettings = AdaptSettings()
    external: ExternalSettings = ExternalSettings()
    export: ExportSettings = ExportSettings()
    confidence: ConfidenceSettings = ConfidenceSettings()
    search: SearchSettings = SearchSettings()

    def changed(self, overrides: Mapping[str, Any], source: str = "settings") -> Recipe:
        """Return a copy with some dotted keys set. `source` names the overrides in errors."""
        return validate(Recipe, _overridden(self.model_dump(mode="json", exclude_unset=True), overrides), source)

    def with_defaults(self, defaults: Mapping[str, Any]) -> Recipe:
        """Return a copy in which each of these dotted keys has this value, unless it was given another."""
        given = self.flat(only_given=True)
        return self.changed({key: value for key, value in defaults.items() if key not in given})

    def flat(self, only_given: bool = False) -> dict[str, Any]:
        """Return every setting by its dotted key, or only those that were given a value."""
        return _flatten(self.model_dump(mode="json", exclude_unset=only_given))

    def differences(self, other: Recipe) -> list[Difference]:
        """Return the settings that differ, with this recipe's value as the old one and `other`'s as the new."""
        old = self.flat()
        new = other.flat()
        return [Difference(key, old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)]

    def save(self, path: Path, leave_out: tuple[str, ...] = ()) -> None:
        """Write every setting, defaults too, so that a later release with other defaults reads the same recipe."""
        values = self.model_dump(mode="json", exclude=set(leave_out))
        train = values.get("train", {})
        for key in RUN_SETTINGS:
            if train.get(key):
                train[key] = stored_path(Path(train[key]), path)
        write_atomic(path, yaml.safe_dump(values, sort_keys=False, allow_unicode=True))


def resolve_recipe(data: str | Path, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Return the recipe for a DATA argument: a dataset folder or file, a recipe file, or a shipped recipe's name.

    `overrides` maps dotted keys, such as `train.epochs`, to values.
    """
    path = Path(data).expanduser()
    overrides = dict(overrides or {})
    names = shipped("recipes")
    # With --data, a shipped name means the recipe even where the dataset's folder is called the same.
    if str(data).lower() in names and (not path.exists() or "data.root" in overrides):
        path = names[str(data).lower()]
    if not path.exists():
        hint = suggest(path.name, [*(each.name for each in path.parent.glob("*")), *names], most_listed=0)
        if not hint:
            hint = f"The shipped recipes are: {', '.join(names)}."
        raise EdgeplantError(f"{data} is not a folder, a file or a shipped recipe. {hint}")
    if is_recipe_file(path):
        return read_recipe(path, overrides)
    if "data.root" in overrides:
        raise EdgeplantError(f"--data names the dataset of a recipe, but {data} is itself a dataset. Drop one of them.")
    return Recipe().changed({"data.root": path, **overrides})


def with_stored_rules(recipe: Recipe, *stored: Path) -> Recipe:
    """Return a recipe that reads its data as the first of these stored recipes did, for resuming what that began."""
    file = next((path for path in stored if path.is_file()), None)
    return recipe if file is None else recipe.with_defaults({"data.rules": read_recipe(file).data.rules})


def refuse_other_keys(overrides: Mapping[str, Any] | None, command: str, allowed: Sequence[str]) -> None:
    """Refuse an override that the command would ignore. `allowed` holds sections and dotted keys."""
    for key in map(normal_key, overrides or {}):
        known = key.partition(".")[0] in Recipe.model_fields  # an unknown key gets a better message when validated
        if known and not any(f"{key}.".startswith(f"{prefix}.") for prefix in allowed):
            raise EdgeplantError(f"{key} does not apply to {command}, which takes: {', '.join(allowed)}.")


def is_recipe_file(path: Path) -> bool:
    """Whether a path is a recipe, rather than a dataset such as YOLO's data.yaml."""
    if not path.is_file() or path.suffix.lower() not in (".yaml", ".yml"):
        return False
    values = read_yaml(path)
    return not isinstance(values, dict) or _YOLO_DATASET_KEYS.isdisjoint(map(normal_key, values))


def read_recipe(path: Path, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Read a recipe file. Its paths start at its own folder; those of `overrides` start at the working one."""
    values = read_yaml(path)
    overrides = dict(overrides or {})
    if not isinstance(values, dict):
        raise EdgeplantError(f"{path} is not a recipe: it should hold keys such as data, model and train.")
    values = upgrade_recipe(_spelled_out(values))
    version = values.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise EdgeplantError(f"{path} has format version {version}; this release reads {FORMAT_VERSION}. Upgrade.")
    data = values.get("data")
    if isinstance(data, dict) and "root" in data:
        if "data.root" in overrides:
            del data["root"]
        elif isinstance(data["root"], str):
            data["root"] = _expand_root(data["root"], path)
    train = values.get("train")
    if isinstance(train, dict):
        for key in RUN_SETTINGS:
            if isinstance(train.get(key), str):
                train[key] = located_path(train[key], path)
    return validate(Recipe, values, source=path, folder=path.parent).changed(overrides)


def _expand_root(root: str, recipe: Path) -> str:
    """Fill the environment's variables into a recipe's `data.root`."""

    def value_of(match: re.Match[str]) -> str:
        name = match["name"]
        if value := os.environ.get(name):
            # A path from the environment starts at the working folder, and not at the recipe's.
            return str(Path(value).expanduser().absolute()) if match.start() == 0 else value
        if match["default"] is None:
            raise EdgeplantError(f"The recipe {recipe.stem} needs its dataset: give --data FOLDER or set {name}.")
        return match["default"]

    return _VARIABLE.sub(value_of, root)


def _overridden(values: dict[Any, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return parsed YAML with its short forms spelled out, and the overrides written into it."""
    values = _spelled_out(values)
    for key, value in overrides.items():
        if key in _SHORT_FORMS and isinstance(value, str | Path | int):
            key = f"{key}.{_SHORT_FORMS[key]}"
        *parents, last = _key_path(key)
        section = values
        for parent in parents:
            if not isinstance(section.get(parent), dict):
                section[parent] = {}
            section = section[parent]
        section[last] = value
    return values


def _spelled_out(values: dict[Any, Any]) -> dict[str, Any]:
    values = _with_normal_keys(values)
    for section, key in _SHORT_FORMS.items():
        given = values.get(section)
        if isinstance(given, str | int):
            values[section] = {key: given}
        elif isinstance(given, dict):
            values[section] = _with_normal_keys(given)
    return values


def _with_normal_keys(values: dict[Any, Any]) -> dict[Any, Any]:
    renamed = {normal_key(key): value for key, value in values.items()}
    if len(renamed) < len(values):
        return dict(values)  # so that validation names the repeated key
    return renamed


def _key_path(key: str) -> list[str]:
    """Split a dotted key. The user's own name at its end keeps its spelling and its dots."""
    for prefix in _USER_NAMED:
        if normal_key(key).startswith(prefix + "."):
            return [*prefix.split("."), key.strip()[len(prefix) + 1 :]]
    return normal_key(key).split(".")


def _flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        key = prefix + name
        if isinstance(value, dict) and key not in _USER_NAMED:
            flat.update(_flatten(value, f"{key}."))
        else:
            flat[key] = value
    return flat
