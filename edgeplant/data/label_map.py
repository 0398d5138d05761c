"""Label maps: renaming, merging and dropping classes, so that one dataset speaks another's names."""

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
_MOST_SUGGESTIONS = 50
log = logging.getLogger("edgeplant")


@dataclass(frozen=True)
class LabelMap:
    source: str  # names it in messages
    targets: Mapping[str, str | None]  # class -> its new name, or None to drop it

    def target(self, name: str) -> str | None:
        """A class's new name; None if it is dropped, as every class that the map does not list is."""
        return self._folded.get(normalize_name(name))

    @cached_property
    def _folded(self) -> dict[str, str | None]:
        return {normalize_name(name): target for name, target in self.targets.items()}


def load_label_map(value: str | dict[str, str | None]) -> LabelMap:
    """From a YAML or JSON file, a shipped map's name, or the map itself."""
    if isinstance(value, dict):
        return _checked(value, "data.label_map")
    path = find_file(value, "recipes/label-maps", "label map")
    values = read_json(path) if path.suffix.lower() == ".json" else read_yaml(path, as_text=True)
    fields = {normal_key(key): field for key, field in values.items()} if isinstance(values, dict) else {}
    if str(version := fields.get("format_version", FORMAT_VERSION)) != str(FORMAT_VERSION):
        raise EdgeplantError(f"{path} has format version {version}; this release reads {FORMAT_VERSION}. Upgrade.")
    if isinstance(fields.get("classes"), dict):
        if unknown := fields.keys() - {"format_version", "description", "classes"}:
            raise EdgeplantError(f"{path}: unknown key {min(unknown)!r}. If it is a class, indent it under classes.")
        values = fields["classes"]
    elif fields:
        values = {key: target for key, target in values.items() if normal_key(key) != "format_version"}
    return _checked(values, str(path))


def orient_label_map(settings: DataSettings, classes: Sequence[str]) -> DataSettings:
    """For scoring a model with these classes. A map that leads from its names, and to none of them, is turned round."""
    if settings.label_map is None:
        return settings
    label_map, turned = load_label_map(settings.label_map), dict[str, str]()
    if {normalize_name(target or "") for target in label_map.targets.values()} & set(map(normalize_name, classes)):
        return settings
    for name in classes:
        if (theirs := label_map.target(name)) and turned.setdefault(theirs, name) != name:
            raise EdgeplantError(
                f"{label_map.source} merges the model's classes {turned[theirs]!r} and {name!r}, so it cannot be read "
                "backwards. Train with it, or give a map from the dataset's names to the model's."
            )
    if turned:
        log.info("%s leads from the model's names, so it is read backwards.", label_map.source)
    return settings.model_copy(update={"label_map": turned}) if turned else settings


def _checked(values: Any, source: str) -> LabelMap:
    if not isinstance(values, dict) or not values:
        raise EdgeplantError(f"{source} is not a label map: it should have lines such as `old name: new name`.")
    targets: dict[str, str | None] = {}
    seen: dict[str, str | None] = {}
    spellings: dict[str, str] = {}
    for name, given in values.items():
        if isinstance(given, bool) or not isinstance(given, str | int | None):
            raise EdgeplantError(f"{source}: {name!r} should map to one new name or to null, not to {given!r:.60}.")
        target = "" if given is None else tidy(str(given))
        targets[str(name)] = new = spellings.setdefault(normalize_name(target), target) or None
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
    samples, emptied = [], []
    for sample in dataset.samples:
        names = [shape.label for shape in sample.shapes] or sample.labels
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
    """A key that is no class may be a misspelling of a class that the map would then drop."""
    known, listed = set(map(normalize_name, dataset.classes)), set(map(normalize_name, label_map.targets))
    unlisted = [name for name in dataset.classes if normalize_name(name) not in listed]
    others = []
    for index, name in enumerate(
        name for name, new in label_map.targets.items() if new and normalize_name(name) not in known
    ):
        if index < _MOST_SUGGESTIONS and (suggestion := suggest(name, unlisted, 0)):
            log.warning("%s: the data has no class %r. %s", label_map.source, name, suggestion)
        else:
            others.append(name)
    if others:
        more = f", nor {len(others) - 1} more of the map's" * (len(others) > 1)
        log.warning("%s: the data has no class %r%s.", label_map.source, others[0], more)


def relabelled(sample: Sample, target: Callable[[str], str | None]) -> Sample:
    """A sample under new class names. What has none is left out, or in a mask becomes background."""
    labels = set(filter(None, map(target, sample.labels)))
    shapes = tuple(replace(shape, label=new) for shape in sample.shapes if (new := target(shape.label)))
    if mask := sample.mask:
        mask = replace(mask, legend={value: target(name) or BACKGROUND for value, name in mask.legend.items()})
        labels.discard(BACKGROUND)
    return replace(sample, labels=tuple(sorted(labels)), shapes=shapes, mask=mask)
