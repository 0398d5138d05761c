"""Label maps rename, merge and drop classes, so that one dataset can use another's names."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from edgeplant.data.dataset import BACKGROUND, Dataset, Sample, Skipped
from edgeplant.data.names import normalize_name, tidy
from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.section import normal_key
from edgeplant.store.shipped import find_file
from edgeplant.store.text import read_json, read_yaml

FORMAT_VERSION = 1
_MAX_SUGGESTIONS = 50
log = logging.getLogger("edgeplant")


@dataclass(frozen=True)
class LabelMap:
    """New names for classes, matched in any letter case."""

    source: str  # names it in messages
    targets: Mapping[str, str | None]  # class -> its new name, or None to drop it

    def target(self, name: str) -> str | None:
        """Return a class's new name, or None if it is dropped, as every class that the map does not list is."""
        return self._by_normalized_name.get(normalize_name(name))

    @cached_property
    def _by_normalized_name(self) -> dict[str, str | None]:
        return {normalize_name(name): target for name, target in self.targets.items()}


def load_label_map(value: str | dict[str, str | None]) -> LabelMap:
    """Load a label map from a YAML or JSON file, a shipped map's name, or the mapping itself."""
    if isinstance(value, dict):
        return _parse_label_map(value, "data.label_map")
    path = find_file(value, "recipes/label-maps", "label map")
    values = read_json(path) if path.suffix.lower() == ".json" else read_yaml(path, as_text=True)
    fields = {normal_key(key): field for key, field in values.items()} if isinstance(values, dict) else {}
    version = fields.get("format_version", FORMAT_VERSION)
    if str(version) != str(FORMAT_VERSION):
        raise EdgeplantError(f"{path} has format version {version}; this release reads {FORMAT_VERSION}. Upgrade.")
    if isinstance(fields.get("classes"), dict):
        if unknown := fields.keys() - {"format_version", "description", "classes"}:
            raise EdgeplantError(f"{path}: unknown key {min(unknown)!r}. If it is a class, indent it under classes.")
        values = fields["classes"]
    elif fields:
        values = {key: target for key, target in values.items() if normal_key(key) != "format_version"}
    return _parse_label_map(values, str(path))


def orient_label_map(settings: DataSettings, classes: Sequence[str]) -> DataSettings:
    """Return settings whose label map leads to a model's `classes`, for scoring that model.

    A map that leads from the model's names, and to none of them, is inverted.
    """
    if settings.label_map is None:
        return settings
    label_map = load_label_map(settings.label_map)
    new_names = {normalize_name(target) for target in label_map.targets.values() if target}
    if new_names.intersection(map(normalize_name, classes)):
        return settings
    inverse: dict[str, str] = {}
    for name in classes:
        target = label_map.target(name)
        if target and inverse.setdefault(target, name) != name:
            raise EdgeplantError(
                f"{label_map.source} merges the model's classes {inverse[target]!r} and {name!r}, so it cannot be read "
                "backwards. Train with it, or give a map from the dataset's names to the model's."
            )
    if not inverse:
        return settings
    log.info("%s leads from the model's names, so it is read backwards.", label_map.source)
    return settings.model_copy(update={"label_map": inverse})


def _parse_label_map(values: Any, source: str) -> LabelMap:
    if not isinstance(values, dict) or not values:
        raise EdgeplantError(f"{source} is not a label map: it should have lines such as `old name: new name`.")
    targets: dict[str, str | None] = {}
    seen: dict[str, str | None] = {}
    spellings: dict[str, str] = {}
    for name, given in values.items():
        if isinstance(given, bool) or not isinstance(given, str | int | None):
            raise EdgeplantError(f"{source}: {name!r} should map to one new name or to null, not to {given!r:.60}.")
        target = "" if given is None else tidy(str(given))
        new = spellings.setdefault(normalize_name(target), target) if target else None
        targets[str(name)] = new
        if seen.setdefault(normalize_name(str(name)), new) != new:
            raise EdgeplantError(f"{source} maps {name!r} twice, in two spellings and to two names. Remove one.")
    return LabelMap(source, targets)


def apply_label_map(dataset: Dataset, label_map: LabelMap) -> Dataset:
    """Rename and drop classes. A photo that loses every label is skipped, since it is not known to be healthy."""

    def target(name: str) -> str | None:
        new = label_map.target(name)
        if dataset.kind == "masks" and BACKGROUND in (name, normalize_name(new or "")):
            return BACKGROUND
        return new

    if not any(map(label_map.target, dataset.classes)):
        raise EdgeplantError(
            f"{label_map.source} keeps none of the classes of {dataset.root}, such as {list(dataset.classes[-3:])}. "
            "Put the dataset's names on the left and the new names on the right."
        )
    _warn_of_unmatched(dataset, label_map)
    if "None" in label_map.targets.values():
        log.warning("%s makes a class that is named None. To drop a class, write null.", label_map.source)
    dropped: Counter[str] = Counter()
    samples = []
    emptied = []
    for sample in dataset.samples:
        names = [shape.label for shape in sample.shapes] if sample.shapes else sample.labels
        dropped.update(name for name in names if target(name) is None)
        if sample.labels and not any(map(target, sample.labels)):
            emptied.append(Skipped(sample.name, "the label map drops all of its classes"))
        else:
            samples.append(relabelled(sample, target))
    if dropped:
        counts = ", ".join(f"{name} ({count:,})" for name, count in dropped.most_common())
        log.warning("The label map drops %s annotations: %s.", f"{dropped.total():,}", counts)
    return replace(
        dataset,
        classes=tuple(dict.fromkeys(filter(None, map(target, dataset.classes)))),
        samples=tuple(samples),
        skipped=(*dataset.skipped, *emptied),
        dropped=dict(dropped + Counter(dataset.dropped)),
    )


def _warn_of_unmatched(dataset: Dataset, label_map: LabelMap) -> None:
    """Warn of keys that are no class, since each may be a misspelling of a class that the map would then drop."""
    known = set(map(normalize_name, dataset.classes))
    listed = set(map(normalize_name, label_map.targets))
    unlisted = [name for name in dataset.classes if normalize_name(name) not in listed]
    unmatched = [name for name, new in label_map.targets.items() if new and normalize_name(name) not in known]
    others = []
    for name in unmatched[:_MAX_SUGGESTIONS]:
        if suggestion := suggest(name, unlisted, 0):
            log.warning("%s: the data has no class %r. %s", label_map.source, name, suggestion)
        else:
            others.append(name)
    others += unmatched[_MAX_SUGGESTIONS:]
    if others:
        more = f", nor {len(others) - 1} more of the map's" if len(others) > 1 else ""
        log.warning("%s: the data has no class %r%s.", label_map.source, others[0], more)


def relabelled(sample: Sample, target: Callable[[str], str | None]) -> Sample:
    """Return a sample under new class names. What has none is left out, or in a mask becomes background."""
    labels = set(filter(None, map(target, sample.labels)))
    shapes = []
    for shape in sample.shapes:
        if label := target(shape.label):
            shapes.append(replace(shape, label=label))
    mask = sample.mask
    if mask is not None:
        mask = replace(mask, legend={value: target(name) or BACKGROUND for value, name in mask.legend.items()})
        labels.discard(BACKGROUND)
    return replace(sample, labels=tuple(sorted(labels)), shapes=tuple(shapes), mask=mask)
